/* ranks: 1 2 */
/* variants: TUTTI_KERNEL_COPY=0 */
/* A message that is too long is an error of its receive. It overruns nothing, and later messages are unharmed. */
#include "message.h"

enum { RECV, WAIT, WAITALL, MRECV, FORMS };

static void too_long(int bytes, int fits, Layout layout, int form) {
    CASE("%d bytes into %d, layout %d, form %d", bytes, fits, layout, form);
    Message out = message(bytes, layout, 1), in = room(fits, layout);
    MPI_Request send, receive;
    MPI_Message held;
    MPI_Status status;
    if (form == WAIT || form == WAITALL) MPI_Irecv(BUF(in), PREVIOUS, 2, WORLD, &receive);
    MPI_Barrier(WORLD);
    MPI_Isend(BUF(out), NEXT, 2, WORLD, &send);
    switch (form) {
    case RECV: CHECK_CLASS(MPI_Recv(BUF(in), PREVIOUS, 2, WORLD, &status), MPI_ERR_TRUNCATE); break;
    case WAIT: CHECK_CLASS(MPI_Wait(&receive, &status), MPI_ERR_TRUNCATE); break;
    case WAITALL:
        CHECK_CLASS(MPI_Waitall(1, &receive, &status), MPI_ERR_IN_STATUS);
        CHECK_CLASS(status.MPI_ERROR, MPI_ERR_TRUNCATE);
        break;
    case MRECV:
        MPI_Mprobe(PREVIOUS, 2, WORLD, &held, &status);
        CHECK_CLASS(MPI_Mrecv(BUF(in), &held, &status), MPI_ERR_TRUNCATE);
    }
    CHECK(status.MPI_SOURCE == PREVIOUS && status.MPI_TAG == 2);
    CHECK_OK(MPI_Wait(&send, MPI_STATUS_IGNORE));
    /* The standard leaves the buffer's contents open, but not its surroundings. */
    fill(in, 1);
    CHECK_HOLDS(in, fits, 1);
    CHECK_OK(MPI_Sendrecv(pattern(2), fits, MPI_BYTE, NEXT, 2, BUF(in), PREVIOUS, 2, WORLD, &status));
    CHECK_HOLDS(in, fits, 2);
    release(out), release(in);
}

int main(void) {
    start();
    return_errors();
    for (int size = 1; size < LENGTH(typical_sizes); size++)
        for (int layout = PLAIN; layout <= STRIDED; layout++)
            for (int form = 0; form < FORMS; form++) {
                int bytes = typical_sizes[size], fits[] = {0, bytes / 2, bytes - 1};
                for (int i = 0; i < LENGTH(fits); i++) too_long(bytes, fits[i], layout, form);
            }
    return finish();
}

/* ranks: 1 */
/* Every call with MPI_PROC_NULL completes at once and leaves the buffer alone. A receive or a probe reports source
 * MPI_PROC_NULL, tag MPI_ANY_TAG and no data. */
#include "message.h"

static MPI_Status status;
static MPI_Request request;
static int cell = 31;

#define CELL &cell, 1, MPI_INT
#define NOBODY MPI_PROC_NULL, 5
#define WAIT(call) ((call), MPI_Wait(&request, &status))
#define CHECK_NULL(call)                                     \
    do {                                                     \
        status.MPI_SOURCE = status.MPI_TAG = 12345;          \
        MPI_Status_set_elements(&status, MPI_INT, 9);        \
        call;                                                \
        CHECK_STATUS(status, MPI_PROC_NULL, MPI_ANY_TAG, 0); \
        CHECK_EQ(cell, 31);                                  \
    } while (0)

int main(void) {
    start();
    MPI_Message held;
    int out = 8, found = 0;
    CHECK_NULL(MPI_Recv(CELL, NOBODY, WORLD, &status));
    CHECK_NULL(MPI_Recv(NULL, 0, MPI_DATATYPE_NULL, NOBODY, WORLD, &status));
    CHECK_NULL(WAIT(MPI_Irecv(CELL, NOBODY, WORLD, &request)));
    CHECK_NULL((MPI_Irecv(CELL, NOBODY, WORLD, &request), MPI_Waitall(1, &request, &status)));
    CHECK_NULL(MPI_Sendrecv(&out, 1, MPI_INT, NOBODY, CELL, NOBODY, WORLD, &status));
    CHECK_NULL(MPI_Sendrecv_replace(CELL, NOBODY, NOBODY, WORLD, &status));
    CHECK_NULL(WAIT(MPI_Isendrecv(&out, 1, MPI_INT, NOBODY, CELL, NOBODY, WORLD, &request)));
    CHECK_NULL(WAIT(MPI_Isendrecv_replace(CELL, NOBODY, NOBODY, WORLD, &request)));
    CHECK_NULL(MPI_Probe(NOBODY, WORLD, &status));
    CHECK_NULL(MPI_Iprobe(NOBODY, WORLD, &found, &status));
    CHECK(found);
    CHECK_NULL(MPI_Mprobe(NOBODY, WORLD, &held, &status));
    CHECK(held == MPI_MESSAGE_NO_PROC);
    CHECK_NULL(MPI_Mrecv(CELL, &held, &status));
    CHECK(held == MPI_MESSAGE_NULL);
    CHECK_NULL(MPI_Improbe(NOBODY, WORLD, &found, &held, &status));
    CHECK(found && held == MPI_MESSAGE_NO_PROC);
    CHECK_NULL(WAIT(MPI_Imrecv(CELL, &held, &request)));

    MPI_Recv_init(CELL, NOBODY, WORLD, &request);
    for (int round = 0; round < 2; round++) CHECK_NULL(WAIT(MPI_Start(&request)));
    MPI_Request_free(&request);

    MPI_Send(CELL, NOBODY, WORLD);
    MPI_Ssend(CELL, NOBODY, WORLD);
    MPI_Rsend(CELL, NOBODY, WORLD);
    MPI_Bsend(CELL, NOBODY, WORLD);
    WAIT(MPI_Issend(CELL, NOBODY, WORLD, &request));
    WAIT(MPI_Ibsend(CELL, NOBODY, WORLD, &request));
    MPI_Send_init(CELL, NOBODY, WORLD, &request);
    WAIT(MPI_Start(&request));
    MPI_Request_free(&request);
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, &status);
    CHECK(!found);
    return finish();
}

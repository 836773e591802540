/* ranks: 1 2 5 */
/* variants: TUTTI_KERNEL_COPY=0 */
/* Every way to send meets every way to receive. */
#include "message.h"

enum { BLOCKING, NONBLOCKING, PERSISTENT, FORMS };
enum { STANDARD, SYNCHRONOUS, BUFFERED, READY, MODES };

#define SEND_IN_FORM(Send, Isend)                                                                                  \
    (form == BLOCKING      ? (large ? MPI_##Send##_c(BUF(m), NEXT, 3, WORLD) : MPI_##Send(BUF(m), NEXT, 3, WORLD)) \
     : form == NONBLOCKING ? START(MPI_##Isend)                                                                    \
                           : START(MPI_##Send##_init))
#define START(call) (large ? call##_c(BUF(m), NEXT, 3, WORLD, &request) : call(BUF(m), NEXT, 3, WORLD, &request))

static MPI_Request make_send(Message m, int mode, int form, int large) {
    MPI_Request request = MPI_REQUEST_NULL;
    switch (mode) {
    case STANDARD: SEND_IN_FORM(Send, Isend); break;
    case SYNCHRONOUS: SEND_IN_FORM(Ssend, Issend); break;
    case BUFFERED: SEND_IN_FORM(Bsend, Ibsend); break;
    case READY: SEND_IN_FORM(Rsend, Irsend); break;
    }
    return request;
}

static void to_posted_receive(int bytes, Layout layout, int mode, int form, int large) {
    CASE("%d bytes, layout %d, mode %d, form %d, large %d", bytes, layout, mode, form, large);
    Message out = room(bytes, layout), in = room(bytes, form == NONBLOCKING ? STRIDED : PLAIN);
    MPI_Request receive, send = MPI_REQUEST_NULL;
    MPI_Status status;
    if (form == PERSISTENT) {
        large ? MPI_Recv_init_c(BUF(in), PREVIOUS, 3, WORLD, &receive)
              : MPI_Recv_init(BUF(in), PREVIOUS, 3, WORLD, &receive);
        send = make_send(out, mode, form, large);
        /* The requests keep their datatypes alive. */
        if (out.type != MPI_BYTE) MPI_Type_free(&out.type);
    }
    for (int round = 0; round < 2; round++) {
        fill(out, world_rank + round);
        if (form == PERSISTENT) MPI_Start(&receive);
        else
            large ? MPI_Irecv_c(BUF(in), PREVIOUS, 3, WORLD, &receive)
                  : MPI_Irecv(BUF(in), PREVIOUS, 3, WORLD, &receive);
        MPI_Barrier(WORLD);
        if (form == PERSISTENT) MPI_Startall(1, &send);
        else send = make_send(out, mode, form, large);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        clear(out);
        MPI_Wait(&receive, &status);
        CHECK_HOLDS(in, bytes, PREVIOUS + round);
        CHECK_STATUS(status, PREVIOUS, 3, bytes);
        CHECK_EQ(send == MPI_REQUEST_NULL, form != PERSISTENT);
        CHECK_EQ(receive == MPI_REQUEST_NULL, form != PERSISTENT);
    }
    if (form == PERSISTENT) MPI_Request_free(&send), MPI_Request_free(&receive);
    release(out), release(in);
}

static void synchronous_send_waits_for_the_receive(int bytes) {
    CASE("%d bytes", bytes);
    Message out = message(bytes, PLAIN, 1), in = room(bytes, PLAIN);
    MPI_Request request = make_send(out, SYNCHRONOUS, NONBLOCKING, 0);
    int done;
    MPI_Probe(PREVIOUS, 3, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    CHECK(!done);
    MPI_Barrier(WORLD);
    MPI_Recv_c(BUF(in), PREVIOUS, 3, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_HOLDS(in, bytes, 1);
    release(out), release(in);
}

static void send_and_receive(int bytes, Layout layout, int form) {
    CASE("%d bytes, layout %d, form %d", bytes, layout, form);
    Message out = message(bytes, layout, world_rank), in = room(bytes, layout);
    MPI_Request request;
    MPI_Status status;
    switch (form) {
    case 0: MPI_Sendrecv(BUF(out), NEXT, 1, BUF(in), PREVIOUS, MPI_ANY_TAG, WORLD, &status); break;
    case 1: MPI_Sendrecv_c(BUF(out), NEXT, 1, BUF(in), PREVIOUS, 1, WORLD, &status); break;
    case 2: MPI_Isendrecv(BUF(out), NEXT, 1, BUF(in), PREVIOUS, 1, WORLD, &request); break;
    case 3: MPI_Isendrecv_c(BUF(out), NEXT, 1, BUF(in), PREVIOUS, MPI_ANY_TAG, WORLD, &request); break;
    case 4: MPI_Sendrecv_replace(BUF(out), NEXT, 1, PREVIOUS, 1, WORLD, &status); break;
    case 5: MPI_Sendrecv_replace_c(BUF(out), NEXT, 1, MPI_ANY_SOURCE, 1, WORLD, &status); break;
    case 6: MPI_Isendrecv_replace(BUF(out), NEXT, 1, PREVIOUS, 1, WORLD, &request); break;
    case 7: MPI_Isendrecv_replace_c(BUF(out), NEXT, 1, MPI_ANY_SOURCE, 1, WORLD, &request); break;
    }
    if (form & 2) MPI_Wait(&request, &status);
    CHECK_HOLDS(form < 4 ? in : out, bytes, PREVIOUS);
    CHECK_STATUS(status, PREVIOUS, 1, bytes);
    release(out), release(in);
}

static void absolute_addresses(void) {
    int whole = world_rank, length[] = {1, 1};
    double half = world_rank / 2.0;
    MPI_Aint addresses[2];
    MPI_Datatype both, parts[] = {MPI_INT, MPI_DOUBLE};
    MPI_Get_address(&whole, &addresses[0]);
    MPI_Get_address(&half, &addresses[1]);
    MPI_Type_create_struct(2, length, addresses, parts, &both);
    MPI_Type_commit(&both);
    MPI_Sendrecv_replace(MPI_BOTTOM, 1, both, NEXT, 0, PREVIOUS, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(whole == PREVIOUS && half == PREVIOUS / 2.0);
    MPI_Type_free(&both);
}

int main(void) {
    start();
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    for (int size = 0; size < LENGTH(typical_sizes); size++) {
        int bytes = typical_sizes[size];
        for (int way = 0; way < MODES * FORMS * 2; way++)
            to_posted_receive(bytes, (way + size) % SCATTERED, way / 2 / FORMS, way / 2 % FORMS, way % 2);
        synchronous_send_waits_for_the_receive(bytes);
        for (int form = 0; form < 8; form++)
            send_and_receive(bytes, PLAIN, form), send_and_receive(bytes, STRIDED, form);
    }
    absolute_addresses();
    return finish();
}

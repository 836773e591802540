/* ranks: 1 2 3 */
/* A probe sees a message and leaves it; a matched probe takes it away from every other receive. */
#include "message.h"

static void probe(int bytes, int form) {
    CASE("%d bytes, form %d", bytes, form);
    Message first = message(bytes, PLAIN, 1), second = message(9, PLAIN, 2),
            in = room(bytes + 9, form % 2 ? STRIDED : PLAIN);
    MPI_Request sends[2], receive = MPI_REQUEST_NULL;
    MPI_Message held;
    MPI_Status status;
    int found;
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, &status);
    CHECK(!found);
    MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, &held, &status);
    CHECK(!found);
    MPI_Barrier(WORLD);
    (form < 2 ? MPI_Isend : MPI_Issend)(BUF(first), NEXT, 4, WORLD, &sends[0]);
    MPI_Isend(BUF(second), NEXT, 5, WORLD, &sends[1]);

    while (!found) MPI_Iprobe(PREVIOUS, 5, WORLD, &found, &status);
    CHECK_STATUS(status, PREVIOUS, 5, 9);
    MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
    CHECK_STATUS(status, PREVIOUS, 4, bytes);
    if (form % 2) MPI_Mprobe(MPI_ANY_SOURCE, 4, WORLD, &held, &status);
    else MPI_Improbe(PREVIOUS, MPI_ANY_TAG, WORLD, &found, &held, &status);
    CHECK(found);
    CHECK_STATUS(status, PREVIOUS, 4, bytes);

    MPI_Recv(BUF(in), MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
    CHECK_HOLDS(in, 9, 2);
    switch (form) {
    case 0: MPI_Mrecv(BUF(in), &held, &status); break;
    case 1: MPI_Imrecv(BUF(in), &held, &receive); break;
    case 2: MPI_Imrecv_c(BUF(in), &held, &receive); break;
    case 3: MPI_Mrecv_c(BUF(in), &held, &status); break;
    }
    CHECK(held == MPI_MESSAGE_NULL);
    if (receive != MPI_REQUEST_NULL) MPI_Wait(&receive, &status);
    CHECK_STATUS(status, PREVIOUS, 4, bytes);
    CHECK_HOLDS(in, bytes, 1);
    MPI_Waitall(2, sends, MPI_STATUSES_IGNORE);
    release(first), release(second), release(in);
}

static void message_outlives_its_communicator(void) {
    MPI_Comm comm;
    MPI_Request send;
    MPI_Message held;
    int in;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Isend(&world_rank, 1, MPI_INT, NEXT, 0, comm, &send);
    MPI_Mprobe(PREVIOUS, 0, comm, &held, MPI_STATUS_IGNORE);
    MPI_Comm_free(&comm);
    MPI_Mrecv(&in, 1, MPI_INT, &held, MPI_STATUS_IGNORE);
    CHECK_EQ(in, PREVIOUS);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
}

static void counts_of_a_partial_element(void) {
    int out[5] = {0}, in[6], count;
    MPI_Count wide;
    MPI_Datatype pair;
    MPI_Status status;
    MPI_Type_contiguous(2, MPI_INT, &pair);
    MPI_Type_commit(&pair);
    MPI_Sendrecv(out, 5, MPI_INT, NEXT, 0, in, 3, pair, PREVIOUS, 0, WORLD, &status);
    MPI_Get_count(&status, pair, &count);
    CHECK_EQ(count, MPI_UNDEFINED);
    MPI_Get_elements(&status, pair, &count);
    CHECK_EQ(count, 5);
    MPI_Get_count_c(&status, MPI_INT, &wide);
    CHECK_EQ(wide, 5);
    MPI_Type_free(&pair);
}

int main(void) {
    start();
    for (int size = 0; size < LENGTH(typical_sizes); size++)
        for (int form = 0; form < 4; form++) probe(typical_sizes[size], form);
    message_outlives_its_communicator();
    counts_of_a_partial_element();
    return finish();
}

/* ranks: 1 2 5 */
/* Messages match in the order that the standard fixes, with any mix of wildcards, sizes and communicators. */
#include "message.h"

enum { MESSAGES = 300, TAGS = 5 };

/* A seeded run of sends and receives gives what a search through plain lists gives. */
static void against_a_list(unsigned seed, int receives_first) {
    CASE("seed %u, receives first %d", seed, receives_first);
    int tags[MESSAGES], sizes[MESSAGES], wanted[MESSAGES], taken[MESSAGES] = {0};
    Message out[MESSAGES], in[MESSAGES];
    MPI_Request sends[MESSAGES], receives[MESSAGES];
    MPI_Status statuses[MESSAGES];
    for (int i = 0; i < MESSAGES; i++) {
        tags[i] = rand_r(&seed) % TAGS;
        sizes[i] = rand_r(&seed) % 16 ? rand_r(&seed) % 64 : rand_r(&seed) % 200000;
        out[i] = message(sizes[i], PLAIN, i);
    }
    for (int phase = 0; phase < 2; phase++) {
        for (int i = 0; i < MESSAGES; i++) {
            if (phase == receives_first) {
                MPI_Isend(BUF(out[i]), NEXT, tags[i], WORLD, &sends[i]);
                continue;
            }
            int pick = rand_r(&seed) % MESSAGES, first = 0;
            while (taken[pick]) pick = (pick + 1) % MESSAGES;
            int tag = rand_r(&seed) % 3 ? tags[pick] : MPI_ANY_TAG,
                source = rand_r(&seed) % 2 ? PREVIOUS : MPI_ANY_SOURCE;
            while (taken[first] || (tag != MPI_ANY_TAG && tags[first] != tag)) first++;
            taken[wanted[i] = first] = 1;
            in[i] = room(sizes[first], PLAIN);
            MPI_Irecv(BUF(in[i]), source, tag, WORLD, &receives[i]);
        }
        MPI_Barrier(WORLD);
    }
    MPI_Waitall(MESSAGES, receives, statuses);
    MPI_Waitall(MESSAGES, sends, MPI_STATUSES_IGNORE);
    for (int i = 0; i < MESSAGES; i++) {
        CHECK_STATUS(statuses[i], PREVIOUS, tags[wanted[i]], sizes[wanted[i]]);
        CHECK_HOLDS(in[i], sizes[wanted[i]], wanted[i]);
        release(out[i]), release(in[i]);
    }
}

static void communicators_do_not_mix(void) {
    MPI_Comm comms[] = {WORLD, MPI_COMM_NULL, MPI_COMM_NULL};
    MPI_Request sends[3];
    int out[] = {0, 1, 2}, in, *largest_tag, found;
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &largest_tag, &found);
    CHECK(found && *largest_tag >= 32767);
    MPI_Comm_dup(WORLD, &comms[1]);
    MPI_Comm_split(WORLD, 0, world_rank, &comms[2]);
    for (int i = 0; i < 3; i++) MPI_Isend(&out[i], 1, MPI_INT, NEXT, *largest_tag, comms[i], &sends[i]);
    for (int i = 2; i >= 0; i--) {
        MPI_Status status;
        MPI_Recv(&in, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comms[i], &status);
        CHECK_EQ(in, i);
        CHECK_STATUS(status, PREVIOUS, *largest_tag, sizeof in);
    }
    MPI_Waitall(3, sends, MPI_STATUSES_IGNORE);
    MPI_Comm_free(&comms[1]), MPI_Comm_free(&comms[2]);
}

static void wildcards_do_not_see_collectives(void) {
    int in = -1, done, sum, one = 1;
    MPI_Request request;
    MPI_Irecv(&in, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request);
    MPI_Scan(&one, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    CHECK(!done);
    MPI_Barrier(WORLD);
    MPI_Send(&world_rank, 1, MPI_INT, NEXT, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQ(in, PREVIOUS);
}

int main(void) {
    start();
    for (unsigned seed = 1; seed <= 6; seed++) against_a_list(seed, seed % 2);
    communicators_do_not_mix();
    wildcards_do_not_see_collectives();
    return finish();
}

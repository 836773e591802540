/* ranks: 1 2 3 */
/* variants: seccomp */
/* Each rank sends to the next, with the two sides partitioned and laid out differently. */
#include "check.h"

enum { ROUNDS = 3 };

static int next, before;

static MPI_Datatype every(int stride) {
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_INT, 0, stride * sizeof(int), &spaced);
    MPI_Type_commit(&spaced);
    return spaced;
}

/* The first round marks a range, the second single partitions from the end, and the third two lists. */
static void mark_all(int round, int partitions, MPI_Request send) {
    if (round == 0) MPI_Pready_range(0, partitions - 1, send);
    for (int partition = partitions - 1; round == 1 && partition >= 0; partition--) MPI_Pready(partition, send);
    for (int first = 0; round == 2 && first < 2; first++) {
        int *list = malloc(partitions * sizeof *list), length = 0;
        for (int partition = first; partition < partitions; partition += 2) list[length++] = partition;
        MPI_Pready_list(length, list, send);
        free(list);
    }
}

static void transfer(int total, int send_parts, int receive_parts, int send_stride, int receive_stride) {
    CASE("%d ints, %d to %d partitions, strides %d and %d", total, send_parts, receive_parts, send_stride, receive_stride);
    int *out = calloc(total + 1, send_stride * sizeof(int)), *in = calloc(total + 1, receive_stride * sizeof(int));
    MPI_Datatype send_type = every(send_stride), receive_type = every(receive_stride);
    MPI_Request both[2];
    MPI_Psend_init(out, send_parts, total / send_parts, send_type, next, 3, MPI_COMM_WORLD, MPI_INFO_NULL, &both[0]);
    MPI_Precv_init(in, receive_parts, total / receive_parts, receive_type, before, 3, MPI_COMM_WORLD, MPI_INFO_NULL, &both[1]);
    MPI_Type_free(&send_type);
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < total; i++) out[i * send_stride] = 7 * i + round + world_rank;
        MPI_Startall(2, both);
        mark_all(round, send_parts, both[0]);
        for (int partition = 0, i = 0; partition < receive_parts; partition++) {
            for (int arrived = 0; !arrived;) MPI_Parrived(both[1], partition, &arrived);
            for (; i < (partition + 1) * (total / receive_parts); i++) CHECK_EQ(in[i * receive_stride], 7 * i + round + before);
        }
        MPI_Status statuses[2];
        int count;
        MPI_Waitall(2, both, statuses);
        MPI_Get_count(&statuses[1], receive_type, &count);
        CHECK(count == total && statuses[1].MPI_SOURCE == before && statuses[1].MPI_TAG == 3);
    }
    for (int i = 0; i < 2; i++) MPI_Request_free(&both[i]);
    MPI_Type_free(&receive_type);
    free(out);
    free(in);
}

/* Pairs match in the order of their making, never with ordinary messages, and a partition arrives before the rest is ready. */
static void matching(void) {
    CASE("matching");
    int out[2][2] = {{1, 2}, {3, 4}}, in[2][2] = {{0}}, plain = 0, flag;
    MPI_Request wildcard, unused[2], sends[2], receives[2];
    MPI_Irecv(&plain, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &wildcard);
    MPI_Precv_init(NULL, 0, 0, MPI_INT, before, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &unused[0]);
    MPI_Request_free(&unused[0]);
    MPI_Psend_init(NULL, 0, 0, MPI_INT, next, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &unused[1]);
    MPI_Request_free(&unused[1]);
    for (int i = 0; i < 2; i++) {
        MPI_Psend_init(out[i], 2, 1, MPI_INT, next, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &sends[i]);
        MPI_Precv_init(in[i], 2, 1, MPI_INT, before, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &receives[i]);
    }
    MPI_Startall(2, receives);
    MPI_Start(&sends[1]);
    MPI_Pready(1, sends[1]);
    for (flag = 0; !flag;) MPI_Parrived(receives[1], 1, &flag);
    MPI_Parrived(receives[1], 0, &flag);
    CHECK(!flag && in[1][1] == 4);
    MPI_Test(&wildcard, &flag, MPI_STATUS_IGNORE);
    CHECK(!flag);
    MPI_Barrier(MPI_COMM_WORLD);

    MPI_Start(&sends[0]);
    MPI_Pready_range(0, 1, sends[0]);
    MPI_Pready(0, sends[1]);
    MPI_Waitall(2, sends, MPI_STATUSES_IGNORE);
    MPI_Waitall(2, receives, MPI_STATUSES_IGNORE);
    CHECK(!memcmp(in, out, sizeof in));
    MPI_Cancel(&wildcard);
    MPI_Wait(&wildcard, MPI_STATUS_IGNORE);
}

static void empty_partitions_arrive_only_when_ready(void) {
    int arrived;
    MPI_Request both[2];
    MPI_Psend_init(NULL, 2, 0, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_INFO_NULL, &both[0]);
    MPI_Precv_init(NULL, 2, 0, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_INFO_NULL, &both[1]);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Startall(2, both);
        for (int partition = 0; partition < 2; partition++) {
            MPI_Parrived(both[1], partition, &arrived);
            CHECK(!arrived);
            MPI_Pready(partition, both[0]);
        }
        MPI_Waitall(2, both, MPI_STATUSES_IGNORE);
    }
}

int main(void) {
    start();
    next = (world_rank + 1) % world_size;
    before = (world_rank + world_size - 1) % world_size;
    int shapes[][3] = {{0, 3, 2}, {1, 1, 1}, {561, 33, 17}, {20000, 20000, 4}, {3 << 17, 3, 64}, {3 << 17, 96, 1}};
    for (int i = 0; i < LENGTH(shapes); i++)
        for (int gaps = 0; gaps < 4; gaps++) transfer(shapes[i][0], shapes[i][1], shapes[i][2], 1 + gaps % 2, 1 + gaps / 2);
    matching();
    empty_partitions_arrive_only_when_ready();
    return finish();
}

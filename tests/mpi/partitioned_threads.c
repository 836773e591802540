/* ranks: 2 3 */
/* Threads mark and await partitions, while one of them is already waiting for the whole send. */
#include "threads.h"

enum { PARTITIONS = 3000, EACH = 5, ROUNDS = 4 };

static int out[PARTITIONS][EACH], in[PARTITIONS][EACH], round_number;
static MPI_Request both[2];

static void work(int thread) {
    if (thread == 0) {
        MPI_Request send = both[0];
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        return;
    }
    for (int partition = thread - 1; partition < PARTITIONS; partition += THREADS - 1) {
        out[partition][EACH - 1] = partition + round_number;
        MPI_Pready(partition, both[0]);
    }
    for (int partition = thread - 1; partition < PARTITIONS; partition += THREADS - 1) {
        for (int arrived = 0; !arrived;) MPI_Parrived(both[1], partition, &arrived);
        CHECK_EQ(in[partition][EACH - 1], partition + round_number);
    }
}

int main(void) {
    start_at(MPI_THREAD_MULTIPLE);
    int next = (world_rank + 1) % world_size, before = (world_rank + world_size - 1) % world_size;
    MPI_Psend_init(out, PARTITIONS, EACH, MPI_INT, next, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &both[0]);
    MPI_Precv_init(in, PARTITIONS, EACH, MPI_INT, before, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &both[1]);
    for (round_number = 1; round_number <= ROUNDS; round_number++) {
        MPI_Startall(2, both);
        in_threads(work);
        MPI_Wait(&both[1], MPI_STATUS_IGNORE);
    }
    for (int i = 0; i < 2; i++) MPI_Request_free(&both[i]);
    return finish();
}

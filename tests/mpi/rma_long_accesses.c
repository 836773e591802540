/* ranks: 2 3 */
/* variants: TUTTI_LONG_METHOD=pipeline TUTTI_LONG_METHOD=kernel */
/* Long puts and gets in the program's own memory, which the kernel and the target take turns to copy. */
#include "check.h"

enum { MOST = 150001, ROUNDS = 12 };

static int memory[MOST], sent[MOST], fetched[MOST];

static int value(int rank, int round, int i) { return 31 * i + 7 * round + rank; }

static void put_and_get(MPI_Win win, MPI_Aint disp, int count, int is_fenced) {
    int next = (world_rank + 1) % world_size, previous = (world_rank + world_size - 1) % world_size;
    if (is_fenced) MPI_Win_fence(0, win); else MPI_Win_lock_all(0, win);
    for (int round = 0; round < ROUNDS; round++) {
        CASE("%d items, round %d", count, round);
        for (int i = 0; i < count; i++) sent[i] = value(world_rank, round, i);
        MPI_Put(sent, count, MPI_INT, next, disp, count, MPI_INT, win);
        if (is_fenced) MPI_Win_fence(0, win); else MPI_Win_flush(next, win);
        MPI_Get(fetched, count, MPI_INT, next, disp, count, MPI_INT, win);
        if (is_fenced) MPI_Win_fence(0, win); else MPI_Win_flush_local(next, win);
        for (int i = 0; i < count; i++) CHECK_EQ(fetched[i], sent[i]);
    }
    if (is_fenced) MPI_Win_fence(MPI_MODE_NOSUCCEED, win); else MPI_Win_unlock_all(win);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < count; i++) CHECK_EQ(memory[i], value(previous, ROUNDS - 1, i));
    MPI_Barrier(MPI_COMM_WORLD);
}

int main(void) {
    start();
    MPI_Win created, dynamic;
    MPI_Aint own, of_next;
    MPI_Win_create(memory, sizeof memory, sizeof *memory, MPI_INFO_NULL, MPI_COMM_WORLD, &created);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &dynamic);
    MPI_Win_attach(dynamic, memory, sizeof memory);
    MPI_Get_address(memory, &own);
    MPI_Sendrecv(&own, 1, MPI_AINT, (world_rank + world_size - 1) % world_size, 0, &of_next, 1, MPI_AINT,
                 (world_rank + 1) % world_size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int count = MOST; count > 4000; count /= 5)
        for (int is_fenced = 0; is_fenced < 2; is_fenced++) {
            put_and_get(created, 0, count, is_fenced);
            put_and_get(dynamic, of_next, count, is_fenced);
        }
    MPI_Win_detach(dynamic, memory);
    MPI_Win_free(&dynamic);
    MPI_Win_free(&created);
    return finish();
}

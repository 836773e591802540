/* ranks: 1 2 */
/* variants: seccomp */
/* Windows of every flavour span a parent job and its children, whose rings are smaller. */
#include "spawn.h"

#include <unistd.h>

enum { COUNT = 60000 };
enum flavor { CREATED, ALLOCATED, DYNAMIC, FLAVORS };

static void use_window(MPI_Comm all, enum flavor flavor) {
    static int own[2 * COUNT + 1], out[COUNT], in[COUNT];
    int rank, size, *base = own, one = 1, ticket;
    MPI_Comm_rank(all, &rank);
    MPI_Comm_size(all, &size);
    CASE("flavour %d", flavor);
    MPI_Win win;
    MPI_Aint start[size];
    start[rank] = 0;
    if (flavor == CREATED) MPI_Win_create(own, sizeof own, 1, MPI_INFO_NULL, all, &win);
    if (flavor == ALLOCATED) MPI_Win_allocate(sizeof own, 1, MPI_INFO_NULL, all, &base, &win);
    if (flavor == DYNAMIC) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, all, &win);
        MPI_Win_attach(win, own, sizeof own);
        MPI_Get_address(own, &start[rank]);
    }
    memset(base, 0, sizeof own);
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_AINT, start, 1, MPI_AINT, all);

    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    MPI_Datatype every_other;
    MPI_Type_vector(COUNT, 1, 2, MPI_INT, &every_other);
    MPI_Type_commit(&every_other);
    for (int at = 0; at < COUNT; at++) out[at] = rank + at;
    MPI_Win_fence(0, win);
    MPI_Put(out, COUNT, MPI_INT, next, start[next], COUNT, MPI_INT, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    for (int at = 0; at < COUNT; at++) CHECK_EQ(base[at], previous + at);
    MPI_Barrier(all);

    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, win);
    MPI_Get_accumulate(out, COUNT, MPI_INT, in, COUNT, MPI_INT, next, start[next], 1, every_other, MPI_SUM, win);
    MPI_Win_flush(next, win);
    for (int at = 0; at < COUNT; at++) CHECK_EQ(in[at], 2 * at < COUNT ? rank + 2 * at : 0);
    MPI_Get(in, COUNT, MPI_INT, next, start[next], COUNT, MPI_INT, win);
    MPI_Win_unlock(next, win);
    for (int at = 0; at < COUNT; at++) CHECK_EQ(in[at], rank + at + (at % 2 ? 0 : rank + at / 2));

    /* The first parent stays outside MPI until every other rank has counted itself there. */
    MPI_Barrier(all);
    if (rank == 0) {
        while (__atomic_load_n(&base[2 * COUNT], __ATOMIC_ACQUIRE) < size - 1) usleep(1000);
    } else {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        MPI_Fetch_and_op(&one, &ticket, MPI_INT, 0, start[0] + 2 * COUNT * sizeof(int), MPI_SUM, win);
        MPI_Win_unlock(0, win);
        CHECK(ticket >= 0 && ticket < size - 1);
    }
    MPI_Type_free(&every_other);
    MPI_Win_free(&win);
}

int main(int argc, char **argv) {
    start();
    int children = world_size == 1 ? 33 : 1;
    MPI_Comm other = argc > 1 ? parent_comm() : spawn_with(argv[0], "child", children, MPI_COMM_WORLD), all;
    MPI_Intercomm_merge(other, argc > 1, &all);
    for (enum flavor flavor = 0; flavor < FLAVORS; flavor++) use_window(all, flavor);
    return finish();
}

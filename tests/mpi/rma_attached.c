/* ranks: 2 3 */
/* variants: TUTTI_KERNEL_COPY=0 seccomp */
/* Long puts and gets in a dynamic window, which reach across two attached pieces and never beyond them. */
#include "window.h"

enum { PIECE = 150001, WHOLE = 3 * PIECE };

static char pattern(int rank, int at) { return (char)(1 + (rank + at) % 101); }

static void try_memory(char *memory) {
    static char data[WHOLE];
    MPI_Win win;
    MPI_Aint own, theirs;
    memset(memory, 0, WHOLE);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Win_attach(win, memory, PIECE), MPI_Win_attach(win, memory + PIECE, PIECE);
    MPI_Get_address(memory, &own);
    MPI_Sendrecv(&own, 1, MPI_AINT, previous_rank(), 0, &theirs, 1, MPI_AINT, next_rank(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int at = 0; at < WHOLE; at++) data[at] = pattern(world_rank, at);

    MPI_Win_lock_all(0, win);
    CHECK_OK(MPI_Put(data + 1, 2 * PIECE - 1, MPI_CHAR, next_rank(), theirs + 1, 2 * PIECE - 1, MPI_CHAR, win));
    CHECK_OK(MPI_Win_flush(next_rank(), win));
    CHECK_OK(MPI_Put(data + PIECE, PIECE + 1, MPI_CHAR, next_rank(), theirs + PIECE, PIECE + 1, MPI_CHAR, win));
    CHECK_ERROR(MPI_Win_flush(next_rank(), win), MPI_ERR_RMA_RANGE, "has not attached");
    memset(data, -1, WHOLE);
    CHECK_OK(MPI_Get(data, 2 * PIECE, MPI_CHAR, next_rank(), theirs, 2 * PIECE, MPI_CHAR, win));
    CHECK_OK(MPI_Win_unlock_all(win));
    MPI_Win_free(&win);

    for (int at = 0; at < WHOLE; at++) {
        int is_put = at > 0 && at < 2 * PIECE;
        CHECK_EQ(memory[at], is_put ? pattern(previous_rank(), at) : 0);
        CHECK_EQ(data[at], is_put ? pattern(world_rank, at) : at ? (char)-1 : 0);
    }
}

int main(void) {
    static char plain[WHOLE];
    char *shared;
    start();
    MPI_Alloc_mem(WHOLE, MPI_INFO_NULL, &shared);
    try_memory(plain), try_memory(shared);
    MPI_Free_mem(shared);
    return finish();
}

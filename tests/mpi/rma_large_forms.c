/* The large-count forms of one-sided calls, and a window's attributes, handler and integer. */
/* ranks: 1 3 */
#include "window.h"

static MPI_Win handled;

static void note(MPI_Win *win, int *code, ...) { handled = *code == MPI_ERR_OTHER ? *win : MPI_WIN_NULL; }

static void operations(MPI_Win win) {
    const int next = next_rank();
    int seen[3];
    MPI_Request requests[2];
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, win);
    MPI_Put_c((int[]){1}, 1, MPI_INT, next, 0, 1, MPI_INT, win);
    MPI_Rput_c((int[]){2}, 1, MPI_INT, next, 1, 1, MPI_INT, win, &requests[0]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    MPI_Win_flush(next, win);
    MPI_Accumulate_c((int[]){10}, 1, MPI_INT, next, 0, 1, MPI_INT, MPI_SUM, win);
    MPI_Raccumulate_c((int[]){20}, 1, MPI_INT, next, 1, 1, MPI_INT, MPI_SUM, win, &requests[0]);
    MPI_Rget_accumulate_c((int[]){2}, 1, MPI_INT, &seen[2], 1, MPI_INT, next, 1, 1, MPI_INT, MPI_SUM, win, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Win_flush(next, win);
    MPI_Get_c(&seen[0], 1, MPI_INT, next, 0, 1, MPI_INT, win);
    MPI_Rget_c(&seen[1], 1, MPI_INT, next, 1, 1, MPI_INT, win, &requests[0]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    MPI_Win_unlock(next, win);
    CHECK(seen[0] == 11 && seen[1] == 24 && seen[2] == 22);
}

static void as_an_object(MPI_Win win) {
    int key, flag;
    void *value;
    MPI_Win_create_keyval(MPI_WIN_DUP_FN, MPI_WIN_NULL_DELETE_FN, &key, NULL);
    MPI_Win_set_attr(win, key, &key);
    MPI_Win_delete_attr(win, key);
    MPI_Win_get_attr(win, key, &value, &flag);
    CHECK(!flag);
    MPI_Win_free_keyval(&key);

    MPI_Errhandler made, got;
    MPI_Win_create_errhandler(note, &made);
    MPI_Win_set_errhandler(win, made);
    MPI_Win_get_errhandler(win, &got);
    MPI_Win_call_errhandler(win, MPI_ERR_OTHER);
    CHECK(got == made && handled == win);
    CHECK_CONVERSIONS(Win, win);
}

int main(void) {
    start();
    MPI_Win win;
    MPI_Aint size, unit;
    int *base, *queried;
    MPI_Win_allocate_c(2 * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    operations(win);
    as_an_object(win);
    MPI_Win_free(&win);

    MPI_Comm host = is_one_host() ? MPI_COMM_WORLD : MPI_COMM_SELF;
    MPI_Win_allocate_shared_c(8, 1LL << 33, MPI_INFO_NULL, host, &base, &win);
    MPI_Win_shared_query_c(win, host == MPI_COMM_WORLD ? world_rank : 0, &size, &unit, &queried);
    CHECK(size == 8 && unit == 1LL << 33 && queried == base);
    MPI_Win_free(&win);
    return finish();
}

/* ranks: 1 2 */
/* Every mistake has its class and names its cause, touches nothing, and leaves the window usable. */
#include "window.h"

enum { CELLS = 8 };
static int cells[2 * CELLS] = {1, 2, 3, 4, 5, 6, 7, 8, 9};

static void do_nothing(void *in, void *inout, int *length, MPI_Datatype *type) {
    (void)in, (void)inout, (void)length, (void)type;
}

static void bad_windows(void) {
    MPI_Win win, freed;
    void *base;
    CHECK_ERROR(MPI_Win_create(cells, -1, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win), MPI_ERR_SIZE, "size is -1");
    CHECK_ERROR(MPI_Win_create(cells, 4, 0, MPI_INFO_NULL, MPI_COMM_WORLD, &win), MPI_ERR_DISP, "disp_unit is 0");
    CHECK_ERROR(MPI_Win_create(NULL, 4, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win), MPI_ERR_BASE, "null pointer");
    MPI_Aint too_much = world_rank ? 8 : 1l << 60;
    CHECK_CLASS(MPI_Win_allocate(too_much, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win), MPI_ERR_NO_MEM);
    int refusal = is_one_host() ? MPI_ERR_NO_MEM : MPI_ERR_RMA_SHARED;
    CHECK_CLASS(MPI_Win_allocate_shared(too_much, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win), refusal);

    MPI_Win_allocate(4, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    CHECK_ERROR(MPI_Free_mem(base), MPI_ERR_BASE, "only MPI_Win_free");
    CHECK_ERROR(MPI_Win_free((MPI_Win *)(MPI_Aint)win), MPI_ERR_WIN, "pass its address");
    CHECK_ERROR(MPI_Win_free((MPI_Win *)(size_t)(unsigned)(size_t)win), MPI_ERR_WIN, "pass its address");
    freed = win;
    MPI_Win_free(&win);
    CHECK_ERROR(MPI_Win_fence(0, freed), MPI_ERR_WIN, "has been freed");
    CHECK_ERROR(MPI_Win_free(&win), MPI_ERR_WIN, "MPI_WIN_NULL");
    CHECK_ERROR(MPI_Win_fence(0, (MPI_Win)MPI_COMM_WORLD), MPI_ERR_WIN, "a communicator");
}

static void bad_epochs(struct window *w) {
    int to = next_rank(), flag;
    MPI_Win win = w->win;
    MPI_Group targets = group_of(to), origins = group_of(previous_rank());
    CHECK_ERROR(MPI_Get(cells, 1, MPI_INT, to, w->start[to], 1, MPI_INT, win), MPI_ERR_RMA_SYNC, "no access epoch");
    CHECK_ERROR(MPI_Win_unlock(to, win), MPI_ERR_RMA_SYNC, "has not locked");
    CHECK_ERROR(MPI_Win_flush(to, win), MPI_ERR_RMA_SYNC, "has not locked");
    CHECK_CLASS(MPI_Win_flush_local_all(win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_unlock_all(win), MPI_ERR_RMA_SYNC);
    CHECK_ERROR(MPI_Win_complete(win), MPI_ERR_RMA_SYNC, "MPI_Win_start");
    CHECK_ERROR(MPI_Win_test(win, &flag), MPI_ERR_RMA_SYNC, "MPI_Win_post");
    CHECK_ERROR(MPI_Win_lock(3, to, 0, win), MPI_ERR_LOCKTYPE, "lock_type is 3");
    CHECK_ERROR(MPI_Win_lock(MPI_LOCK_SHARED, world_size, 0, win), MPI_ERR_RANK, "the window has the ranks");
    CHECK_ERROR(MPI_Win_fence(1 << 20, win), MPI_ERR_ASSERT, "assert is 1048576");
    CHECK_ERROR(MPI_Win_lock_all(MPI_MODE_NOPUT, win), MPI_ERR_ASSERT, "MPI_MODE_NOPUT");

    MPI_Win_lock(MPI_LOCK_SHARED, to, 0, win);
    CHECK_ERROR(MPI_Win_lock(MPI_LOCK_SHARED, to, 0, win), MPI_ERR_RMA_SYNC, "locked already");
    CHECK_ERROR(MPI_Win_free(&win), MPI_ERR_RMA_SYNC, "call MPI_Win_unlock first");
    CHECK_CLASS(MPI_Win_fence(0, win), MPI_ERR_RMA_SYNC);
    if (to != world_rank)
        CHECK_ERROR(MPI_Get(cells, 0, MPI_INT, world_rank, 0, 0, MPI_INT, win), MPI_ERR_RMA_SYNC, "not been locked");
    CHECK_OK(MPI_Win_unlock(to, win));

    MPI_Win_post(origins, 0, win);
    CHECK_ERROR(MPI_Win_free(&win), MPI_ERR_RMA_SYNC, "call MPI_Win_wait first");
    MPI_Win_start(targets, 0, win);
    CHECK_ERROR(MPI_Win_lock_all(0, win), MPI_ERR_RMA_SYNC, "call MPI_Win_complete first");
    CHECK_OK(MPI_Win_complete(win));
    CHECK_OK(MPI_Win_wait(win));
    MPI_Group_free(&targets);
    MPI_Group_free(&origins);
}

static void bad_operations(struct window *w) {
    int to = next_rank();
    MPI_Aint at = w->start[to];
    MPI_Win win = w->win;
    MPI_Op own;
    MPI_Op_create(do_nothing, 1, &own);
    MPI_Win_fence(0, win);
    CHECK_ERROR(MPI_Put(cells, 2, MPI_INT, to, at, 1, MPI_INT, win), MPI_ERR_TRUNCATE, "make 8 bytes");
    CHECK_ERROR(MPI_Get(cells, 1, MPI_INT, to, at, 2, MPI_INT, win), MPI_ERR_TRUNCATE, "origin_datatype only 4");
    CHECK_ERROR(MPI_Put(cells, 1, MPI_INT, to, at, -1, MPI_INT, win), MPI_ERR_COUNT, "target_count is -1");
    CHECK_ERROR(MPI_Put(NULL, 1, MPI_INT, to, at, 1, MPI_INT, win), MPI_ERR_BUFFER, "origin_addr");
    CHECK_ERROR(MPI_Put(cells, 1, MPI_INT, -9, at, 1, MPI_INT, win), MPI_ERR_RANK, "target_rank is -9");
    CHECK_ERROR(MPI_Put(cells, 1, MPI_INT, to, -4, 1, MPI_INT, win), MPI_ERR_DISP, "target_disp is -4");
    CHECK_ERROR(MPI_Accumulate(cells, 1, MPI_INT, to, at, 1, MPI_FLOAT, MPI_SUM, win), MPI_ERR_TYPE, "MPI_FLOAT");
    CHECK_ERROR(MPI_Accumulate(cells, 1, MPI_FLOAT, to, at, 1, MPI_FLOAT, MPI_BOR, win), MPI_ERR_OP, "MPI_BOR");
    CHECK_OK(MPI_Get_accumulate(cells, 0, MPI_BYTE, cells, 0, MPI_BYTE, to, at, 0, MPI_BYTE, MPI_SUM, win));
    CHECK_ERROR(MPI_Accumulate(cells, 1, MPI_INT, to, at, 1, MPI_INT, own, win), MPI_ERR_OP, "predefined");
    CHECK_ERROR(MPI_Compare_and_swap(cells, cells, cells + 1, MPI_FLOAT, to, at, win), MPI_ERR_TYPE, "integer");
    CHECK_ERROR(MPI_Fetch_and_op(cells, NULL, MPI_INT, to, at, MPI_SUM, win), MPI_ERR_BUFFER, "result_addr");
    CHECK_OK(MPI_Get(cells + CELLS, 1, MPI_INT, to, at, 1, MPI_INT, win));
    CHECK_ERROR(MPI_Win_free(&win), MPI_ERR_RMA_SYNC, "call MPI_Win_fence first");
    CHECK_OK(MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
    MPI_Op_free(&own);
}

/* Only the target of a dynamic window knows its memory, so there the flush may be the call that fails. */
static int put_and_flush(struct window *w, MPI_Aint offset, int count, MPI_Datatype type) {
    int to = next_rank(), code = MPI_Put(cells, count, MPI_INT, to, w->start[to] + offset, count, type, w->win);
    return code != MPI_SUCCESS || w->flavor != DYNAMIC ? code : MPI_Win_flush(to, w->win);
}

static void bad_ranges(struct window *w) {
    MPI_Datatype forward, backward;
    MPI_Type_create_resized(MPI_INT, 0, 8, &forward);
    MPI_Type_create_resized(MPI_INT, 0, -8, &backward);
    MPI_Type_commit(&forward);
    MPI_Type_commit(&backward);
    begin(LOCK, w->win);
    CHECK_CLASS(put_and_flush(w, 0, CELLS + 1, MPI_INT), MPI_ERR_RMA_RANGE);
    CHECK_CLASS(put_and_flush(w, w->size - 3, 1, MPI_INT), MPI_ERR_RMA_RANGE);
    CHECK_CLASS(put_and_flush(w, 1l << 62, 1, MPI_INT), MPI_ERR_RMA_RANGE);
    CHECK_CLASS(put_and_flush(w, 0, CELLS / 2 + 1, forward), MPI_ERR_RMA_RANGE);
    CHECK_CLASS(put_and_flush(w, 4, 2, backward), MPI_ERR_RMA_RANGE);
    end(LOCK, w->win);
    for (int i = 0; i < w->size; i++) CHECK_EQ(w->base[i], 0);
    begin(LOCK, w->win);
    CHECK_OK(put_and_flush(w, 4, CELLS / 2, forward));
    CHECK_OK(put_and_flush(w, 8, 2, backward));
    end(LOCK, w->win);
    CHECK(((int *)w->base)[0] == 2 && ((int *)w->base)[CELLS - 1] == CELLS / 2);
    MPI_Type_free(&forward);
    MPI_Type_free(&backward);
}

static void bad_attachments(struct window *w) {
    if (w->flavor != DYNAMIC) return CHECK_CLASS(MPI_Win_attach(w->win, cells, 4), MPI_ERR_RMA_FLAVOR);
    CHECK_ERROR(MPI_Win_attach(w->win, w->base - 1, 2), MPI_ERR_RMA_ATTACH, "overlap");
    CHECK_CLASS(MPI_Win_detach(w->win, w->base + 1), MPI_ERR_BASE);
    CHECK_OK(MPI_Win_detach(w->win, w->base));
    begin(LOCK, w->win);
    CHECK_ERROR(put_and_flush(w, 0, 1, MPI_INT), MPI_ERR_RMA_RANGE, "has not attached");
    end(LOCK, w->win);
}

int main(void) {
    start();
    return_errors();
    bad_windows();
    for (enum flavor flavor = 0; flavor < FLAVORS; flavor++) {
        CASE("flavour %d", flavor);
        struct window w = open_window(flavor, CELLS * sizeof(int));
        MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
        bad_epochs(&w);
        bad_operations(&w);
        bad_ranges(&w);
        bad_attachments(&w);
        close_window(&w);
    }
    return finish();
}

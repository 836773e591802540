/* ranks: 1 3 */
/* What a window tells of itself: attributes, name, hints, group, handler, and where memory can be mapped. */
#include "window.h"

static int deletions, raised;

static int count_deletion(MPI_Win win, int key, void *value, void *state) {
    (void)win, (void)key, (void)state;
    return deletions += value == &deletions, MPI_SUCCESS;
}

static void note_error(MPI_Win *win, int *code, ...) { (void)win, MPI_Error_class(*code, &raised); }

static void *attribute(MPI_Win win, int key) {
    void *value;
    int found;
    MPI_Win_get_attr(win, key, &value, &found);
    CHECK(found);
    return value;
}

static void describe(struct window *w) {
    int flavors[] = {MPI_WIN_FLAVOR_CREATE, MPI_WIN_FLAVOR_CREATE, MPI_WIN_FLAVOR_CREATE,
                     MPI_WIN_FLAVOR_ALLOCATE, MPI_WIN_FLAVOR_SHARED, MPI_WIN_FLAVOR_DYNAMIC};
    CHECK(attribute(w->win, MPI_WIN_BASE) == (w->flavor == DYNAMIC ? MPI_BOTTOM : w->base));
    CHECK_EQ(*(MPI_Aint *)attribute(w->win, MPI_WIN_SIZE), w->flavor == DYNAMIC ? 0 : w->size);
    CHECK_EQ(*(int *)attribute(w->win, MPI_WIN_DISP_UNIT), 1);
    CHECK_EQ(*(int *)attribute(w->win, MPI_WIN_CREATE_FLAVOR), flavors[w->flavor]);
    CHECK_EQ(*(int *)attribute(w->win, MPI_WIN_MODEL), MPI_WIN_UNIFIED);

    char text[MPI_MAX_OBJECT_NAME];
    int length, found;
    MPI_Win_set_name(w->win, "halo");
    MPI_Win_get_name(w->win, text, &length);
    CHECK_STR(text, "halo");

    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "accumulate_ordering", "rar,waw");
    MPI_Win_set_info(w->win, info);
    MPI_Info_free(&info);
    MPI_Win_get_info(w->win, &info);
    length = sizeof text;
    MPI_Info_get_string(info, "accumulate_ordering", &length, text, &found);
    CHECK_STR(text, "rar,waw");
    MPI_Info_free(&info);

    MPI_Errhandler handler;
    MPI_Win_create_errhandler(note_error, &handler);
    MPI_Win_set_errhandler(w->win, handler);
    CHECK_ERROR(MPI_Comm_set_errhandler(MPI_COMM_SELF, handler), MPI_ERR_ARG, "created for a window");
    MPI_Errhandler_free(&handler);
    raised = 0;
    MPI_Win_unlock(0, w->win);
    CHECK_EQ(raised, MPI_ERR_RMA_SYNC);
}

static void query(struct window *w) {
    w->base[0] = 1 + world_rank;
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win);
    for (int rank = 0; rank < world_size; rank++) {
        MPI_Aint size;
        int unit;
        char *base;
        MPI_Win_shared_query(w->win, rank, &size, &unit, &base);
        int is_private = w->flavor == CREATED || (w->flavor == PARTLY_ALLOC_MEM && rank % 2 == 0) || !is_on_this_host(rank);
        CHECK_EQ(size, is_private && rank != world_rank ? 0 : w->size);
        if (size) CHECK_EQ(base[0], 1 + rank);
        if (w->flavor == SHARED) CHECK(base == w->base + (rank - world_rank) * w->size);
    }
}

/* The ranks are reversed, only one has memory, and the communicator goes before the window is used. */
static void outlive_communicator(void) {
    MPI_Comm reversed;
    MPI_Win win;
    MPI_Group group;
    int rank, sum = 0;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -world_rank, &reversed);
    int has_memory = world_rank == world_size - 1;
    MPI_Win_create(has_memory ? &sum : MPI_BOTTOM, has_memory ? sizeof sum : 0, sizeof sum, MPI_INFO_NULL,
                   reversed, &win);
    MPI_Comm_free(&reversed);
    MPI_Win_get_group(win, &group);
    MPI_Group_rank(group, &rank);
    MPI_Group_free(&group);
    CHECK_EQ(rank, world_size - 1 - world_rank);
    MPI_Win_fence(0, win);
    MPI_Accumulate(&rank, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, win);
    MPI_Win_fence(0, win);
    MPI_Win_free(&win);
    CHECK_EQ(sum, has_memory ? world_size * (world_size - 1) / 2 : 0);
}

int main(void) {
    start();
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    int key;
    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, count_deletion, &key, NULL);
    for (enum flavor flavor = 0; flavor < FLAVORS; flavor++) {
        CASE("flavour %d", flavor);
        struct window w = open_window(flavor, 13);
        if (flavor != DYNAMIC) query(&w);
        describe(&w);
        MPI_Win_set_attr(w.win, key, &deletions);
        CHECK(attribute(w.win, key) == &deletions);
        close_window(&w);
    }
    CHECK_EQ(deletions, FLAVORS);
    MPI_Win_free_keyval(&key);
    outlive_communicator();
    return finish();
}

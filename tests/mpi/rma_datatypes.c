/* ranks: 1 3 */
/* Derived datatypes on both sides, more of them than a target keeps, each freed while its operation is pending. */
#include "window.h"

enum { CELLS = 40000, SHAPES = 20 };
static int sent[2 * CELLS], got[3 * CELLS], places[CELLS];

/* A type of `count` ints, which lie at `places` from its start. */
static MPI_Datatype shape(int which, int *count) {
    MPI_Datatype type, row;
    if (which % 3 == 0) {
        *count = which ? 10 * which : 12000;
        for (int i = 0; i < *count; i++) places[i] = 3 * i + i * i % 7 % 3;
        MPI_Type_create_indexed_block(*count, 1, places, MPI_INT, &type);
    } else if (which % 3 == 1) {
        *count = 500 * which;
        for (int i = 0; i < *count; i++) places[i] = 2 * (*count - 1 - i);
        MPI_Type_vector(*count, 1, -2, MPI_INT, &row);
        MPI_Type_create_hindexed_block(1, 1, &(MPI_Aint){places[0] * sizeof(int)}, row, &type);
        MPI_Type_free(&row);
    } else {
        *count = 40 * which;
        for (int i = 0; i < *count; i++) places[i] = i / 40 * 101 + i % 40 * 2;
        MPI_Type_vector(40, 1, 2, MPI_INT, &row);
        MPI_Type_create_hvector(which, 1, 101 * sizeof(int), row, &type);
        MPI_Type_free(&row);
    }
    MPI_Type_commit(&type);
    return type;
}

static MPI_Datatype spaced(int step) {
    MPI_Datatype type;
    MPI_Type_create_resized(MPI_INT, 0, step * sizeof(int), &type);
    MPI_Type_commit(&type);
    return type;
}

static void move_shape(struct window *w, int which) {
    int count, to = next_rank(), *own = (int *)w->base;
    MPI_Datatype target = shape(which, &count), second = spaced(2), third = spaced(3);
    memset(own, 0, w->size);
    begin(FENCE, w->win);
    MPI_Put(sent, count, second, to, w->start[to], 1, target, w->win);
    MPI_Win_fence(0, w->win);
    MPI_Get_accumulate(sent, count, MPI_INT, got, count, third, to, w->start[to], 1, target, MPI_SUM, w->win);
    MPI_Win_fence(0, w->win);
    MPI_Get(got + 1, count, third, to, w->start[to], 1, target, w->win);
    MPI_Type_free(&target);
    MPI_Type_free(&second);
    MPI_Type_free(&third);
    end(FENCE, w->win);
    for (int i = 0; i < count; i++) {
        CHECK_EQ(got[3 * i], sent[2 * i]);
        CHECK_EQ(got[3 * i + 1], sent[2 * i] + sent[i]);
        own[places[i]] -= sent[2 * i] + sent[i];
    }
    for (int i = 0; i < CELLS; i++) CHECK_EQ(own[i], 0);
}

/* An element of 12 bytes with a gap after it, in a message of several pieces. */
static void locate_maxima(struct window *w) {
    enum { PAIRS = 9000 };
    static struct pair { double value; int rank; } pairs[PAIRS];
    for (int i = 0; i < PAIRS; i++) pairs[i] = (struct pair){1 + (i + world_rank) % world_size, world_rank};
    memset(w->base, 0, w->size);
    begin(FENCE, w->win);
    MPI_Accumulate(pairs, PAIRS, MPI_DOUBLE_INT, 0, w->start[0], PAIRS, MPI_DOUBLE_INT, MPI_MAXLOC, w->win);
    end(FENCE, w->win);
    struct pair *own = (struct pair *)w->base;
    for (int i = 0; world_rank == 0 && i < PAIRS; i++) {
        CHECK(own[i].value == world_size);
        CHECK_EQ(own[i].rank, world_size - 1 - i % world_size);
    }
}

/* As in a receive, the origin's data may be shorter than the target buffer, all of which is fetched. */
static void update_the_front(struct window *w) {
    int *own = (int *)w->base, fetched[4], to = next_rank();
    MPI_Datatype every_other, nothing;
    MPI_Request request;
    MPI_Type_vector(4, 1, 2, MPI_INT, &every_other);
    MPI_Type_create_struct(0, NULL, NULL, NULL, &nothing);
    MPI_Type_commit(&every_other);
    MPI_Type_commit(&nothing);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < 8; i++) own[i] = 100 * i;
    begin(LOCK, w->win);
    MPI_Accumulate(sent, 1, nothing, to, w->start[to], 1, nothing, MPI_SUM, w->win);
    MPI_Rget_accumulate(sent, 2, MPI_INT, fetched, 4, MPI_INT, to, w->start[to], 1, every_other, MPI_SUM, w->win,
                        &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < 4; i++) CHECK_EQ(fetched[i], 200 * i);
    end(LOCK, w->win);
    for (int i = 0; i < 8; i++) CHECK_EQ(own[i], 100 * i + (i == 0 || i == 2 ? sent[i / 2] : 0));
    MPI_Type_free(&every_other);
    MPI_Type_free(&nothing);
}

int main(void) {
    start();
    for (int i = 0; i < LENGTH(sent); i++) sent[i] = i + 1;
    for (enum flavor flavor = 0; flavor < FLAVORS; flavor++) {
        struct window w = open_window(flavor, CELLS * sizeof(int));
        for (int which = 0; which < SHAPES; which++) {
            CASE("flavour %d, shape %d", flavor, which);
            move_shape(&w, which);
        }
        locate_maxima(&w);
        update_the_front(&w);
        close_window(&w);
    }
    return finish();
}

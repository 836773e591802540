/* Windows of every flavour, and epochs of every kind, behind one interface. */
#pragma once

#include "check.h"

enum flavor { CREATED, OVER_ALLOC_MEM, PARTLY_ALLOC_MEM, ALLOCATED, SHARED, DYNAMIC, FLAVORS };
enum epoch { FENCE, POST_START, LOCK, LOCK_ALL, EPOCHS };

/* Every byte just before and after the memory of a window that is not allocated holds this. */
enum { MARGIN = 64, MARGIN_BYTE = 0x5a };

struct window {
    MPI_Win win;
    enum flavor flavor;
    char *base;
    MPI_Aint size;
    /* The displacement, in bytes, at which each rank's memory starts. */
    MPI_Aint *start;
};

static inline int uses_alloc_mem(enum flavor flavor) {
    return flavor == OVER_ALLOC_MEM || (flavor == PARTLY_ALLOC_MEM && world_rank % 2);
}

/* A window of zeros on MPI_COMM_WORLD, ready for any epoch. On several hosts, SHARED becomes ALLOCATED. */
static inline struct window open_window(enum flavor flavor, MPI_Aint size) {
    if (!is_one_host() && flavor == SHARED) flavor = ALLOCATED;
    struct window w = {MPI_WIN_NULL, flavor, NULL, size, (MPI_Aint *)calloc(world_size, sizeof(MPI_Aint))};
    if (flavor == ALLOCATED) {
        MPI_Win_allocate(size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &w.base, &w.win);
    } else if (flavor == SHARED) {
        MPI_Win_allocate_shared(size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &w.base, &w.win);
    } else {
        if (uses_alloc_mem(flavor)) MPI_Alloc_mem(size + 2 * MARGIN, MPI_INFO_NULL, &w.base);
        else w.base = (char *)malloc(size + 2 * MARGIN);
        memset(w.base, MARGIN_BYTE, size + 2 * MARGIN);
        w.base += MARGIN;
        if (flavor == DYNAMIC) {
            MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &w.win);
            MPI_Win_attach(w.win, w.base, size);
            MPI_Get_address(w.base, &w.start[world_rank]);
        } else {
            MPI_Win_create(w.base, size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &w.win);
        }
    }
    memset(w.base, 0, size);
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_AINT, w.start, 1, MPI_AINT, MPI_COMM_WORLD);
    return w;
}

static inline void close_window(struct window *w) {
    CHECK_OK(MPI_Win_free(&w->win));
    CHECK(w->win == MPI_WIN_NULL);
    free(w->start);
    if (w->flavor == ALLOCATED || w->flavor == SHARED) return;
    for (int i = 0; i < MARGIN; i++) CHECK(w->base[-1 - i] == MARGIN_BYTE && w->base[w->size + i] == MARGIN_BYTE);
    if (uses_alloc_mem(w->flavor)) MPI_Free_mem(w->base - MARGIN);
    else free(w->base - MARGIN);
}

static inline int next_rank(void) { return (world_rank + 1) % world_size; }
static inline int previous_rank(void) { return (world_rank + world_size - 1) % world_size; }

static inline MPI_Group group_of(int rank) {
    MPI_Group world, one;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, &rank, &one);
    MPI_Group_free(&world);
    return one;
}

/* Every rank opens an epoch on the next one, after that one's own stores. */
static inline void begin(enum epoch epoch, MPI_Win win) {
    if (epoch == FENCE) {
        MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    } else if (epoch == POST_START) {
        MPI_Group origins = group_of(previous_rank()), targets = group_of(next_rank());
        MPI_Win_post(origins, 0, win);
        MPI_Win_start(targets, 0, win);
        MPI_Group_free(&origins);
        MPI_Group_free(&targets);
    } else {
        MPI_Barrier(MPI_COMM_WORLD);
        if (epoch == LOCK) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next_rank(), 0, win);
        else MPI_Win_lock_all(0, win);
    }
}

/* Afterwards every rank may read what it has fetched, and its own memory. */
static inline void end(enum epoch epoch, MPI_Win win) {
    if (epoch == FENCE) {
        MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    } else if (epoch == POST_START) {
        MPI_Win_complete(win);
        MPI_Win_wait(win);
    } else {
        if (epoch == LOCK) MPI_Win_unlock(next_rank(), win);
        else MPI_Win_unlock_all(win);
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Win_sync(win);
    }
}

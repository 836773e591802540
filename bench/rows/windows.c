/* One-sided communication. Both ranks of a pair are origins. */
#include "rows.h"

enum verb { PUT, GET, ADD, COUNTER, FENCED_PUT, LOCKED_PUT };
static void one_sided(long reps, long n, enum verb verb, int allocate) {
    MPI_Win w;
    fill(2 * n);
    double *base = dst;
    long one = 1, before = -1;
    if (allocate) MPI_Win_allocate(8 * n, 8, MPI_INFO_NULL, WORLD, &base, &w);
    else MPI_Win_create(base, 8 * n, 8, MPI_INFO_NULL, WORLD, &w);
    EACH(j, n) base[j] = verb == GET ? value(rank, j) : 0;
    MPI_Win_fence(verb == FENCED_PUT ? 0 : MPI_MODE_NOSUCCEED, w);
    if (verb < FENCED_PUT) MPI_Win_lock_all(0, w);
    start();
    LOOP {
        if (verb == LOCKED_PUT) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, peer, 0, w);
        if (verb == GET) MPI_Get(src, n, MPI_DOUBLE, peer, 0, n, MPI_DOUBLE, w);
        else if (verb == ADD) MPI_Accumulate(src, n, MPI_DOUBLE, peer, 0, n, MPI_DOUBLE, MPI_SUM, w);
        else if (verb == COUNTER) MPI_Fetch_and_op(&one, &before, MPI_LONG, peer, 0, MPI_SUM, w);
        else MPI_Put(src, n, MPI_DOUBLE, peer, 0, n, MPI_DOUBLE, w);
        if (verb == FENCED_PUT) MPI_Win_fence(0, w);
        else if (verb == LOCKED_PUT) MPI_Win_unlock(peer, w);
        else MPI_Win_flush(peer, w);
    }
    stop();
    if (verb < FENCED_PUT) MPI_Win_unlock_all(w);
    MPI_Barrier(WORLD);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w);
    if (verb == GET) expect(src, peer, 0, n);
    else if (verb == ADD) EACH(j, n) wrong |= base[j] != reps * value(peer, j);
    else if (verb == COUNTER) wrong |= before != reps - 1;
    else expect(base, peer, 0, n);
    MPI_Win_free(&w);
}
static void put_allocated(long r, long n) { one_sided(r, n, PUT, 1); }
static void put_created(long r, long n) { one_sided(r, n, PUT, 0); }
static void get_created(long r, long n) { one_sided(r, n, GET, 0); }
static void add_allocated(long r, long n) { one_sided(r, n, ADD, 1); }
static void add_created(long r, long n) { one_sided(r, n, ADD, 0); }
static void counter_allocated(long r, long n) { one_sided(r, n, COUNTER, 1); }
static void counter_created(long r, long n) { one_sided(r, n, COUNTER, 0); }
static void fenced_put(long r, long n) { one_sided(r, n, FENCED_PUT, 0); }
static void locked_put(long r, long n) { one_sided(r, n, LOCKED_PUT, 1); }

static void dynamic(long reps, long n, int is_put) {
    MPI_Win w;
    MPI_Aint own, theirs;
    fill(n);
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &w);
    MPI_Win_attach(w, is_put ? dst : src, 8 * n);
    MPI_Get_address(is_put ? dst : src, &own);
    MPI_Sendrecv(&own, 1, MPI_AINT, peer, 0, &theirs, 1, MPI_AINT, peer, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Win_lock_all(0, w);
    start();
    LOOP {
        if (is_put) MPI_Put(src, n, MPI_DOUBLE, peer, theirs, n, MPI_DOUBLE, w);
        else MPI_Get(dst, n, MPI_DOUBLE, peer, theirs, n, MPI_DOUBLE, w);
        MPI_Win_flush(peer, w);
    }
    stop();
    MPI_Win_unlock_all(w);
    MPI_Barrier(WORLD);
    MPI_Win_detach(w, is_put ? dst : src);
    MPI_Win_free(&w);
    expect(dst, peer, 0, n);
}
static void put_dynamic(long r, long n) { dynamic(r, n, 1); }
static void get_dynamic(long r, long n) { dynamic(r, n, 0); }

static void posted_put(long reps, long n) {
    MPI_Win w;
    MPI_Group all, other;
    fill(n);
    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 1, &peer, &other);
    MPI_Win_create(dst, 8 * n, 8, MPI_INFO_NULL, WORLD, &w);
    start();
    LOOP {
        MPI_Win_post(other, 0, w);
        MPI_Win_start(other, 0, w);
        MPI_Put(src, n, MPI_DOUBLE, peer, 0, n, MPI_DOUBLE, w);
        MPI_Win_complete(w);
        MPI_Win_wait(w);
    }
    stop();
    MPI_Win_free(&w), MPI_Group_free(&all), MPI_Group_free(&other);
    expect(dst, peer, 0, n);
}

const struct row rma_rows[] = {
    {"put-allocated", put_allocated}, {"put-created", put_created}, {"get-created", get_created},
    {"add-allocated", add_allocated}, {"add-created", add_created}, {"counter-allocated", counter_allocated},
    {"counter-created", counter_created}, {"fenced-put", fenced_put}, {"locked-put", locked_put},
    {"put-dynamic", put_dynamic}, {"get-dynamic", get_dynamic}, {"posted-put", posted_put}, {0},
};

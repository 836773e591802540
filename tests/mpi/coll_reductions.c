/* ranks: 1 2 3 7 19 70 */
/* Every reducing collective sums ints: plain ones with MPI_SUM, and spaced ones with an operation of the user's. */
#include "collective.h"

static MPI_Op spaced_sum;

static void add_spaced(void *in, void *inout, int *count, MPI_Datatype *type) {
    CHECK(*type == int_with_stride(2));
    for (int i = 0; i < *count; i++) ((int *)inout)[2 * i] += ((int *)in)[2 * i];
}

/* The block holds the sum over the first `ranks` peers, from the element `offset` on. */
static void expect_sum(Blocks *b, const Team *team, int ranks, int offset) {
    int first = 0;
    for (int i = 0; i < ranks; i++) first += first_value(team->peers[i], 0) + offset;
    expect(b, 0, first, ranks);
}

enum { REDUCE, ALLREDUCE, SCAN, EXSCAN };

static void reduce(const Team *team, Trial t, int stride, MPI_Op op, int kind) {
    int receives = kind != REDUCE || t.root.is_root, in_place = t.in_place && receives;
    int ranks = kind == SCAN ? team->rank + 1 : kind == EXSCAN ? team->rank : team->size;
    Blocks out = one_block(t.count, stride), in = one_block(t.count, stride);
    void *from = in_place ? MPI_IN_PLACE : out.data, *to = receives ? in.data : NULL;
    EACH_FORM {
        put(in_place ? &in : &out, 0, first_value(world_rank, 0));
        if (receives && ranks) expect_sum(&in, team, ranks, 0);
        if (kind == REDUCE) RUN(Reduce, Ireduce, from, to, EQUAL(in), op, t.root.argument, team->comm);
        if (kind == ALLREDUCE) RUN(Allreduce, Iallreduce, from, to, EQUAL(in), op, team->comm);
        if (kind == SCAN) RUN(Scan, Iscan, from, to, EQUAL(in), op, team->comm);
        if (kind == EXSCAN) RUN(Exscan, Iexscan, from, to, EQUAL(in), op, team->comm);
        VERIFY(in), VERIFY(out);
    }
    free(in.data), free(out.data);
}

static void reduce_scatter(const Team *team, Trial t, int stride, MPI_Op op, int vary) {
    /* Both groups of an intercommunicator have the same total. */
    int share = team->inter ? (t.count + world_size - 1) / world_size * team->size : t.count;
    int counts[MAX_RANKS], offset = 0, total = share * team->local_size;
    MPI_Count counts_c[MAX_RANKS];
    for (int i = 0; i < team->local_size; i++) {
        int paired = vary && (i ^ 1) < team->local_size;
        counts_c[i] = counts[i] = paired ? i % 2 * 2 * share : share;
        if (i < team->rank) offset += counts[i];
    }
    Blocks out = one_block(total, stride), in = one_block(counts[team->rank], stride);
    void *from = t.in_place ? MPI_IN_PLACE : out.data, *to = t.in_place ? out.data : in.data;
    EACH_FORM {
        put(&out, 0, first_value(world_rank, 0));
        expect_sum(&in, team, team->size, offset);
        if (!vary) RUN(Reduce_scatter_block, Ireduce_scatter_block, from, to, share, in.type, op, team->comm);
        else
            RUN_EITHER(Reduce_scatter, Ireduce_scatter, (from, to, counts, in.type, op, team->comm),
                       (from, to, counts_c, in.type, op, team->comm));
        if (t.in_place) memcpy(in.data, out.data, in.counts[0] * stride * sizeof(int));
        else VERIFY(out);
        VERIFY(in);
    }
    free(in.data), free(out.data);
}

static void all(const Team *team, Trial trial) {
    int stride = trial.send_stride * trial.receive_stride;
    MPI_Op op = stride == 1 ? MPI_SUM : spaced_sum;
    for (int kind = REDUCE; kind <= (team->inter ? ALLREDUCE : EXSCAN); kind++) reduce(team, trial, stride, op, kind);
    for (int vary = 0; vary < 2; vary++) reduce_scatter(team, trial, stride, op, vary);
}

int main(void) {
    start();
    MPI_Op_create(add_spaced, 1, &spaced_sum);
    each_trial(all);
    MPI_Op_free(&spaced_sum);
    return finish();
}

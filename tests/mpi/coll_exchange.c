/* ranks: 1 2 3 7 19 70 */
/* Allgather and all-to-all. */
#include "collective.h"

enum { PLAIN, V, W };

static void allgather(const Team *team, Trial t, int vary) {
    Blocks out = one_block(vary ? varied(t.count, world_rank, 1) : t.count, t.send_stride);
    Blocks in = block_each(team, t.count, t.receive_stride, vary, 1);
    void *from = t.in_place ? MPI_IN_PLACE : out.data;
    if (t.in_place) out.type = MPI_DATATYPE_NULL;
    EACH_FORM {
        put(t.in_place ? &in : &out, t.in_place ? team->rank : 0, first_value(world_rank, 0));
        for (int i = 0; i < team->size; i++) expect(&in, i, first_value(team->peers[i], 0), 1);
        if (!vary) RUN(Allgather, Iallgather, from, EQUAL(out), in.data, EQUAL(in), team->comm);
        else
            RUN_EITHER(Allgatherv, Iallgatherv, (from, EQUAL(out), in.data, VARYING(in), team->comm),
                       (from, EQUAL(out), in.data, VARYING_C(in), team->comm));
        VERIFY(in), VERIFY(out);
    }
    free(in.data), free(out.data);
}

static void alltoall(const Team *team, Trial t, int kind) {
    Blocks out = block_each(team, t.count, t.send_stride, kind != PLAIN, world_rank);
    Blocks in = block_each(team, t.count, t.receive_stride, kind != PLAIN, world_rank);
    void *from = t.in_place ? MPI_IN_PLACE : out.data;
    if (t.in_place) out.type = MPI_DATATYPE_NULL;
    /* Every other block is one element of its own datatype. */
    for (int i = 0; kind == W && i < team->size; i += 2) {
        MPI_Type_contiguous(in.counts[i], in.type, &in.types[i]);
        MPI_Type_commit(&in.types[i]);
    }
    Blocks typed = in;
    for (int i = 0; i < team->size; i += 2) typed.counts_c[i] = typed.counts[i] = 1;
    EACH_FORM {
        for (int i = 0; i < team->size; i++) {
            put(t.in_place ? &in : &out, i, first_value(world_rank, team->peers[i]));
            expect(&in, i, first_value(team->peers[i], world_rank), 1);
        }
        if (kind == PLAIN) RUN(Alltoall, Ialltoall, from, EQUAL(out), in.data, EQUAL(in), team->comm);
        if (kind == V)
            RUN_EITHER(Alltoallv, Ialltoallv, (from, VARYING(out), in.data, VARYING(in), team->comm),
                       (from, VARYING_C(out), in.data, VARYING_C(in), team->comm));
        if (kind == W)
            RUN_EITHER(Alltoallw, Ialltoallw, (from, TYPED(out), in.data, TYPED(typed), team->comm),
                       (from, TYPED_C(out), in.data, TYPED_C(typed), team->comm));
        VERIFY(in), VERIFY(out);
    }
    for (int i = 0; kind == W && i < team->size; i += 2) MPI_Type_free(&in.types[i]);
    free(in.data), free(out.data);
}

static void all(const Team *team, Trial trial) {
    for (int vary = 0; vary < 2; vary++) allgather(team, trial, vary);
    for (int kind = PLAIN; kind <= W; kind++) alltoall(team, trial, kind);
}

int main(void) {
    start();
    each_trial(all);
    return finish();
}

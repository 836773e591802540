/* ranks: 1 2 3 7 19 70 */
/* Broadcast, gather and scatter. Arguments that only the root needs are null elsewhere. */
#include "collective.h"

static void broadcast(const Team *team, Trial t) {
    Blocks data = one_block(t.count, t.root.is_root ? t.send_stride : t.receive_stride);
    EACH_FORM {
        if (t.root.is_root) put(&data, 0, first_value(t.root.id, 0));
        else if (t.root.is_leaf) expect(&data, 0, first_value(t.root.id, 0), 1);
        RUN(Bcast, Ibcast, data.data, EQUAL(data), t.root.argument, team->comm);
        VERIFY(data);
    }
    free(data.data);
}

static void gather(const Team *team, Trial t, int vary) {
    int in_place = t.in_place && t.root.is_root, root = t.root.argument;
    Blocks out = one_block(vary ? varied(t.count, world_rank, 0) : t.count, t.send_stride);
    Blocks in = block_each(team, t.count, t.receive_stride, vary, 0);
    void *from = in_place ? MPI_IN_PLACE : t.root.is_leaf ? out.data : NULL, *to = t.root.is_root ? in.data : NULL;
    if (!t.root.is_root) in.type = MPI_DATATYPE_NULL;
    EACH_FORM {
        put(in_place ? &in : &out, in_place ? team->rank : 0, first_value(world_rank, 0));
        for (int i = 0; t.root.is_root && i < team->size; i++) expect(&in, i, first_value(team->peers[i], 0), 1);
        if (!vary) RUN(Gather, Igather, from, EQUAL(out), to, EQUAL(in), root, team->comm);
        else if (!t.root.is_root) RUN(Gatherv, Igatherv, from, EQUAL(out), NULL, NULL, NULL, in.type, root, team->comm);
        else
            RUN_EITHER(Gatherv, Igatherv, (from, EQUAL(out), to, VARYING(in), root, team->comm),
                       (from, EQUAL(out), to, VARYING_C(in), root, team->comm));
        VERIFY(in), VERIFY(out);
    }
    free(in.data), free(out.data);
}

static void scatter(const Team *team, Trial t, int vary) {
    int in_place = t.in_place && t.root.is_root, root = t.root.argument;
    Blocks out = block_each(team, t.count, t.send_stride, vary, 0);
    Blocks in = one_block(vary ? varied(t.count, world_rank, 0) : t.count, t.receive_stride);
    void *from = t.root.is_root ? out.data : NULL, *to = in_place ? MPI_IN_PLACE : t.root.is_leaf ? in.data : NULL;
    if (!t.root.is_root) out.type = MPI_DATATYPE_NULL;
    EACH_FORM {
        for (int i = 0; t.root.is_root && i < team->size; i++) put(&out, i, first_value(0, team->peers[i]));
        if (t.root.is_leaf && !in_place) expect(&in, 0, first_value(0, world_rank), 1);
        if (!vary) RUN(Scatter, Iscatter, from, EQUAL(out), to, EQUAL(in), root, team->comm);
        else if (!t.root.is_root) RUN(Scatterv, Iscatterv, NULL, NULL, NULL, out.type, to, EQUAL(in), root, team->comm);
        else
            RUN_EITHER(Scatterv, Iscatterv, (from, VARYING(out), to, EQUAL(in), root, team->comm),
                       (from, VARYING_C(out), to, EQUAL(in), root, team->comm));
        VERIFY(in), VERIFY(out);
    }
    free(in.data), free(out.data);
}

static void all(const Team *team, Trial trial) {
    broadcast(team, trial);
    for (int vary = 0; vary < 2; vary++) gather(team, trial, vary), scatter(team, trial, vary);
}

int main(void) {
    start();
    each_trial(all);
    return finish();
}

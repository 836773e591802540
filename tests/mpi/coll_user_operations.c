/* ranks: 1 2 3 7 19 */
/* An operation that does not commute is applied in rank order, to whole elements of any size and bounds. */
#include "collective.h"

/* The function x -> scale * x + shift. Composing these is associative, and not commutative. */
typedef struct {
    unsigned scale, shift;
} Map;

static Map compose(Map a, Map b) { return (Map){a.scale * b.scale, a.shift * b.scale + b.shift}; }
static Map map_of(int rank, int i) { return (Map){2 * (rank + i + form) + 3, rank * 31 + i}; }

/* An element is `width` maps, which start `lead` maps away from its address. */
static int width, lead;

static void compose_c(void *in, void *inout, MPI_Count *count, MPI_Datatype *type) {
    int size;
    MPI_Type_size(*type, &size);
    CHECK_EQ(size, width * sizeof(Map));
    Map *left = (Map *)in + lead, *right = (Map *)inout + lead;
    for (MPI_Count i = 0; i < *count * width; i++) right[i] = compose(left[i], right[i]);
}

static void compose_int(void *in, void *inout, int *count, MPI_Datatype *type) {
    compose_c(in, inout, &(MPI_Count){*count}, type);
}

enum { REDUCE, ALLREDUCE, SCAN, EXSCAN, SCATTER_BLOCK, SCATTER, KINDS };

static void reduce(int kind, int count, MPI_Datatype type, MPI_Op op, int in_place) {
    CASE("kind %d, %d elements of %d maps at %d, in place %d", kind, count, width, lead, in_place);
    int maps = count * width, total = kind >= SCATTER_BLOCK ? maps * world_size : maps;
    int root = world_size / 2, offset = kind >= SCATTER_BLOCK ? maps * world_rank : 0, counts[MAX_RANKS];
    int ranks = kind == SCAN                           ? world_rank + 1
                : kind == EXSCAN                       ? world_rank
                : kind == REDUCE && world_rank != root ? 0
                                                       : world_size;
    if (kind == REDUCE && !ranks) in_place = 0;
    MPI_Count counts_c[MAX_RANKS];
    for (int i = 0; i < world_size; i++) counts_c[i] = counts[i] = count;
    Map *out = malloc(total * sizeof(Map)), *in = in_place ? out : malloc(maps * sizeof(Map));
    void *from = in_place ? MPI_IN_PLACE : out - lead, *to = in - lead;
    MPI_Comm comm = MPI_COMM_WORLD;
    for (form = BLOCKING; form <= RESTARTED; form++) {
        for (int i = 0; i < total; i++) out[i] = map_of(world_rank, i);
        if (kind == REDUCE) RUN(Reduce, Ireduce, from, to, count, type, op, root, comm);
        if (kind == ALLREDUCE) RUN(Allreduce, Iallreduce, from, to, count, type, op, comm);
        if (kind == SCAN) RUN(Scan, Iscan, from, to, count, type, op, comm);
        if (kind == EXSCAN) RUN(Exscan, Iexscan, from, to, count, type, op, comm);
        if (kind == SCATTER_BLOCK) RUN(Reduce_scatter_block, Ireduce_scatter_block, from, to, count, type, op, comm);
        if (kind == SCATTER)
            RUN_EITHER(Reduce_scatter, Ireduce_scatter, (from, to, counts, type, op, comm),
                       (from, to, counts_c, type, op, comm));
        for (int i = 0; ranks && i < maps; i++) {
            Map expected = map_of(0, offset + i);
            for (int rank = 1; rank < ranks; rank++) expected = compose(expected, map_of(rank, offset + i));
            CHECK(in[i].scale == expected.scale && in[i].shift == expected.shift);
        }
    }
    free(out);
    if (!in_place) free(in);
}

static MPI_Datatype element_type(void) {
    MPI_Datatype type;
    MPI_Type_create_hindexed_block(1, 2 * width, &(MPI_Aint){lead * (MPI_Aint)sizeof(Map)}, MPI_UNSIGNED, &type);
    MPI_Type_commit(&type);
    return type;
}

/* A pending reduction keeps its operation, datatype and communicator alive. */
static void freed_while_pending(MPI_Op op) {
    width = 1, lead = 0;
    MPI_Datatype type = element_type();
    MPI_Comm comm;
    Map map = map_of(0, 0), expected = map_of(1, 0);
    MPI_Reduce_local_c(&map, &expected, 1, type, op);
    CHECK_EQ(expected.shift, compose(map_of(0, 0), map_of(1, 0)).shift);

    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    map = map_of(world_rank, 0), expected = map_of(0, 0);
    MPI_Iallreduce(MPI_IN_PLACE, &map, 1, type, op, comm, &request);
    MPI_Op_free(&op), MPI_Type_free(&type), MPI_Comm_free(&comm);
    CHECK(op == MPI_OP_NULL);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int rank = 1; rank < world_size; rank++) expected = compose(expected, map_of(rank, 0));
    CHECK_EQ(map.shift, expected.shift);
}

int main(void) {
    start();
    MPI_Op ops[2];
    int commutes;
    MPI_Op_create(compose_int, 0, &ops[0]);
    MPI_Op_create_c(compose_c, 0, &ops[1]);
    MPI_Op_commutative(ops[0], &commutes), CHECK(!commutes);
    MPI_Op_commutative(MPI_MAX, &commutes), CHECK(commutes);
    const struct {
        int count, width, lead;
    } shapes[] = {{1, 1, 0}, {5, 3, -40}, {100, 1, 1000}, {9001, 3, 0}, {2, 40001, 5}};
    for (int s = 0; s < (world_size > 8 ? 3 : LENGTH(shapes)); s++) {
        width = shapes[s].width, lead = shapes[s].lead;
        MPI_Datatype type = element_type();
        for (int kind = 0; kind < KINDS; kind++) reduce(kind, shapes[s].count, type, ops[s % 2], (kind + s) % 2);
        MPI_Type_free(&type);
    }
    freed_while_pending(ops[0]), freed_while_pending(ops[1]);
    return finish();
}

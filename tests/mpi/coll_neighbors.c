/* ranks: 1 2 3 7 */
/* Neighbourhood collectives on each kind of topology, with missing and repeated neighbours, and a rank as its own. */
#include "collective.h"

enum { ALLGATHER, ALLGATHERV, ALLTOALL, ALLTOALLV, ALLTOALLW, KINDS, MAX_DEGREE = 6 };

/* What arrives in slot i left its source in slot i ^ flip. */
typedef struct {
    MPI_Comm comm;
    int flip, indegree, outdegree, sources[MAX_DEGREE];
} Neighbors;

static void exchange(const Neighbors *n, int kind, int count, int stride) {
    int vary = kind != ALLGATHER && kind != ALLTOALL, personal = kind >= ALLTOALL;
    int send_counts[MAX_DEGREE], receive_counts[MAX_DEGREE];
    for (int i = 0; i < MAX_DEGREE; i++) {
        int source = i < n->indegree && n->sources[i] != MPI_PROC_NULL ? n->sources[i] : 0;
        send_counts[i] = vary ? varied(count, world_rank, i) : count;
        receive_counts[i] = vary ? varied(count, source, personal ? i ^ n->flip : 0) : count;
    }
    Blocks out = blocks(personal ? MAX_DEGREE : 1, send_counts, 3 - stride, vary && personal);
    Blocks in = blocks(MAX_DEGREE, receive_counts, stride, vary);
    EACH_FORM {
        for (int i = 0; i < (personal ? n->outdegree : 1); i++) put(&out, i, first_value(world_rank, i));
        for (int i = 0; i < n->indegree; i++)
            if (n->sources[i] != MPI_PROC_NULL)
                expect(&in, i, first_value(n->sources[i], personal ? i ^ n->flip : 0), 1);
        if (kind == ALLGATHER)
            RUN(Neighbor_allgather, Ineighbor_allgather, out.data, EQUAL(out), in.data, EQUAL(in), n->comm);
        if (kind == ALLTOALL)
            RUN(Neighbor_alltoall, Ineighbor_alltoall, out.data, EQUAL(out), in.data, EQUAL(in), n->comm);
        if (kind == ALLGATHERV)
            RUN_EITHER(Neighbor_allgatherv, Ineighbor_allgatherv, (out.data, EQUAL(out), in.data, VARYING(in), n->comm),
                       (out.data, EQUAL(out), in.data, VARYING_C(in), n->comm));
        if (kind == ALLTOALLV)
            RUN_EITHER(Neighbor_alltoallv, Ineighbor_alltoallv, (out.data, VARYING(out), in.data, VARYING(in), n->comm),
                       (out.data, VARYING_C(out), in.data, VARYING_C(in), n->comm));
        if (kind == ALLTOALLW)
            RUN_EITHER(Neighbor_alltoallw, Ineighbor_alltoallw,
                       (out.data, out.counts, out.byte_displs_c, out.types, in.data, in.counts, in.byte_displs_c,
                        in.types, n->comm),
                       (out.data, TYPED_C(out), in.data, TYPED_C(in), n->comm));
        VERIFY(in), VERIFY(out);
    }
    free(in.data), free(out.data);
}

static void test(const char *name, Neighbors n) {
    const int counts[] = {0, 1, 100, 20000};
    for (int kind = 0; kind < KINDS; kind++)
        for (int size = 0; size < LENGTH(counts); size++) {
            CASE("%s, kind %d, count %d", name, kind, counts[size]);
            exchange(&n, kind, counts[size], 1 + (kind + size) % 2);
        }
    MPI_Comm_free(&n.comm);
}

static int ahead(int steps) { return (world_rank + 3 * world_size + steps) % world_size; }

/* In a periodic dimension of length 1 or 2, both neighbours are one process. */
static Neighbors grid(int periodic) {
    Neighbors n = {.flip = 1, .indegree = 6, .outdegree = 6};
    int dims[] = {1, world_size, 1}, periods[] = {1, periodic, 0};
    MPI_Cart_create(MPI_COMM_WORLD, 3, dims, periods, 0, &n.comm);
    for (int d = 0; d < 3; d++) MPI_Cart_shift(n.comm, d, 1, &n.sources[2 * d], &n.sources[2 * d + 1]);
    return n;
}

static Neighbors ring(void) {
    Neighbors n = {.flip = 1, .indegree = 2, .outdegree = 2, .sources = {ahead(-1), ahead(1)}};
    int index[MAX_RANKS], edges[2 * MAX_RANKS];
    for (int i = 0; i < world_size; i++)
        index[i] = 2 * i + 2, edges[2 * i] = (i + world_size - 1) % world_size, edges[2 * i + 1] = (i + 1) % world_size;
    MPI_Graph_create(MPI_COMM_WORLD, world_size, index, edges, 0, &n.comm);
    return n;
}

static Neighbors directed(int indegree, const int sources[], int outdegree, const int destinations[]) {
    Neighbors n = {.indegree = indegree, .outdegree = outdegree};
    const int weights[MAX_DEGREE] = {0};
    memcpy(n.sources, sources, indegree * sizeof(int));
    MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, indegree, sources, weights, outdegree, destinations, weights,
                                   MPI_INFO_NULL, 0, &n.comm);
    return n;
}

int main(void) {
    start();
    int sources[] = {ahead(-1), ahead(-3), ahead(-1), world_rank},
        destinations[] = {ahead(1), ahead(3), ahead(1), world_rank};
    test("open grid", grid(0));
    test("periodic grid", grid(1));
    if (world_size > 2) test("ring", ring());
    test("repeated edges", directed(4, sources, 4, destinations));
    test("chain", directed(world_rank > 0, sources, world_rank < world_size - 1, destinations));
    return finish();
}

/* Collectives on a GPU's memory give the bits that they give on the host's. */
#include "gpu.h"

#define WORLD MPI_COMM_WORLD
/* In doubles. The second is long enough to stay on the GPUs. */
enum { FEW = 30, MANY = 132000 };

static struct twins numbers(enum kind kind, int count) {
    struct twins it = twins(kind, count * sizeof(double));
    for (int i = 0; i < count; i++) ((double *)it.twin)[i] = (i % 1013 - 500) / (3.0 + world_rank);
    upload(it);
    return it;
}

static void subtract(void *left, void *right, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++) ((double *)right)[i] = ((double *)left)[i] - ((double *)right)[i];
}

static void reductions(enum kind from, enum kind to, int count, MPI_Op op) {
    CASE("%d from kind %d to kind %d", count, from, to);
    struct twins a = numbers(from, count), b = numbers(to, count);
    int root = world_size - 1, counts[world_size];
    for (int i = 0; i < world_size; i++) counts[i] = i == root ? count - 7 * (root / 2) : i % 2 * 7;
    MPI_Request request;
#define CHECK_CALL(...) TWICE(a, b, __VA_ARGS__) CHECK_ALIKE(b)
    CHECK_CALL(MPI_Allreduce(at, bt, count, MPI_DOUBLE, op, WORLD));
    CHECK_CALL(MPI_Iallreduce(MPI_IN_PLACE, bt, count, MPI_DOUBLE, op, WORLD, &request), MPI_Wait(&request, MPI_STATUS_IGNORE));
    CHECK_CALL(MPI_Reduce(at, bt, count, MPI_DOUBLE, op, root, WORLD));
    CHECK_CALL(MPI_Reduce(world_rank ? at : MPI_IN_PLACE, bt, count, MPI_DOUBLE, op, 0, WORLD));
    CHECK_CALL(MPI_Reduce_scatter_block(at, bt, count / world_size, MPI_DOUBLE, op, WORLD));
    CHECK_CALL(MPI_Reduce_scatter(MPI_IN_PLACE, bt, counts, MPI_DOUBLE, op, WORLD));
    CHECK_CALL(MPI_Scan(at, bt, count, MPI_DOUBLE, op, WORLD));
    CHECK_CALL(MPI_Exscan(MPI_IN_PLACE, bt, FEW, MPI_DOUBLE, op, WORLD));
    CHECK_CALL(MPI_Reduce_local(at, bt, count, MPI_DOUBLE, op));
    CHECK_AND_FREE(a), CHECK_AND_FREE(b);
}

static void movements(enum kind from, enum kind to, enum shape shape, int size) {
    CASE("%d bytes from kind %d to kind %d in shape %d", size, from, to, shape);
    struct twins a = twins(from, world_size * size), b = twins(to, world_size * room(size));
    MPI_Datatype part = shaped(shape, size), type;
    MPI_Type_create_resized(part, 0, room(size), &type);
    MPI_Type_commit(&type);
    CHECK_CALL(MPI_Bcast(bt, world_size, type, world_size / 2, WORLD));
    CHECK_CALL(MPI_Allgather(at, size, MPI_BYTE, bt, 1, type, WORLD));
    CHECK_CALL(MPI_Alltoall(at, size, MPI_BYTE, bt, 1, type, WORLD));
    CHECK_CALL(MPI_Alltoall(MPI_IN_PLACE, 0, type, bt, 1, type, WORLD));
    CHECK_CALL(MPI_Gather(at, size, MPI_BYTE, bt, 1, type, 0, WORLD));
    CHECK_CALL(MPI_Scatter(bt, 1, type, at, size, MPI_BYTE, 0, WORLD));
    MPI_Type_free(&part), MPI_Type_free(&type);
    CHECK_AND_FREE(a), CHECK_AND_FREE(b);
}

/* Varied blocks, neighbours, two groups and persistent requests. */
static void other_forms(int count) {
    CASE("%d in other forms", count);
    struct twins a = numbers(PLAIN, (world_size + 1) * count), b = numbers(POOLED, (world_size + 1) * count);
    int counts[world_size], starts[world_size], is_last = world_rank == world_size - 1;
    for (int i = 0; i < world_size; i++) counts[i] = count - i, starts[i] = (world_size - 1 - i) * count;
    CHECK_CALL(MPI_Allgatherv(at, counts[world_rank], MPI_DOUBLE, bt, counts, starts, MPI_DOUBLE, WORLD));
    CHECK_CALL(MPI_Scatterv(at, counts, starts, MPI_DOUBLE, bt, counts[world_rank], MPI_DOUBLE, 0, WORLD));

    MPI_Request request;
    CHECK_CALL(MPI_Allreduce_init(at, bt, count, MPI_DOUBLE, MPI_SUM, WORLD, MPI_INFO_NULL, &request), MPI_Start(&request),
               MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_Request_free(&request));

    MPI_Comm ring, side, both;
    MPI_Cart_create(WORLD, 1, &world_size, &(int){1}, 0, &ring);
    CHECK_CALL(MPI_Neighbor_allgather(at, count, MPI_DOUBLE, bt, count, MPI_DOUBLE, ring));
    CHECK_CALL(MPI_Neighbor_alltoall(at, count, MPI_DOUBLE, bt, count, MPI_DOUBLE, ring));
    MPI_Comm_free(&ring);

    if (world_size > 1) {
        MPI_Comm_split(WORLD, is_last, 0, &side);
        MPI_Intercomm_create(side, 0, WORLD, is_last ? 0 : world_size - 1, 0, &both);
        CHECK_CALL(MPI_Allreduce(at, bt, count, MPI_DOUBLE, MPI_SUM, both));
        CHECK_CALL(MPI_Allgather(at, count, MPI_DOUBLE, bt, count, MPI_DOUBLE, both));
        CHECK_CALL(MPI_Bcast(bt, count, MPI_DOUBLE, is_last ? MPI_ROOT : 0, both));
        MPI_Comm_free(&side), MPI_Comm_free(&both);
    }
    CHECK_AND_FREE(a), CHECK_AND_FREE(b);
}

/* Random bits, with zeros for the logical operations. NaNs are kept only for comparisons, since sums differ in their bits. */
static void every_kernel(void) {
    MPI_Datatype types[] = {MPI_FLOAT,    MPI_DOUBLE,   MPIX_C_FLOAT16, MPI_C_FLOAT_COMPLEX, MPI_INT8_T, MPI_INT16_T, MPI_INT32_T, MPI_INT64_T,
                            MPI_UINT8_T,  MPI_UINT16_T, MPI_UINT32_T,   MPI_UINT64_T,        MPI_BYTE,   MPI_C_BOOL,  MPI_2INT,    MPIX_BFLOAT16};
    MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MAX, MPI_MIN, MPI_LAND, MPI_LOR, MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR, MPI_MAXLOC};
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    for (int t = 0; t < LENGTH(types); t++) {
        for (int o = 0; o < LENGTH(ops); o++) {
            CASE("type %d and operation %d", t, o);
            struct twins a = twins(PLAIN, 4096), b = twins(PLAIN, 4096);
            memset(a.twin, 0, 512), memset(b.twin + 256, 0, 512), memset(a.twin + 1024, 0xff, 64);
            for (int i = 1; t < 4 && o < 2 && i < 4096; i += 2) a.twin[i] &= ~0x40, b.twin[i] &= ~0x40;
            upload(a), upload(b);
            int size, codes[2];
            MPI_Type_size(types[t], &size);
            TWICE(a, b, MPI_Error_class(MPI_Reduce_local(at, bt, 4000 / size, types[t], ops[o]), &codes[turn]));
            CHECK_EQ(codes[0], codes[1]);
            CHECK_AND_FREE(a), CHECK_AND_FREE(b);
        }
    }
    CASE("operands that are not aligned");
    struct twins a = twins(PLAIN, 100), b = twins(PLAIN, 100);
    CHECK_CALL(MPI_Reduce_local(at + 1, bt + 2, 20, MPI_INT, MPI_SUM));
    free_twins(a), free_twins(b);
}

int main(void) {
    start();
    start_device();
    MPI_Op difference;
    MPI_Op_create(subtract, 0, &difference);
    enum kind odd_one_out = world_rank == 1 ? HOST : PLAIN;
    reductions(PLAIN, PLAIN, FEW, MPI_SUM), reductions(HOST, PLAIN, FEW, MPI_MAX), reductions(MANAGED, HOST, FEW, MPI_PROD);
    reductions(PLAIN, POOLED, FEW, difference);
    reductions(POOLED, PLAIN, MANY, MPI_SUM), reductions(PLAIN, odd_one_out, MANY, MPI_SUM);
    for (enum shape shape = 0; shape < SHAPES; shape++) movements(shape % 2 ? HOST : PLAIN, PLAIN, shape, 48 * 5);
    movements(MAPPED, odd_one_out, VECTOR, 48 * 500);
    movements(PLAIN, PLAIN, DENSE, 48 * 8000), movements(PLAIN, odd_one_out, DENSE, 48 * 8000);
    other_forms(FEW), other_forms(3000);
    if (world_rank == 0) every_kernel();
    MPI_Op_free(&difference);
    return finish();
}

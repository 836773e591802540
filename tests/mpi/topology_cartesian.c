/* ranks: 1 7 12 */
/* Grids place, shift and slice ranks in row-major order. */
#include "check.h"

/* The rank at row and column in a grid whose rows wrap around and whose columns do not. */
static int at(const int *dims, int row, int column) {
    if (column < 0 || column >= dims[1]) return MPI_PROC_NULL;
    return (row % dims[0] + dims[0]) % dims[0] * dims[1] + column;
}

static void slice(MPI_Comm grid, const int *dims, const int *coords) {
    for (int kept = 0; kept < 4; kept++) {
        int rows = kept & 1, columns = kept >> 1, size, rank, ndims;
        int height = rows ? dims[0] : 1, width = columns ? dims[1] : 1;
        MPI_Comm part;
        MPI_Cart_sub(grid, (int[]){rows, columns}, &part);
        MPI_Comm_size(part, &size);
        MPI_Comm_rank(part, &rank);
        MPI_Cartdim_get(part, &ndims);
        CHECK_EQ(ndims, rows + columns);
        CHECK_EQ(size, height * width);
        CHECK_EQ(rank, rows * coords[0] * width + columns * coords[1]);
        MPI_Comm_free(&part);
    }
}

static void explore(MPI_Comm grid, const int *dims) {
    int kind, got[2], periods[2], coords[2], rank, from, to;
    MPI_Topo_test(grid, &kind);
    CHECK_EQ(kind, MPI_CART);
    MPI_Cart_get(grid, 2, got, periods, coords);
    CHECK(got[0] == dims[0] && got[1] == dims[1] && periods[0] == 1 && periods[1] == 0);
    int row = coords[0], column = coords[1];
    CHECK_EQ(at(dims, row, column), world_rank);
    MPI_Cart_coords(grid, dims[0] * dims[1] - 1, 2, got);
    CHECK(got[0] == dims[0] - 1 && got[1] == dims[1] - 1);
    for (int step = -9; step <= 9; step++) {
        MPI_Cart_shift(grid, 0, step, &from, &to);
        CHECK(from == at(dims, row - step, column) && to == at(dims, row + step, column));
        MPI_Cart_rank(grid, (int[]){row + step, column}, &rank);
        CHECK_EQ(rank, to);
        MPI_Cart_shift(grid, 1, step, &from, &to);
        CHECK(from == at(dims, row, column - step) && to == at(dims, row, column + step));
    }
    slice(grid, dims, coords);
    CHECK_ERROR(MPI_Cart_rank(grid, (int[]){0, -1}, &rank), MPI_ERR_ARG, "coords[1] is -1");
    CHECK_ERROR(MPI_Cart_shift(grid, 2, 1, &from, &to), MPI_ERR_ARG, "direction is 2");
    CHECK_ERROR(MPI_Cart_coords(grid, 0, 1, got), MPI_ERR_ARG, "maxdims is 1");
    CHECK_CLASS(MPI_Cart_coords(grid, world_size, 2, got), MPI_ERR_RANK);
    CHECK_ERROR(MPI_Graphdims_get(grid, &from, &to), MPI_ERR_TOPOLOGY, "has a Cartesian topology");
}

int main(void) {
    start();
    return_errors();
    int periods[] = {7, 0}, rank, kind;
    MPI_Comm grid, copy;
    for (int size = 1; size <= world_size; size++) {
        CASE("a grid of %d", size);
        int dims[2] = {0};
        MPI_Dims_create(size, 2, dims);
        MPI_Cart_map(MPI_COMM_WORLD, 2, dims, periods, &rank);
        CHECK_EQ(rank, world_rank < size ? world_rank : MPI_UNDEFINED);
        CHECK_OK(MPI_Cart_create(MPI_COMM_WORLD, 2, dims, periods, 0, &grid));
        CHECK_EQ(grid == MPI_COMM_NULL, world_rank >= size);
        if (grid == MPI_COMM_NULL) continue;
        MPI_Comm_dup(grid, &copy);
        MPI_Comm_free(&grid);
        explore(copy, dims);
        MPI_Comm_free(&copy);
    }

    CASE("dimensions");
    int dims[] = {0, 5, 0};
    MPI_Dims_create(360, 3, dims);
    CHECK(dims[0] == 9 && dims[1] == 5 && dims[2] == 8);
    CHECK_CLASS(MPI_Dims_create(7, 2, (int[]){2, 0}), MPI_ERR_DIMS);
    CHECK_CLASS(MPI_Dims_create(8, 2, (int[]){2, 2}), MPI_ERR_DIMS);
    CHECK_CLASS(MPI_Cart_create(MPI_COMM_WORLD, 2, (int[]){1 << 16, 1 << 16}, periods, 0, &grid), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Cart_create(MPI_COMM_WORLD, 2, (int[]){-1, -1}, periods, 0, &grid), MPI_ERR_DIMS);
    MPI_Topo_test(MPI_COMM_WORLD, &kind);
    CHECK_EQ(kind, MPI_UNDEFINED);
    CHECK_ERROR(MPI_Cartdim_get(MPI_COMM_WORLD, &rank), MPI_ERR_TOPOLOGY, "no topology");
    return finish();
}

/* Windows, packing and files. The argument is a file to use. */
#include "gpu.h"

enum { SIZE = 48 * 1500 };

static void accesses(char *origin, char *window, int is_dynamic, MPI_Datatype layout) {
    MPI_Win win;
    MPI_Aint start = 0, own;
    int target = (world_rank + 1) % world_size;
    if (is_dynamic) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
        MPI_Win_attach(win, window, room(SIZE));
        MPI_Get_address(window, &own);
        MPI_Sendrecv(&own, 1, MPI_AINT, (world_rank + world_size - 1) % world_size, 0, &start, 1, MPI_AINT, target, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else {
        MPI_Win_create(window, room(SIZE), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    }
    MPI_Win_fence(0, win);
    MPI_Put(origin, SIZE, MPI_BYTE, target, start, 1, layout, win);
    MPI_Win_fence(0, win);
    MPI_Get(origin, 1, layout, target, start + 8, SIZE, MPI_BYTE, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);

    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win);
    MPI_Accumulate(origin, SIZE, MPI_BYTE, target, start, 1, layout, MPI_BXOR, win);
    MPI_Get_accumulate(origin, 5000, MPI_INT, origin + 2 * SIZE, 5000, MPI_INT, target, start, 5000, MPI_INT, MPI_SUM, win);
    MPI_Fetch_and_op(origin, origin + 3 * SIZE, MPI_INT, target, start, MPI_NO_OP, win);
    MPI_Win_flush(target, win);
    for (int i = 1; i <= 2; i++)
        MPI_Compare_and_swap(origin + 4 * i, origin + 3 * SIZE, origin + 3 * SIZE + 4 * i, MPI_INT, target, start, win);
    MPI_Win_unlock(target, win);
    MPI_Win_free(&win);
}

static void windows(enum kind origin, enum kind window, int is_dynamic, enum shape shape) {
    CASE("from kind %d to a window of kind %d in shape %d", origin, window, shape);
    struct twins a = twins(origin, room(SIZE)), b = twins(window, room(SIZE));
    MPI_Datatype layout = shaped(shape, SIZE);
    TWICE(a, b, accesses(at, bt, is_dynamic, layout));
    MPI_Type_free(&layout);
    CHECK_AND_FREE(a), CHECK_AND_FREE(b);
}

/* The origin copies to and from such a window itself, if it is on its host. */
static void allocated_window(void) {
    CASE("an allocated window");
    struct twins a = twins(PLAIN, SIZE), b = twins(POOLED, SIZE);
    int target = (world_rank + 1) % world_size;
    char *window;
    MPI_Win win;
    MPI_Request request;
    MPI_Win_allocate(SIZE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window, &win);
    MPI_Win_lock_all(0, win);
    TWICE(a, b, MPI_Put(at, SIZE, MPI_BYTE, target, 0, SIZE, MPI_BYTE, win), MPI_Win_flush(target, win),
          MPI_Accumulate(at, SIZE / 4, MPI_INT, target, 0, SIZE / 4, MPI_INT, MPI_SUM, win), MPI_Win_flush(target, win),
          MPI_Rget(bt, SIZE, MPI_BYTE, target, 0, SIZE, MPI_BYTE, win, &request), MPI_Wait(&request, MPI_STATUS_IGNORE),
          MPI_Win_flush(target, win));
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    CHECK_AND_FREE(a), CHECK_AND_FREE(b);
}

static void packing(enum kind data, enum kind packed, enum shape shape) {
    CASE("from kind %d to kind %d in shape %d", data, packed, shape);
    struct twins a = twins(data, room(SIZE)), b = twins(packed, 2 * SIZE);
    MPI_Datatype layout = shaped(shape, SIZE), longs;
    MPI_Type_vector(50, 2, 3, MPI_INT64_T, &longs);
    MPI_Type_commit(&longs);
    TWICE(a, b, MPI_Pack(at, 1, layout, bt, 2 * SIZE, &(int){4}, MPI_COMM_WORLD),
          MPI_Unpack(bt, 2 * SIZE, &(int){16}, at, 1, layout, MPI_COMM_WORLD),
          MPI_Pack_external("external32", at, 2, longs, bt, SIZE, &(MPI_Aint){3}),
          MPI_Unpack_external("external32", bt, SIZE, &(MPI_Aint){0}, at, 2, longs));
    MPI_Type_free(&layout), MPI_Type_free(&longs);
    CHECK_AND_FREE(a), CHECK_AND_FREE(b);
}

static void files(const char *path, enum kind kind, enum shape shape, const char *representation) {
    CASE("kind %d in shape %d, %s", kind, shape, representation);
    struct twins a = twins(kind, room(SIZE)), b = twins(kind, room(SIZE));
    MPI_Datatype layout = shaped(shape, SIZE), stripe;
    MPI_File file;
    MPI_Request request;
    MPI_Type_vector(SIZE / 480, 480, 480 * world_size, MPI_BYTE, &stripe);
    MPI_Type_commit(&stripe);
    MPI_File_open(MPI_COMM_WORLD, path, MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    MPI_File_set_view(file, 480 * world_rank, MPI_BYTE, stripe, representation, MPI_INFO_NULL);
    TWICE(a, b, MPI_File_write_at_all(file, 0, at, 1, layout, MPI_STATUS_IGNORE),
          MPI_File_read_at(file, 0, bt, SIZE / 8, MPI_INT64_T, MPI_STATUS_IGNORE),
          MPI_File_iwrite_at(file, 0, bt + 64, SIZE, MPI_BYTE, &request), MPI_Wait(&request, MPI_STATUS_IGNORE),
          MPI_Barrier(MPI_COMM_WORLD), MPI_File_read_at_all(file, 0, at, 1, layout, MPI_STATUS_IGNORE));
    MPI_File_close(&file);
    MPI_Type_free(&layout), MPI_Type_free(&stripe);
    CHECK_AND_FREE(a), CHECK_AND_FREE(b);
}

int main(int argc, char **argv) {
    CHECK_EQ(argc, 2);
    start();
    start_device();
    windows(PLAIN, PLAIN, 0, DENSE), windows(POOLED, world_rank ? PLAIN : MAPPED, 0, BRICK);
    windows(HOST, PLAIN, 0, VECTOR), windows(PLAIN, HOST, 0, DENSE);
    windows(MANAGED, POOLED, 1, BACKWARDS), windows(HOST, world_rank ? PLAIN : HOST, 1, DENSE);
    allocated_window();
    for (enum shape shape = 0; shape < SHAPES; shape++) packing(PLAIN, PLAIN, shape);
    packing(HOST, PLAIN, VECTOR), packing(MAPPED, HOST, RAGGED);
    files(argv[1], PLAIN, DENSE, "native"), files(argv[1], POOLED, VECTOR, "native");
    files(argv[1], PLAIN, VECTOR, "external32");
    return finish();
}

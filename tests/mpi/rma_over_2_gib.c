/* ranks: 2 */
/* One put and one get of more than 2 GiB reach their last byte, in a mapped window, by the kernel and by messages. */
#include "check.h"
#include <sys/mman.h>

enum { CHUNK = 1 << 20, CHUNKS = 2049, STEP = 64 };
static const MPI_Count TOTAL = (MPI_Count)CHUNK * CHUNKS;

static void mark(unsigned char *data, int seed) {
    for (size_t c = 0; c < CHUNKS; c += STEP) data[c * CHUNK] = data[c * CHUNK + CHUNK - 1] = seed + c / STEP;
}

static void check_marks(const unsigned char *data, int seed) {
    for (size_t c = 0; c < CHUNKS; c += STEP)
        CHECK(data[c * CHUNK] == seed + c / STEP && data[c * CHUNK + CHUNK - 1] == seed + c / STEP);
}

/* Rank 0 is the origin, and `data` is rank 1's part of the window. */
static void there_and_back(unsigned char *data, MPI_Aint start, MPI_Win win, int seed) {
    CASE("seed %d", seed);
    if (world_rank == 0) mark(data, seed);
    MPI_Win_fence(0, win);
    if (world_rank == 0) MPI_Put_c(data, TOTAL, MPI_BYTE, 1, start, TOTAL, MPI_BYTE, win);
    MPI_Win_fence(0, win);
    check_marks(data, seed);
    if (world_rank == 1) mark(data, seed + 1);
    MPI_Win_fence(0, win);
    if (world_rank == 0) MPI_Get_c(data, TOTAL, MPI_BYTE, 1, start, TOTAL, MPI_BYTE, win);
    MPI_Win_fence(0, win);
    check_marks(data, seed + 1);
    MPI_Win_free(&win);
}

int main(void) {
    start();
    unsigned char *data = mmap(NULL, TOTAL, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *mapped;
    CHECK(data != MAP_FAILED);
    madvise(data, TOTAL, MADV_HUGEPAGE);
    MPI_Win win;
    MPI_Win_create(data, TOTAL, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    there_and_back(data, 0, win, 10);

    MPI_Aint address;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_attach(win, data, TOTAL);
    MPI_Get_address(data, &address);
    MPI_Bcast(&address, 1, MPI_AINT, 1, MPI_COMM_WORLD);
    there_and_back(data, address, win, 20);

    if (world_rank == 1) munmap(data, TOTAL);
    MPI_Win_allocate(world_rank * TOTAL, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &mapped, &win);
    there_and_back(world_rank ? mapped : data, 0, win, 30);
    return finish();
}

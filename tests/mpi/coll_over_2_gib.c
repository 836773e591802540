/* ranks: 2 */
/* One element of more than 2 GiB arrives through to its last byte, by broadcast and as a message. */
#include "check.h"
#include <sys/mman.h>

enum { CHUNK = 1 << 20, CHUNKS = 2049, STEP = 64 };

int main(void) {
    start();
    const MPI_Count total = (MPI_Count)CHUNK * CHUNKS;
    MPI_Datatype whole;
    MPI_Status status;
    MPI_Count received;
    MPI_Type_contiguous_c(total, MPI_BYTE, &whole);
    MPI_Type_commit(&whole);
    unsigned char *data = mmap(NULL, total, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(data != MAP_FAILED);
    madvise(data, total, MADV_HUGEPAGE);

    for (int round = 1; round <= 2; round++) {
        for (size_t c = 0; world_rank == 0 && c < CHUNKS; c += STEP)
            data[c * CHUNK] = data[c * CHUNK + CHUNK - 1] = round + c / STEP;
        if (round == 1) MPI_Bcast(data, 1, whole, 0, MPI_COMM_WORLD);
        else if (world_rank == 0) MPI_Send_c(data, total, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        else {
            MPI_Recv(data, 1, whole, 0, 0, MPI_COMM_WORLD, &status);
            MPI_Get_count_c(&status, MPI_BYTE, &received);
            CHECK_EQ(received, total);
        }
        for (size_t c = 0; c < CHUNKS; c += STEP)
            CHECK(data[c * CHUNK] == round + c / STEP && data[c * CHUNK + CHUNK - 1] == round + c / STEP);
    }
    MPI_Type_free(&whole);
    return finish();
}

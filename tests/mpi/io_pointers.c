/* ranks: 1 3 4 */
/* The individual and the shared file pointer, and atomic mode. */
#include "files.h"

enum { RECORDS = 200, RUNS = 500 };

static MPI_Offset position_of(int (*get)(MPI_File, MPI_Offset *), MPI_File file) {
    MPI_Offset offset;
    get(file, &offset);
    return offset;
}

static void individual(void) {
    MPI_File file = open_scratch();
    int data[10] = {0};
    MPI_Offset byte;
    interleave(file, 2, MPI_INT, "native");
    MPI_File_write_all(file, data, 10, MPI_INT, MPI_STATUS_IGNORE);
    CHECK_EQ(position_of(MPI_File_get_position, file), 10);
    MPI_File_seek(file, -7, MPI_SEEK_CUR);
    CHECK_EQ(position_of(MPI_File_get_position, file), 3);
    MPI_File_get_byte_offset(file, 3, &byte);
    CHECK_EQ(byte, (2 * world_size + 2 * world_rank + 1) * sizeof(int));
    MPI_File_sync(file);
    MPI_File_seek(file, -1, MPI_SEEK_END);
    CHECK_EQ(position_of(MPI_File_get_position, file), 9);
    interleave(file, 1, MPI_INT, "native");
    CHECK_EQ(position_of(MPI_File_get_position, file), 0);
    MPI_File_close(&file);
}

static void shared(void) {
    MPI_File file = open_scratch();
    MPI_Request requests[RECORDS];
    int records[RECORDS], total = RECORDS * world_size, record, *seen = calloc(total, sizeof(int));
    MPI_File_set_view(file, 4, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    for (int i = 0; i < RECORDS; i++) {
        records[i] = world_rank * RECORDS + i;
        MPI_File_iwrite_shared(file, records + i, 1, MPI_INT, requests + i);
    }
    MPI_Waitall(RECORDS, requests, MPI_STATUSES_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK_EQ(position_of(MPI_File_get_position_shared, file), total);
    MPI_File_seek_shared(file, -total, MPI_SEEK_END);
    for (int i = 0; i < RECORDS; i++) {
        MPI_File_read_shared(file, &record, 1, MPI_INT, MPI_STATUS_IGNORE);
        seen[record]++;
    }
    MPI_Allreduce(MPI_IN_PLACE, seen, total, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < total; i++) CHECK_EQ(seen[i], 1);
    MPI_File_close(&file);
    free(seen);
}

/* Rank r adds r letters, to a file that is sequential and then appended to. */
static void ordered(void) {
    char own[8], back[8], expected[64], *end = expected;
    memset(own, 'a' + world_rank, sizeof own);
    MPI_File file = open_file(MPI_MODE_CREATE | MPI_MODE_WRONLY | MPI_MODE_SEQUENTIAL);
    MPI_File_write_ordered(file, own, world_rank, MPI_CHAR, MPI_STATUS_IGNORE);
    MPI_File_set_view(file, MPI_DISPLACEMENT_CURRENT, MPI_CHAR, MPI_CHAR, "native", MPI_INFO_NULL);
    MPI_File_write_ordered_begin(file, own, world_rank, MPI_CHAR);
    MPI_File_write_ordered_end(file, own, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
    file = open_file(MPI_MODE_RDWR | MPI_MODE_APPEND | MPI_MODE_DELETE_ON_CLOSE);
    CHECK_EQ(position_of(MPI_File_get_position, file), world_size * (world_size - 1));
    MPI_File_write_ordered(file, own, world_rank, MPI_CHAR, MPI_STATUS_IGNORE);
    for (int i = 0; i < 3 * world_size; i++) end = (char *)memset(end, 'a' + i % world_size, i % world_size) + i % world_size;
    check_file(expected, end - expected);
    MPI_File_seek_shared(file, 0, MPI_SEEK_SET);
    MPI_File_read_ordered(file, back, world_rank, MPI_CHAR, MPI_STATUS_IGNORE);
    CHECK(!memcmp(own, back, world_rank));
    MPI_File_close(&file);
}

/* All ranks write the same scattered bytes at once, and a read never sees a mixture. */
static void atomic(void) {
    MPI_File file = open_scratch();
    MPI_Datatype spaced;
    MPI_Request request;
    int data[RUNS], flag;
    MPI_Type_create_resized(MPI_INT, 0, 3 * sizeof(int), &spaced);
    MPI_Type_commit(&spaced);
    MPI_File_set_view(file, 0, MPI_INT, spaced, "native", MPI_INFO_NULL);
    MPI_File_set_atomicity(file, 1);
    MPI_File_get_atomicity(file, &flag);
    CHECK(flag);
    for (int round = 0; round < 30; round++) {
        for (int i = 0; i < RUNS; i++) data[i] = round * world_size + world_rank;
        if (round % 3 == 0) MPI_File_write_at_all(file, 0, data, RUNS, MPI_INT, MPI_STATUS_IGNORE);
        if (round % 3 == 1) MPI_File_write_at(file, 0, data, RUNS, MPI_INT, MPI_STATUS_IGNORE);
        if (round % 3 == 2) MPI_File_iwrite_at(file, 0, data, RUNS, MPI_INT, &request);
        int back[RUNS];
        MPI_File_read_at(file, 0, back, RUNS, MPI_INT, MPI_STATUS_IGNORE);
        for (int i = 0; i < RUNS; i++) CHECK_EQ(back[i], back[0]);
        if (round % 3 == 2) MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_File_close(&file);
    MPI_Type_free(&spaced);
}

/* Ranks queue for two locks at once, in different orders. */
static void two_atomic_files(void) {
    MPI_File files[] = {open_scratch(), MPI_FILE_NULL};
    MPI_Request requests[2];
    MPI_Status statuses[2];
    files[1] = open_file(MPI_MODE_RDWR);
    for (int i = 0; i < 2; i++) MPI_File_set_atomicity(files[i], 1);
    for (int round = 0; round < RUNS; round++) {
        for (int i = 0; i < 2; i++) MPI_File_iwrite_at(files[(i + world_rank) % 2], 0, "x", 1, MPI_CHAR, requests + i);
        MPI_Waitall(2, requests, statuses);
        for (int i = 0; i < 2; i++) CHECK_EQ(count_of(statuses + i, MPI_CHAR), 1);
    }
    for (int i = 0; i < 2; i++) MPI_File_close(files + i);
}

int main(void) {
    start_with_file(MPI_THREAD_SINGLE);
    individual();
    shared();
    ordered();
    atomic();
    two_atomic_files();
    return finish_with_file();
}

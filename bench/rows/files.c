/* Files, in the current directory. */
#include "rows.h"

static MPI_File open_scratch(void) {
    MPI_File f;
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    if (MPI_File_open(WORLD, "rows.dat", mode, MPI_INFO_NULL, &f)) MPI_Abort(WORLD, 1);
    return f;
}
/* Ranks take turns with blocks of `block` doubles. */
static void interleaved(long reps, long n, long block, int reading) {
    MPI_File f = open_scratch();
    MPI_Datatype run, tile;
    MPI_Type_contiguous(block, MPI_DOUBLE, &run);
    MPI_Type_create_resized(run, 0, 8 * block * size, &tile);
    MPI_Type_commit(&tile);
    MPI_File_set_view(f, 8 * block * rank, MPI_DOUBLE, tile, "native", MPI_INFO_NULL);
    fill(n);
    MPI_File_write_at_all(f, 0, src, n, MPI_DOUBLE, MPI_STATUS_IGNORE);
    start();
    LOOP
        if (reading) MPI_File_read_at_all(f, 0, dst, n, MPI_DOUBLE, MPI_STATUS_IGNORE);
        else MPI_File_write_at_all(f, 0, src, n, MPI_DOUBLE, MPI_STATUS_IGNORE);
    stop();
    MPI_Barrier(WORLD);
    MPI_File_read_at_all(f, 0, dst, n, MPI_DOUBLE, MPI_STATUS_IGNORE);
    expect(dst, rank, 0, n);
    MPI_File_close(&f);
    MPI_Type_free(&run);
    MPI_Type_free(&tile);
}
static void write_fine(long r, long n) { interleaved(r, n, 4, 0); }
static void read_fine(long r, long n) { interleaved(r, n, 4, 1); }
static void write_coarse(long r, long n) { interleaved(r, n, 1000, 0); }
static void read_coarse(long r, long n) { interleaved(r, n, 1000, 1); }
static void open_close(long reps, long n) {
    (void)n; start();
    LOOP { MPI_File f = open_scratch(); MPI_File_close(&f); }
    stop();
}

enum way { WRITE_AT, READ_AT, IWRITE_AT, WRITE_SHARED, WRITE_ORDERED };
static void records(long reps, long n, enum way way) {
    MPI_File f = open_scratch();
    MPI_Request q;
    MPI_Offset own = 8 * n * rank, length;
    fill(n);
    MPI_File_write_at(f, own, src, n, MPI_DOUBLE, MPI_STATUS_IGNORE);
    start();
    LOOP switch (way) {
        case WRITE_AT: MPI_File_write_at(f, own, src, n, MPI_DOUBLE, MPI_STATUS_IGNORE); break;
        case READ_AT: MPI_File_read_at(f, own, dst, n, MPI_DOUBLE, MPI_STATUS_IGNORE); break;
        case IWRITE_AT: MPI_File_iwrite_at(f, own, src, n, MPI_DOUBLE, &q), MPI_Wait(&q, MPI_STATUS_IGNORE); break;
        case WRITE_SHARED: MPI_File_write_shared(f, src, n, MPI_DOUBLE, MPI_STATUS_IGNORE); break;
        case WRITE_ORDERED: MPI_File_write_ordered(f, src, n, MPI_DOUBLE, MPI_STATUS_IGNORE); break;
    }
    stop();
    MPI_Barrier(WORLD);
    MPI_File_get_size(f, &length);
    wrong |= length != 8 * n * size * (way >= WRITE_SHARED ? reps : 1);
    MPI_File_read_at(f, own, dst, n, MPI_DOUBLE, MPI_STATUS_IGNORE);
    expect(dst, way == WRITE_SHARED ? dst[0] / 1000 : rank, 0, n);
    MPI_File_close(&f);
}
static void write_at(long r, long n) { records(r, n, WRITE_AT); }
static void read_at(long r, long n) { records(r, n, READ_AT); }
static void iwrite_at(long r, long n) { records(r, n, IWRITE_AT); }
static void write_shared(long r, long n) { records(r, n, WRITE_SHARED); }
static void write_ordered(long r, long n) { records(r, n, WRITE_ORDERED); }

const struct row io_rows[] = {
    {"write-fine", write_fine}, {"read-fine", read_fine}, {"write-coarse", write_coarse}, {"read-coarse", read_coarse},
    {"open-close", open_close}, {"write-at", write_at}, {"read-at", read_at}, {"iwrite-at", iwrite_at},
    {"write-shared", write_shared}, {"write-ordered", write_ordered}, {0},
};

/* What the tests of files share. */
#pragma once

#include "check.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* The one file of a test, in a directory of its own. */
static char directory[400], path[500];

/* Starts MPI, names the file, and makes errors on files fatal. */
static inline void start_with_file(int level) {
    start_at(level);
    if (world_rank == 0) {
        snprintf(directory, sizeof directory, "%s/tutti-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
        CHECK(mkdtemp(directory));
    }
    MPI_Bcast(directory, sizeof directory, MPI_CHAR, 0, MPI_COMM_WORLD);
    snprintf(path, sizeof path, "%s/data", directory);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
}

/* Also checks that nothing but the file has appeared in its directory. */
static inline int finish_with_file(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (world_rank == 0) {
        unlink(path);
        CHECK_EQ(rmdir(directory), 0);
    }
    return finish();
}

static inline MPI_File open_file(int amode) {
    MPI_File file;
    CHECK_OK(MPI_File_open(MPI_COMM_WORLD, path, amode, MPI_INFO_NULL, &file));
    return file;
}

static inline MPI_File open_scratch(void) {
    return open_file(MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE);
}

static inline void set_hint(MPI_File file, const char *key, const char *value) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    CHECK_OK(MPI_File_set_info(file, info));
    MPI_Info_free(&info);
}

/* The ranks take turns with `block` elements each. */
static inline void interleave(MPI_File file, int block, MPI_Datatype etype, const char *datarep) {
    MPI_Datatype tile;
    int size = block * world_size, first = block * world_rank;
    MPI_Type_create_subarray(1, &size, &block, &first, MPI_ORDER_C, etype, &tile);
    MPI_Type_commit(&tile);
    CHECK_OK(MPI_File_set_view(file, 0, etype, tile, datarep, MPI_INFO_NULL));
    MPI_Type_free(&tile);
}

static inline MPI_Count count_of(MPI_Status *status, MPI_Datatype datatype) {
    MPI_Count count;
    MPI_Get_count_c(status, datatype, &count);
    return count;
}

/* Once every rank is here, the file holds exactly these bytes. It is read without MPI. */
static inline void check_file(const void *expected, size_t size) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (world_rank == 0) {
        unsigned char *actual = malloc(size + 1);
        int fd = open(path, O_RDONLY);
        CHECK_EQ(read(fd, actual, size + 1), size);
        for (size_t i = 0; i < size; i++)
            if (actual[i] != ((const unsigned char *)expected)[i]) FAIL("byte %zu of the file is wrong", i);
        close(fd);
        free(actual);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

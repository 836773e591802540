/* Every function that reads or writes a file, in both widths. */
/* ranks: 1 3 */
#include "files.h"

enum { COUNT = 3 };

static MPI_File file;
static MPI_Status status;
static MPI_Request request;
static int out[COUNT], in[COUNT], serial;

/* Every kind of position leads to this rank's block. For the shared pointer, the ranks take turns. */
static void prepare(const char *call) {
    CASE("%s", call);
    MPI_File_sync(file);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_File_seek_shared(file, 0, MPI_SEEK_SET);
    MPI_File_seek(file, world_rank * COUNT, MPI_SEEK_SET);
    for (int rank = 0; strstr(call, "shared") && rank < world_rank; rank++) MPI_Barrier(MPI_COMM_WORLD);
    memset(&status, 0, sizeof status);
}

static void conclude(const char *call) {
    CHECK_EQ(count_of(&status, MPI_INT), COUNT);
    for (int rank = world_rank; strstr(call, "shared") && rank < world_size; rank++) MPI_Barrier(MPI_COMM_WORLD);
}

#define ACCESS(call) (prepare(#call), call, conclude(#call))
#define ROUND_TRIP(write, read)                                                         \
    do {                                                                                \
        serial++;                                                                       \
        for (int i = 0; i < COUNT; i++) out[i] = 100 * serial + world_rank * COUNT + i; \
        ACCESS(write);                                                                  \
        ACCESS(read);                                                                   \
        CHECK(!memcmp(in, out, sizeof in));                                             \
        int *whole = malloc(world_size * sizeof out);                                   \
        for (int i = 0; i < world_size * COUNT; i++) whole[i] = 100 * serial + i;       \
        check_file(whole, world_size * sizeof out);                                     \
        free(whole);                                                                    \
    } while (0)

#define HERE(data) file, data, COUNT, MPI_INT
#define AT(data) file, (MPI_Offset)world_rank * COUNT, data, COUNT, MPI_INT
#define BLOCKING(name, c, where, data) MPI_File_##name##c(where(data), &status)
#define NONBLOCKING(name, c, where, data)                                     \
    (MPI_File_i##name##c(where(data), &request), MPI_Wait(&request, &status))
#define SPLIT(name, c, where, data)                                                       \
    (MPI_File_##name##_begin##c(where(data)), MPI_File_##name##_end(file, data, &status))
#define BOTH_WIDTHS(form, suffix, where)                                               \
    ROUND_TRIP(form(write##suffix, , where, out), form(read##suffix, , where, in));    \
    ROUND_TRIP(form(write##suffix, _c, where, out), form(read##suffix, _c, where, in))

/* A representation of one byte for each int. */
static int narrow(void *user, MPI_Datatype type, MPI_Count count, void *bytes, MPI_Offset first, void *state) {
    for (MPI_Count i = 0; i < count; i++) ((char *)bytes)[i] = ((int *)user)[first + i];
    return type == MPI_INT && !state ? MPI_SUCCESS : MPI_ERR_OTHER;
}

static int one_byte(MPI_Datatype type, MPI_Aint *extent, void *state) {
    *extent = 1;
    return type == MPI_INT && !state ? MPI_SUCCESS : MPI_ERR_OTHER;
}

static void large_conversions(void) {
    MPI_Count extent;
    MPI_Register_datarep_c("bytes", MPI_CONVERSION_FN_NULL_C, narrow, one_byte, NULL);
    MPI_File_set_size(file, 0);
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "bytes", MPI_INFO_NULL);
    MPI_File_get_type_extent_c(file, MPI_INT, &extent);
    CHECK_EQ(extent, 1);
    if (world_rank == 0) MPI_File_write(file, (int[]){'a', 'b'}, 2, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_sync(file);
    check_file("ab", 2);
}

int main(void) {
    start_with_file(MPI_THREAD_SINGLE);
    file = open_scratch();
    MPI_Group group;
    int rank;
    MPI_File_get_group(file, &group);
    MPI_Group_rank(group, &rank);
    CHECK_EQ(rank, world_rank);

    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    BOTH_WIDTHS(BLOCKING, , HERE);
    BOTH_WIDTHS(BLOCKING, _all, HERE);
    BOTH_WIDTHS(BLOCKING, _at, AT);
    BOTH_WIDTHS(BLOCKING, _at_all, AT);
    BOTH_WIDTHS(BLOCKING, _shared, HERE);
    BOTH_WIDTHS(BLOCKING, _ordered, HERE);
    BOTH_WIDTHS(NONBLOCKING, , HERE);
    BOTH_WIDTHS(NONBLOCKING, _all, HERE);
    BOTH_WIDTHS(NONBLOCKING, _at, AT);
    BOTH_WIDTHS(NONBLOCKING, _at_all, AT);
    BOTH_WIDTHS(NONBLOCKING, _shared, HERE);
    BOTH_WIDTHS(SPLIT, _all, HERE);
    BOTH_WIDTHS(SPLIT, _at_all, AT);
    BOTH_WIDTHS(SPLIT, _ordered, HERE);
    large_conversions();
    MPI_File_close(&file);
    return finish_with_file();
}

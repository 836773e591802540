/* ranks: 1 3 */
/* external32 byte by byte, and a representation of the user's, in accesses longer than one conversion. */
#include "files.h"

enum { LONG_ACCESS = 1100000 };

struct record {
    char letter;
    long number;
    double real;
};

static void records_in_external32(void) {
    MPI_Datatype members[] = {MPI_CHAR, MPI_LONG, MPI_DOUBLE}, record, vector;
    MPI_Aint places[] = {offsetof(struct record, letter), offsetof(struct record, number), offsetof(struct record, real)};
    MPI_Type_create_struct(3, (int[]){1, 1, 1}, places, members, &record);
    MPI_Type_commit(&record);
    MPI_File file = open_scratch();
    MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "external32", MPI_INFO_NULL);
    MPI_Aint extent;
    MPI_Type_vector(2, 1, 3, MPI_LONG, &vector);
    MPI_File_get_type_extent(file, vector, &extent);
    CHECK_EQ(extent, 16);

    struct record own = {'x', -2, 1.5}, back[2];
    MPI_Status status;
    MPI_File_write_ordered(file, &own, 1, record, &status);
    CHECK_EQ(count_of(&status, record), 1);
    char expected[3][13];
    for (int i = 0; i < 3; i++) memcpy(expected[i], "x\xff\xff\xff\xfe\x3f\xf8\0\0\0\0\0", 13);
    check_file(expected, 13 * world_size);
    MPI_File_read_at_all(file, 13 * (world_size - 1), back, 2, record, &status);
    CHECK_EQ(count_of(&status, record), 1);
    CHECK(back[0].letter == 'x' && back[0].number == -2 && back[0].real == 1.5);
    MPI_File_close(&file);
    MPI_Type_free(&record);
    MPI_Type_free(&vector);
}

/* An int is stored as six digits. The extra state is what the functions return. */
enum { DIGITS = 6 };

static int digits_extent(MPI_Datatype datatype, MPI_Aint *extent, void *state) {
    (void)state;
    CHECK(datatype == MPI_INT);
    *extent = DIGITS;
    return MPI_SUCCESS;
}

static int to_digits(void *user, MPI_Datatype datatype, int count, void *file, MPI_Offset position, void *state) {
    CHECK(datatype == MPI_INT);
    for (int i = 0; i < count; i++)
        for (int digit = DIGITS - 1, value = ((int *)user)[position + i]; digit >= 0; digit--, value /= 10)
            ((char *)file)[i * DIGITS + digit] = '0' + value % 10;
    return *(int *)state;
}

static int from_digits(void *user, MPI_Datatype datatype, int count, void *file, MPI_Offset position, void *state) {
    CHECK(datatype == MPI_INT);
    for (int i = 0; i < count; i++) {
        int value = 0;
        for (int digit = 0; digit < DIGITS; digit++) value = 10 * value + ((char *)file)[i * DIGITS + digit] - '0';
        ((int *)user)[position + i] = value;
    }
    return *(int *)state;
}

/* The first rank needs more conversions than the others. */
static void round_trip(const char *datarep) {
    int count = world_rank == 0 ? LONG_ACCESS : 5000, *data = malloc(count * sizeof(int));
    MPI_File file = open_scratch();
    MPI_Status status;
    MPI_Request request;
    interleave(file, 1000, MPI_INT, datarep);
    for (int i = 0; i < count; i++) data[i] = (i + world_rank) % 999983;
    MPI_File_write_at_all(file, 0, data, count, MPI_INT, &status);
    CHECK_EQ(count_of(&status, MPI_INT), count);
    memset(data, 0, count * sizeof(int));
    MPI_File_iread_all(file, data, count, MPI_INT, &request);
    MPI_Wait(&request, &status);
    CHECK_EQ(count_of(&status, MPI_INT), count);
    for (int i = 0; i < count; i++) CHECK_EQ(data[i], (i + world_rank) % 999983);
    MPI_File_close(&file);
    free(data);
}

int main(void) {
    static int code = MPI_SUCCESS;
    start_with_file(MPI_THREAD_SINGLE);
    records_in_external32();
    MPI_Register_datarep("digits", from_digits, to_digits, digits_extent, &code);
    round_trip("digits");
    round_trip("external32");
    round_trip("internal");

    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_RETURN);
    CHECK_CLASS(MPI_Register_datarep("digits", from_digits, to_digits, digits_extent, &code), MPI_ERR_DUP_DATAREP);
    MPI_File file = open_scratch();
    interleave(file, 1, MPI_INT, "digits");
    code = world_rank == 1 ? MPI_ERR_OTHER : MPI_SUCCESS;
    CHECK_CLASS(MPI_File_write_all(file, (int[]){42}, 1, MPI_INT, MPI_STATUS_IGNORE), code ? MPI_ERR_CONVERSION : 0);
    check_file("000042\0\0\0\0\0\0" "000042", DIGITS * world_size);
    MPI_File_close(&file);
    return finish_with_file();
}

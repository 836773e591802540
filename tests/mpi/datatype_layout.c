/* ranks: 1 3 */
/* Every constructor picks the elements that the standard says, and has the bounds that it says. */
#include "check.h"
#include <limits.h>
#include <stddef.h>
#include <sys/mman.h>
#include <unistd.h>

enum { CELLS = 128, ORIGIN = 32, INT = sizeof(int) };
#define INTS(...) ((int[]){__VA_ARGS__})
#define AINTS(...) ((MPI_Aint[]){__VA_ARGS__})
/* The type's lower bound, extent and cells, all in ints. */
#define EXPECT(lb, extent, ...) (CASE("line %d", __LINE__), expect(lb, extent, INTS(__VA_ARGS__), LENGTH(INTS(__VA_ARGS__))))

static MPI_Datatype type;

static void check_bounds(MPI_Aint lb, MPI_Aint extent) {
    MPI_Aint got_lb, got_extent;
    MPI_Type_get_extent(type, &got_lb, &got_extent);
    CHECK_EQ(got_lb, lb);
    CHECK_EQ(got_extent, extent);
}

/* Passes two elements round the ring, with the type on both sides, and frees the type. */
static void expect(int lb, int extent, const int *cells, int count) {
    int mine[CELLS], got[CELLS], want[CELLS], packed[CELLS], size, position = 0, first = INT_MAX, last = INT_MIN;
    int next = (world_rank + 1) % world_size, previous = (world_rank + world_size - 1) % world_size;
    check_bounds(lb * INT, extent * INT);
    MPI_Type_size(type, &size);
    CHECK_EQ(size, count * INT);
    MPI_Type_commit(&type);
    for (int i = 0; i < CELLS; i++) mine[i] = 1000 * world_rank + i, got[i] = want[i] = -1;
    MPI_Pack(mine + ORIGIN, 2, type, packed, sizeof packed, &position, MPI_COMM_WORLD);
    CHECK_EQ(position, 2 * size);
    for (int i = 0; i < 2 * count; i++) {
        int cell = ORIGIN + cells[i % count] + i / count * extent;
        CHECK_EQ(packed[i], mine[cell]);
        want[cell] = 1000 * previous + cell;
        if (cells[i % count] < first) first = cells[i % count];
        if (cells[i % count] > last) last = cells[i % count];
    }
    MPI_Count true_lb, true_extent;
    MPI_Type_get_true_extent_c(type, &true_lb, &true_extent);
    CHECK_EQ(true_lb, first * INT);
    CHECK_EQ(true_extent, (last - first + 1) * INT);
    MPI_Sendrecv(mine + ORIGIN, 2, type, next, 0, got + ORIGIN, 2, type, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < CELLS; i++) CHECK_EQ(got[i], want[i]);
    MPI_Type_free(&type);
    CHECK(type == MPI_DATATYPE_NULL);
}

static void constructors(void) {
    MPI_Type_contiguous(3, MPI_INT, &type);
    EXPECT(0, 3, 0, 1, 2);
    MPI_Type_vector(3, 2, -4, MPI_INT, &type);
    EXPECT(-8, 10, 0, 1, -4, -3, -8, -7);
    MPI_Type_create_hvector(2, 1, 5 * INT, MPI_2INT, &type);
    EXPECT(0, 7, 0, 1, 5, 6);
    MPI_Type_indexed(3, INTS(1, 0, 2), INTS(6, -9, 1), MPI_INT, &type);
    EXPECT(1, 6, 6, 1, 2);
    MPI_Type_create_hindexed(2, INTS(2, 1), AINTS(-2 * INT, 3 * INT), MPI_INT, &type);
    EXPECT(-2, 6, -2, -1, 3);
    MPI_Type_create_indexed_block(3, 2, INTS(0, 2, 7), MPI_INT, &type);
    EXPECT(0, 9, 0, 1, 2, 3, 7, 8);
    MPI_Type_create_hindexed_block(2, 1, AINTS(4 * INT, INT), MPI_INT, &type);
    EXPECT(1, 4, 4, 1);
    MPI_Type_create_struct(2, INTS(1, 1), AINTS(0, 4 * INT), (MPI_Datatype[]){MPI_DOUBLE, MPI_INT}, &type);
    EXPECT(0, 6, 0, 1, 4);
    MPI_Type_create_resized(MPI_INT, INT, -3 * INT, &type);
    EXPECT(1, -3, 0);
    MPI_Type_create_subarray(2, INTS(3, 4), INTS(2, 2), INTS(1, 1), MPI_ORDER_C, MPI_INT, &type);
    EXPECT(0, 12, 5, 6, 9, 10);
    MPI_Type_create_subarray(2, INTS(3, 4), INTS(2, 2), INTS(1, 1), MPI_ORDER_FORTRAN, MPI_INT, &type);
    EXPECT(0, 12, 4, 5, 7, 8);
    int *distribs = INTS(MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC), *dargs = INTS(MPI_DISTRIBUTE_DFLT_DARG, 2);
    MPI_Type_create_darray(4, 1, 2, INTS(3, 7), distribs, dargs, INTS(2, 2), MPI_ORDER_C, MPI_INT, &type);
    EXPECT(0, 21, 2, 3, 6, 9, 10, 13);
    MPI_Type_create_darray(4, 2, 2, INTS(3, 7), distribs, dargs, INTS(2, 2), MPI_ORDER_FORTRAN, MPI_INT, &type);
    EXPECT(0, 21, 2, 5, 14, 17);
}

static void removed_forms(void) {
#ifndef MPI_ABI_VERSION
    MPI_Type_hvector(2, 1, 3 * INT, MPI_INT, &type);
    EXPECT(0, 4, 0, 3);
    MPI_Type_hindexed(2, INTS(1, 2), AINTS(4 * INT, 0), MPI_INT, &type);
    EXPECT(0, 5, 4, 0, 1);
    MPI_Type_struct(3, INTS(1, 1, 1), AINTS(-INT, 0, 5 * INT), (MPI_Datatype[]){MPI_LB, MPI_INT, MPI_UB}, &type);
    MPI_Aint lb, ub, extent;
    MPI_Type_lb(type, &lb);
    MPI_Type_ub(type, &ub);
    MPI_Type_extent(type, &extent);
    CHECK(lb == -INT && ub == 5 * INT && extent == 6 * INT);
    EXPECT(-1, 6, 0);
    MPI_Address(&extent, &lb);
    CHECK_EQ(lb, (MPI_Aint)&extent);
#endif
}

/* The bounds of a resized member are those of the struct, and the member may be freed first. */
static void markers_stick(void) {
    MPI_Datatype wide;
    MPI_Type_create_resized(MPI_INT, 0, 2 * INT, &wide);
    MPI_Type_create_struct(2, INTS(1, 1), AINTS(0, 5 * INT), (MPI_Datatype[]){wide, MPI_INT}, &type);
    MPI_Type_free(&wide);
    EXPECT(0, 2, 0, 5);
}

static void absolute_addresses(void) {
    struct { char letter; double number; } record = {'x', 2.5};
    MPI_Aint at[2];
    MPI_Get_address(&record.letter, &at[0]);
    MPI_Get_address(&record.number, &at[1]);
    CHECK_EQ(MPI_Aint_diff(at[1], at[0]), offsetof(__typeof__(record), number));
    CHECK_EQ(MPI_Aint_add(at[0], at[1] - at[0]), at[1]);
    MPI_Type_create_struct(2, INTS(1, 1), at, (MPI_Datatype[]){MPI_CHAR, MPI_DOUBLE}, &type);
    MPI_Type_commit(&type);
    check_bounds(at[0], sizeof record);
    char packed[9];
    MPI_Pack(MPI_BOTTOM, 1, type, packed, sizeof packed, &(int){0}, MPI_COMM_SELF);
    memset(&record, 0, sizeof record);
    MPI_Unpack(packed, sizeof packed, &(int){0}, MPI_BOTTOM, 1, type, MPI_COMM_SELF);
    CHECK(record.letter == 'x' && record.number == 2.5);
    MPI_Type_free(&type);
}

/* Nothing outside the true bounds is touched, at either end of a page. */
static void between_guard_pages(void) {
    long page = sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *first = pages + page;
    CHECK_EQ(mprotect(first, page, PROT_READ | PROT_WRITE), 0);
    for (int width = 1; width < 70; width++) {
        int size = 5 * width, span = size + 4;
        MPI_Type_vector(5, width, width + 1, MPI_BYTE, &type);
        MPI_Type_commit(&type);
        memset(first, 0, page);
        memset(first, width, span);
        MPI_Pack(first, 1, type, first + page - size, size, &(int){0}, MPI_COMM_SELF);
        MPI_Unpack(first, size, &(int){0}, first + page - span, 1, type, MPI_COMM_SELF);
        CHECK(first[page - span] == width && first[page - 1] == width);
        MPI_Type_free(&type);
    }
    munmap(pages, 3 * page);
}

static void beyond_an_int(void) {
    const MPI_Count many = 5000000000;
    MPI_Count wide;
    int narrow;
    MPI_Type_vector_c(many, 1, 2, MPI_INT, &type);
    check_bounds(0, (2 * many - 1) * INT);
    MPI_Type_size(type, &narrow);
    MPI_Type_size_c(type, &wide);
    CHECK(narrow == MPI_UNDEFINED && wide == many * INT);
    MPI_Pack_size(2, type, MPI_COMM_WORLD, &narrow);
    MPI_Pack_size_c(2, type, MPI_COMM_WORLD, &wide);
    CHECK(narrow == MPI_UNDEFINED && wide == 2 * many * INT);
    MPI_Status status;
    MPI_Status_set_elements_c(&status, type, 3 * many);
    MPI_Get_elements(&status, type, &narrow);
    MPI_Get_elements_x(&status, type, &wide);
    CHECK(narrow == MPI_UNDEFINED && wide == 3 * many);
    MPI_Get_count(&status, type, &narrow);
    CHECK_EQ(narrow, 3);
    MPI_Type_free(&type);
}

static void partial_elements(void) {
    const int u = MPI_UNDEFINED, bytes[] = {0, 8, 10, 12, 20, 24}, counts[] = {0, u, u, 1, u, 2}, elements[] = {0, 1, u, 2, 3, 4};
    for (int i = 0; i < LENGTH(bytes); i++) {
        CASE("%d bytes", bytes[i]);
        MPI_Status status;
        int count;
        MPI_Status_set_elements(&status, MPI_BYTE, bytes[i]);
        MPI_Get_count(&status, MPI_DOUBLE_INT, &count);
        CHECK_EQ(count, counts[i]);
        MPI_Get_elements(&status, MPI_DOUBLE_INT, &count);
        CHECK_EQ(count, elements[i]);
    }
}

static void external32(void) {
    struct record { short s; long l; long double d; } in = {0x0102, -2, -1.5L}, out = {0};
    const unsigned char want[22] = {1, 2, 0xff, 0xff, 0xff, 0xfe, 0xbf, 0xff, 0x80};
    unsigned char got[1 + sizeof want];
    MPI_Aint size, position = 1, *at = AINTS(0, offsetof(struct record, l), offsetof(struct record, d));
    MPI_Type_create_struct(3, INTS(1, 1, 1), at, (MPI_Datatype[]){MPI_SHORT, MPI_LONG, MPI_LONG_DOUBLE}, &type);
    MPI_Type_commit(&type);
    MPI_Pack_external_size("external32", 1, type, &size);
    CHECK_EQ(size, sizeof want);
    MPI_Pack_external("external32", &in, 1, type, got, sizeof got, &position);
    CHECK(position == sizeof got && !memcmp(got + 1, want, sizeof want));
    MPI_Unpack_external("external32", want, sizeof want, &(MPI_Aint){0}, &out, 1, type);
    CHECK(out.s == in.s && out.l == in.l && out.d == in.d);
    MPI_Type_free(&type);
}

int main(void) {
    start();
    constructors();
    removed_forms();
    markers_stick();
    absolute_addresses();
    between_guard_pages();
    beyond_an_int();
    partial_elements();
    external32();
    return finish();
}

/* ranks: 1 */
/* A type gives back its constructor's arguments and its name, and predefined types can be found by their properties. */
#include "check.h"

#define COUNTS(...) ((MPI_Count[]){__VA_ARGS__})

static MPI_Datatype type;

/* Checks the contents as text: the integers, addresses and large counts, then the datatypes' names. Frees the type. */
static void expect(int combiner, const char *format, ...) {
    char want[200], got[200] = "", name[MPI_MAX_OBJECT_NAME];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(want, sizeof want, format, arguments);
    va_end(arguments);
    MPI_Count n[4], counts[16];
    MPI_Aint addresses[16];
    MPI_Datatype types[16];
    int integers[16], got_combiner, length;
    char *end = got;
    MPI_Type_get_envelope_c(type, &n[0], &n[1], &n[2], &n[3], &got_combiner);
    MPI_Type_get_contents_c(type, n[0], n[1], n[2], n[3], integers, addresses, counts, types);
    for (int i = 0; i < n[0]; i++) end += sprintf(end, "i%d ", integers[i]);
    for (int i = 0; i < n[1]; i++) end += sprintf(end, "a%lld ", (long long)addresses[i]);
    for (int i = 0; i < n[2]; i++) end += sprintf(end, "c%lld ", (long long)counts[i]);
    for (int i = 0; i < n[3]; i++) MPI_Type_get_name(types[i], name, &length), end += sprintf(end, "%s", name);
    CHECK_STR(got, want);
    CHECK_EQ(got_combiner, combiner);
    int error = MPI_Type_get_contents(type, 16, 16, 16, integers, addresses, types);
    CHECK_CLASS(error, n[2] ? MPI_ERR_TYPE : MPI_SUCCESS);
    CHECK_CLASS(MPI_Type_free(&type), n[3] ? MPI_SUCCESS : MPI_ERR_TYPE);
}

static void both_forms(void) {
    const int lengths[] = {1, 2}, places[] = {8, 16}, distribs[] = {MPI_DISTRIBUTE_NONE, MPI_DISTRIBUTE_CYCLIC};
    const int dargs[] = {MPI_DISTRIBUTE_DFLT_DARG, 3};
    const MPI_Aint bytes[] = {8, 16};
    const MPI_Count wide_lengths[] = {1, 2}, wide_places[] = {8, 16};
    const MPI_Datatype members[] = {MPI_CHAR, MPI_INT};
    MPI_Type_dup(MPI_INT, &type);
    expect(MPI_COMBINER_DUP, "MPI_INT");
    MPI_Type_contiguous(3, MPI_INT, &type);
    expect(MPI_COMBINER_CONTIGUOUS, "i3 MPI_INT");
    MPI_Type_contiguous_c(3, MPI_INT, &type);
    expect(MPI_COMBINER_CONTIGUOUS, "c3 MPI_INT");
    MPI_Type_vector(3, 2, -5, MPI_INT, &type);
    expect(MPI_COMBINER_VECTOR, "i3 i2 i-5 MPI_INT");
    MPI_Type_create_hvector(3, 2, 40, MPI_INT, &type);
    expect(MPI_COMBINER_HVECTOR, "i3 i2 a40 MPI_INT");
    MPI_Type_create_hvector_c(3, 2, 40, MPI_INT, &type);
    expect(MPI_COMBINER_HVECTOR, "c3 c2 c40 MPI_INT");
    MPI_Type_indexed(2, lengths, places, MPI_INT, &type);
    expect(MPI_COMBINER_INDEXED, "i2 i1 i2 i8 i16 MPI_INT");
    MPI_Type_indexed_c(2, wide_lengths, wide_places, MPI_INT, &type);
    expect(MPI_COMBINER_INDEXED, "c2 c1 c2 c8 c16 MPI_INT");
    MPI_Type_create_hindexed(2, lengths, bytes, MPI_INT, &type);
    expect(MPI_COMBINER_HINDEXED, "i2 i1 i2 a8 a16 MPI_INT");
    MPI_Type_create_indexed_block(2, 3, places, MPI_INT, &type);
    expect(MPI_COMBINER_INDEXED_BLOCK, "i2 i3 i8 i16 MPI_INT");
    MPI_Type_create_hindexed_block(2, 1, bytes, MPI_INT, &type);
    expect(MPI_COMBINER_HINDEXED_BLOCK, "i2 i1 a8 a16 MPI_INT");
    MPI_Type_create_struct(2, lengths, bytes, members, &type);
    expect(MPI_COMBINER_STRUCT, "i2 i1 i2 a8 a16 MPI_CHARMPI_INT");
    MPI_Type_create_struct_c(2, wide_lengths, wide_places, members, &type);
    expect(MPI_COMBINER_STRUCT, "c2 c1 c2 c8 c16 MPI_CHARMPI_INT");
    MPI_Type_create_resized(MPI_INT, -4, 12, &type);
    expect(MPI_COMBINER_RESIZED, "a-4 a12 MPI_INT");
    MPI_Type_create_resized_c(MPI_INT, -4, 12, &type);
    expect(MPI_COMBINER_RESIZED, "c-4 c12 MPI_INT");
    MPI_Type_create_subarray(2, places, lengths, (int[]){4, 5}, MPI_ORDER_C, MPI_INT, &type);
    expect(MPI_COMBINER_SUBARRAY, "i2 i8 i16 i1 i2 i4 i5 i%d MPI_INT", MPI_ORDER_C);
    MPI_Type_create_subarray_c(2, wide_places, wide_lengths, COUNTS(4, 5), MPI_ORDER_FORTRAN, MPI_INT, &type);
    expect(MPI_COMBINER_SUBARRAY, "i2 i%d c8 c16 c1 c2 c4 c5 MPI_INT", MPI_ORDER_FORTRAN);
    MPI_Type_create_darray(2, 1, 2, places, distribs, dargs, lengths, MPI_ORDER_C, MPI_INT, &type);
    expect(MPI_COMBINER_DARRAY, "i2 i1 i2 i8 i16 i%d i%d i%d i3 i1 i2 i%d MPI_INT", distribs[0], distribs[1], dargs[0], MPI_ORDER_C);
    MPI_Type_create_darray_c(2, 1, 2, wide_places, distribs, dargs, lengths, MPI_ORDER_C, MPI_INT, &type);
    expect(MPI_COMBINER_DARRAY, "i2 i1 i2 i%d i%d i%d i3 i1 i2 i%d c8 c16 MPI_INT", distribs[0], distribs[1], dargs[0], MPI_ORDER_C);
}

/* Blocks come back as they were given, whether they touch, overlap or are empty, and whatever they are made of. */
static void lists_of_blocks(void) {
    const int lists[][2][4] = {
        {{1, 2, 3, 1}, {9, -4, 20, 0}}, {{2, 2, 2, 2}, {0, 2, 7, 12}}, {{2, 2, 2, 2}, {3, 5, 7, 9}},
        {{1, 1, 1, 1}, {6, 4, 2, 0}},   {{1, 2, 1, 3}, {0, 1, 3, 8}},  {{1, 0, 2, 1}, {0, 50, 4, 9}},
        {{0, 0, 0, 0}, {1, 2, 3, 4}},   {{3, 3, 3, 3}, {5, 5, 6, 6}},
    };
    MPI_Datatype olds[3] = {MPI_SHORT, MPI_SHORT_INT};
    MPI_Type_create_hindexed_block(1, 3, (MPI_Aint[]){-6}, MPI_SHORT, &olds[2]);
    for (int list = 0; list < 8; list++)
        for (int old = 0; old < 3; old++) {
            const int *l = lists[list][0], *p = lists[list][1];
            const char *name = old == 0 ? "MPI_SHORT" : old == 1 ? "MPI_SHORT_INT" : "";
            const MPI_Aint bytes[] = {2 * p[0], 2 * p[1], 2 * p[2], 2 * p[3]};
            MPI_Datatype types[4], inner;
            MPI_Type_indexed(4, l, p, olds[old], &types[0]);
            MPI_Type_create_hindexed(4, l, bytes, olds[old], &types[1]);
            MPI_Type_create_indexed_block(4, l[0], p, olds[old], &types[2]);
            MPI_Type_indexed_c(4, COUNTS(l[0], l[1], l[2], l[3]), COUNTS(p[0], p[1], p[2], p[3]), olds[old], &types[3]);
            for (int form = 0; form < 4; form++) {
                MPI_Count n[4], counts[9];
                MPI_Aint addresses[4];
                int integers[9], combiner, length;
                char got[MPI_MAX_OBJECT_NAME];
                MPI_Type_get_envelope_c(types[form], &n[0], &n[1], &n[2], &n[3], &combiner);
                CHECK_EQ(n[0], ((int[]){9, 5, 6, 0})[form]);
                CHECK(n[1] == (form == 1 ? 4 : 0) && n[2] == (form == 3 ? 9 : 0) && n[3] == 1);
                CHECK_OK(MPI_Type_get_contents_c(types[form], n[0], n[1], n[2], 1, integers, addresses, counts, &inner));
                for (int i = 0; i < n[0]; i++) counts[i] = integers[i];
                CHECK_EQ(counts[0], 4);
                for (int i = 0; i < 4; i++) {
                    CHECK_EQ(counts[form == 2 ? 1 : 1 + i], l[form == 2 ? 0 : i]);
                    CHECK_EQ(form == 1 ? addresses[i] : counts[(form == 2 ? 2 : 5) + i], form == 1 ? bytes[i] : p[i]);
                }
                MPI_Type_get_name(inner, got, &length);
                CHECK_STR(got, name);
                if (old == 2) MPI_Type_free(&inner);
                MPI_Type_free(&types[form]);
            }
        }
    MPI_Type_free(&olds[2]);
}

/* A long chain of types, of which only the last has a handle, is decoded and freed. */
static void freed_arguments(void) {
    MPI_Type_contiguous(7, MPI_INT, &type);
    for (int i = 0; i < 100000; i++) {
        MPI_Datatype old = type;
        MPI_Type_contiguous(1, old, &type);
        MPI_Type_free(&old);
    }
    MPI_Datatype inner;
    int count, size;
    CHECK_OK(MPI_Type_get_contents(type, 1, 0, 1, &count, NULL, &inner));
    MPI_Type_free(&type);
    CHECK_OK(MPI_Type_size(inner, &size));
    CHECK(count == 1 && size == 7 * sizeof(int));
    CHECK_OK(MPI_Type_free(&inner));
}

static void names(void) {
    char name[MPI_MAX_OBJECT_NAME], long_name[2 * MPI_MAX_OBJECT_NAME] = "";
    int length;
    MPI_Type_dup(MPI_INT, &type);
    MPI_Type_get_name(type, name, &length);
    CHECK_STR(name, "");
    MPI_Type_get_name(MPI_DATATYPE_NULL, name, &length);
    CHECK_STR(name, "MPI_DATATYPE_NULL");
    MPI_Type_set_name(type, " a row");
    MPI_Type_get_name(type, name, &length);
    CHECK_STR(name, " a row");
    MPI_Type_set_name(type, memset(long_name, 'x', sizeof long_name - 1));
    MPI_Type_get_name(type, name, &length);
    CHECK(length == MPI_MAX_OBJECT_NAME - 1 && name[length] == 0);
    MPI_Type_free(&type);
}

static void by_properties(void) {
    MPI_Datatype again;
    int size;
    MPI_Type_match_size(MPI_TYPECLASS_COMPLEX, 16, &type);
    CHECK(type == MPI_COMPLEX16);
    MPI_Type_get_value_index(MPI_DOUBLE, MPI_INT, &type);
    CHECK(type == MPI_DOUBLE_INT);
    CHECK_OK(MPI_Type_get_value_index(MPI_C_BOOL, MPI_DOUBLE, &type));
    CHECK(type == MPI_DATATYPE_NULL);
    MPI_Type_create_f90_real(7, MPI_UNDEFINED, &type);
    MPI_Type_create_f90_real(7, MPI_UNDEFINED, &again);
    MPI_Type_size(type, &size);
    CHECK(type == again && size == 8);
    expect(MPI_COMBINER_F90_REAL, "i7 i%d ", MPI_UNDEFINED);
    MPI_Type_create_f90_complex(6, 37, &type);
    MPI_Type_size(type, &size);
    CHECK_EQ(size, 8);
    expect(MPI_COMBINER_F90_COMPLEX, "i6 i37 ");
    MPI_Type_create_f90_integer(10, &type);
    long long sum = 1LL << 40;
    CHECK_OK(MPI_Reduce_local(&(long long){2}, &sum, 1, type, MPI_SUM));
    CHECK_EQ(sum, (1LL << 40) + 2);
    expect(MPI_COMBINER_F90_INTEGER, "i10 ");
}

int main(void) {
    start();
    return_errors();
    both_forms();
    lists_of_blocks();
    freed_arguments();
    names();
    by_properties();
    return finish();
}

/* ranks: 1 3 */
/* Every predefined operation, on every type that it is defined for, gives what C's operators give. */
#include "check.h"
#include <complex.h>
#include <stdbool.h>
#include <stdint.h>

/* Long enough for several vectors and a tail. */
enum { COUNT = 131 };

/* Small and sometimes zero or negative, so that no sum or product is inexact or overflows. */
static int small(int rank, int i) { return (i * 7 + rank * (i / 9 + 1) * 5) % 9 - 4; }

enum { SUM, PROD, MIN, MAX, LAND, LOR, LXOR, BAND, BOR, BXOR };
static const MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MIN,  MPI_MAX, MPI_LAND,
                             MPI_LOR, MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR};

#define ARITHMETIC(a, b) (op == SUM ? (a) + (b) : (a) * (b))
#define ORDERED(a, b) (op < MIN ? ARITHMETIC(a, b) : ((a) < (b)) == (op == MIN) ? (a) : (b))
#define LOGICAL(a, b) (op == LAND ? (a) && (b) : op == LOR ? (a) || (b) : !(a) != !(b))
#define BITWISE(a, b) (op == BAND ? (a) & (b) : op == BOR ? (a) | (b) : (a) ^ (b))

#define REAL_VALUE(T, rank) (T) small(rank, i)
#define COMPLEX_VALUE(T, rank) (T)(small(rank, i) + small(rank, i + 4) * I)

/* Defines a function that checks the operations from `first` to `last` on a datatype whose C type is T. */
#define DEFINE(name, T, VALUE, COMBINE)                                                                     \
    static void name(MPI_Datatype type, int first, int last) {                                              \
        for (int op = first; op <= last; op++) {                                                            \
            T mine[COUNT], all[COUNT], local[COUNT];                                                        \
            CASE(#T ", datatype %#x, operation %d", MPI_Type_toint(type), op);                              \
            for (int i = 0; i < COUNT; i++) mine[i] = VALUE(T, world_rank), local[i] = VALUE(T, 9);         \
            MPI_Allreduce(mine, all, COUNT, type, ops[op], MPI_COMM_WORLD);                                 \
            MPI_Reduce_local(mine, local, COUNT, type, ops[op]);                                            \
            for (int i = 0; i < COUNT; i++) {                                                               \
                T expected = VALUE(T, 0);                                                                   \
                for (int rank = 1; rank < world_size; rank++) expected = COMBINE(expected, VALUE(T, rank)); \
                CHECK(all[i] == expected);                                                                  \
                expected = COMBINE(mine[i], VALUE(T, 9));                                                   \
                CHECK(local[i] == expected);                                                                \
            }                                                                                               \
        }                                                                                                   \
    }

#define INTEGER(a, b) (op < LAND ? ORDERED(a, b) : op < BAND ? (__typeof__(a))LOGICAL(a, b) : BITWISE(a, b))
DEFINE(i8, int8_t, REAL_VALUE, INTEGER)
DEFINE(u8, uint8_t, REAL_VALUE, INTEGER)
DEFINE(i16, int16_t, REAL_VALUE, INTEGER)
/* Widened first, since C multiplies two of these as signed ints. */
#define UNSIGNED_SHORT(a, b) INTEGER((uint32_t)(a), (uint32_t)(b))
DEFINE(u16, uint16_t, REAL_VALUE, UNSIGNED_SHORT)
DEFINE(i32, int32_t, REAL_VALUE, INTEGER)
DEFINE(u32, uint32_t, REAL_VALUE, INTEGER)
DEFINE(i64, int64_t, REAL_VALUE, INTEGER)
DEFINE(u64, uint64_t, REAL_VALUE, INTEGER)
DEFINE(boolean, bool, REAL_VALUE, LOGICAL)
DEFINE(f32, float, REAL_VALUE, ORDERED)
DEFINE(f64, double, REAL_VALUE, ORDERED)
DEFINE(extended, long double, REAL_VALUE, ORDERED)
DEFINE(c32, float complex, COMPLEX_VALUE, ARITHMETIC)
DEFINE(c64, double complex, COMPLEX_VALUE, ARITHMETIC)
DEFINE(complex_extended, long double complex, COMPLEX_VALUE, ARITHMETIC)

/* Among equal values the lowest index wins, which here is the highest rank's. */
#define LOCATION(T, Index, type)                                                                                \
    for (int sign = -1; sign <= 1; sign += 2) {                                                                 \
        struct { T value; Index index; } mine[COUNT], all[COUNT];                                               \
        CASE(#type ", sign %d", sign);                                                                          \
        for (int i = 0; i < COUNT; i++) mine[i].value = small(world_rank, i), mine[i].index = 100 - world_rank; \
        MPI_Allreduce(mine, all, COUNT, type, sign < 0 ? MPI_MINLOC : MPI_MAXLOC, MPI_COMM_WORLD);              \
        for (int i = 0; i < COUNT; i++) {                                                                       \
            int best = 0;                                                                                       \
            for (int rank = 1; rank < world_size; rank++)                                                       \
                if (sign * small(rank, i) >= sign * small(best, i)) best = rank;                                \
            CHECK(all[i].value == small(best, i) && all[i].index == 100 - best);                                \
        }                                                                                                       \
    }

#define EACH(check, first, last, ...)                                         \
    do {                                                                      \
        MPI_Datatype types[] = {__VA_ARGS__};                                 \
        for (int t = 0; t < LENGTH(types); t++) check(types[t], first, last); \
    } while (0)

int main(void) {
    start();
    EACH(i8, SUM, BXOR, MPI_SIGNED_CHAR, MPI_INT8_T);
    EACH(u8, SUM, BXOR, MPI_UNSIGNED_CHAR, MPI_UINT8_T);
    EACH(i16, SUM, BXOR, MPI_SHORT, MPI_INT16_T);
    EACH(u16, SUM, BXOR, MPI_UNSIGNED_SHORT, MPI_UINT16_T);
    EACH(i32, SUM, BXOR, MPI_INT, MPI_INT32_T);
    EACH(u32, SUM, BXOR, MPI_UNSIGNED, MPI_UINT32_T);
    EACH(i64, SUM, BXOR, MPI_LONG, MPI_LONG_LONG, MPI_INT64_T);
    EACH(u64, SUM, BXOR, MPI_UNSIGNED_LONG, MPI_UNSIGNED_LONG_LONG, MPI_UINT64_T);
    for (int first = SUM, last = MAX; first <= BAND; first += BAND, last = BXOR) {
        EACH(i8, first, last, MPI_INTEGER1);
        EACH(i16, first, last, MPI_INTEGER2);
        EACH(i32, first, last, MPI_INTEGER, MPI_INTEGER4);
        EACH(i64, first, last, MPI_AINT, MPI_OFFSET, MPI_COUNT, MPI_INTEGER8);
    }
    EACH(u8, BAND, BXOR, MPI_BYTE);
    EACH(boolean, LAND, LXOR, MPI_C_BOOL, MPI_CXX_BOOL);
    EACH(f32, SUM, MAX, MPI_FLOAT, MPI_REAL, MPI_REAL4);
    EACH(f64, SUM, MAX, MPI_DOUBLE, MPI_DOUBLE_PRECISION, MPI_REAL8);
    EACH(extended, SUM, MAX, MPI_LONG_DOUBLE);
    EACH(c32, SUM, PROD, MPI_C_FLOAT_COMPLEX, MPI_CXX_FLOAT_COMPLEX, MPI_COMPLEX, MPI_COMPLEX8);
    EACH(c64, SUM, PROD, MPI_C_DOUBLE_COMPLEX, MPI_CXX_DOUBLE_COMPLEX, MPI_DOUBLE_COMPLEX, MPI_COMPLEX16);
    EACH(complex_extended, SUM, PROD, MPI_C_LONG_DOUBLE_COMPLEX, MPI_CXX_LONG_DOUBLE_COMPLEX);
    LOCATION(short, int, MPI_SHORT_INT)
    LOCATION(int, int, MPI_2INT)
    LOCATION(long, int, MPI_LONG_INT)
    LOCATION(float, int, MPI_FLOAT_INT)
    LOCATION(double, int, MPI_DOUBLE_INT)
    LOCATION(long double, int, MPI_LONG_DOUBLE_INT)
    LOCATION(int, int, MPI_2INTEGER)
    LOCATION(float, float, MPI_2REAL)
    LOCATION(double, double, MPI_2DOUBLE_PRECISION)
    return finish();
}

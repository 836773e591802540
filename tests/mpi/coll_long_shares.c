/* ranks: 3 19 */
/* A reduce-scatter with long shares, some of them uneven or empty. Many ranks on few cores pass it along a chain. */
#include "check.h"

enum { SHARE = 9001, MOST_RANKS = 19 };

/* A function x -> factor * x + term. Composing those is not commutative. */
struct line { unsigned factor, term; };

static struct line after(struct line left, struct line right) {
    return (struct line){left.factor * right.factor, left.factor * right.term + left.term};
}

static void compose(void *in, void *inout, int *count, MPI_Datatype *type) {
    (void)type;
    struct line *left = in, *right = inout;
    for (int i = 0; i < *count; i++) right[i] = after(left[i], right[i]);
}

static struct line operand(int rank, int at) { return (struct line){2 * rank + 3, at % 1009 + rank}; }

static void reduce(const int *counts, MPI_Datatype type, MPI_Op op, int is_in_place, int blocks) {
    static struct line input[3 * SHARE * MOST_RANKS], output[3 * SHARE + 1];
    struct line *result = is_in_place ? input : output;
    int total = 0, first = 0, own = counts[world_rank];
    for (int rank = 0; rank < world_size; rank++) first += rank < world_rank ? counts[rank] : 0, total += counts[rank];
    for (int i = 0; i < total; i++) input[i] = operand(world_rank, i);
    memset(output, 0, sizeof output);
    MPI_Request request = MPI_REQUEST_NULL;
    const void *sent = is_in_place ? MPI_IN_PLACE : input;
    if (blocks) MPI_Reduce_scatter(sent, result, counts, type, op, MPI_COMM_WORLD);
    else MPI_Ireduce_scatter(sent, result, counts, type, op, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < own; i++) {
        struct line expected = operand(0, first + i);
        for (int rank = 1; rank < world_size; rank++) {
            struct line next = operand(rank, first + i);
            expected = op == MPI_BXOR ? (struct line){expected.factor ^ next.factor, expected.term ^ next.term} : after(expected, next);
        }
        CHECK(result[i].factor == expected.factor && result[i].term == expected.term);
    }
    CHECK_EQ(output[own].factor, 0);
}

int main(void) {
    start();
    MPI_Op composition;
    MPI_Op_create(compose, 0, &composition);
    for (int turn = 0; turn < 12; turn++) {
        int counts[MOST_RANKS], shape = turn % 3, is_in_place = turn / 3 % 2, is_predefined = turn / 6;
        for (int rank = 0; rank < world_size; rank++) counts[rank] = shape ? (rank + shape - 1) % 4 * SHARE : SHARE;
        CASE("turn %d", turn);
        reduce(counts, MPI_UINT64_T, is_predefined ? MPI_BXOR : composition, is_in_place, turn % 2);
    }
    MPI_Op_free(&composition);
    return finish();
}

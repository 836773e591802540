/* ranks: 1 7 */
/* Random groups and their combinations have the members that plain lists predict. */
#include "check.h"

typedef struct { int size, ranks[16]; } List;

static MPI_Group world;

static int place(const List *list, int rank) {
    for (int i = 0; i < list->size; i++)
        if (list->ranks[i] == rank) return i;
    return MPI_UNDEFINED;
}

/* Appends to `to` those of `from` that are in `other`, or those that are not. */
static List append(List to, List from, List other, int inside) {
    for (int i = 0; i < from.size; i++)
        if ((place(&other, from.ranks[i]) != MPI_UNDEFINED) == inside) to.ranks[to.size++] = from.ranks[i];
    return to;
}

static List random_list(void) {
    List list = {0};
    for (int tries = rand() % (2 * world_size + 1); tries > 0; tries--) {
        int rank = rand() % world_size;
        if (place(&list, rank) == MPI_UNDEFINED) list.ranks[list.size++] = rank;
    }
    return list;
}

static void check_and_free(MPI_Group *group, List expected) {
    int size, rank;
    MPI_Group_size(*group, &size);
    CHECK_EQ(size, expected.size);
    CHECK_EQ(*group == MPI_GROUP_EMPTY, size == 0);
    MPI_Group_rank(*group, &rank);
    CHECK_EQ(rank, place(&expected, world_rank));
    for (int i = 0; i < world_size; i++) {
        MPI_Group_translate_ranks(world, 1, &i, *group, &rank);
        CHECK_EQ(rank, place(&expected, i));
    }
    MPI_Group_free(group);
    CHECK(*group == MPI_GROUP_NULL);
}

static void combine(List all) {
    List none = {0}, a = random_list(), b = random_list(), common = append(none, a, b, 1);
    MPI_Group first, second, result;
    MPI_Group_incl(world, a.size, a.ranks, &first);
    MPI_Group_incl(world, b.size, b.ranks, &second);
    MPI_Group_excl(world, a.size, a.ranks, &result);
    check_and_free(&result, append(none, all, a, 0));
    MPI_Group_union(first, second, &result);
    check_and_free(&result, append(a, b, a, 0));
    MPI_Group_intersection(first, second, &result);
    check_and_free(&result, common);
    MPI_Group_difference(first, second, &result);
    check_and_free(&result, append(none, a, b, 0));

    int comparison, same_members = a.size == b.size && common.size == a.size;
    MPI_Group_compare(first, second, &comparison);
    CHECK_EQ(comparison, !same_members ? MPI_UNEQUAL : memcmp(&a, &b, sizeof a) ? MPI_SIMILAR : MPI_IDENT);
    check_and_free(&first, a);
    check_and_free(&second, b);
}

static void select_range(List all) {
    int first = rand() % world_size, last = rand() % world_size, sign = first <= last ? 1 : -1;
    int range[1][3] = {{first, last, sign * (1 + rand() % 3)}};
    List none = {0}, reached = {0};
    for (int rank = first; sign * rank <= sign * last; rank += range[0][2]) reached.ranks[reached.size++] = rank;
    MPI_Group result;
    MPI_Group_range_incl(world, 1, range, &result);
    check_and_free(&result, reached);
    MPI_Group_range_excl(world, 1, range, &result);
    check_and_free(&result, append(none, all, reached, 0));
}

int main(void) {
    start();
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    List all = {0};
    for (; all.size < world_size; all.size++) all.ranks[all.size] = all.size;
    srand(1);
    for (int round = 0; round < 500; round++) {
        CASE("round %d", round);
        combine(all);
        select_range(all);
    }
    int nobody = MPI_PROC_NULL, translated;
    MPI_Group_translate_ranks(world, 1, &nobody, MPI_GROUP_EMPTY, &translated);
    CHECK_EQ(translated, MPI_PROC_NULL);

    CASE("bad input");
    return_errors();
    MPI_Group result, stale = world;
    CHECK_ERROR(MPI_Group_incl(world, 2, (int[]){0, 0}, &result), MPI_ERR_RANK, "ranks[1] is 0");
    CHECK_ERROR(MPI_Group_excl(world, 1, &world_size, &result), MPI_ERR_RANK, "ranks[0]");
    CHECK_CLASS(MPI_Group_incl(world, -1, &world_rank, &result), MPI_ERR_ARG);
    CHECK_ERROR(MPI_Group_range_incl(world, 1, (int[][3]){{0, 0, 0}}, &result), MPI_ERR_ARG, "stride");
    CHECK_ERROR(MPI_Group_range_incl(world, 1, (int[][3]){{0, 1, -1}}, &result), MPI_ERR_ARG, "other way");
    CHECK_CLASS(MPI_Group_range_excl(world, 1, (int[][3]){{0, 0x7fffffff, 1}}, &result), MPI_ERR_RANK);
    CHECK_ERROR(MPI_Group_translate_ranks(world, 1, &world_size, world, &translated), MPI_ERR_RANK, "ranks1[0]");
    MPI_Group_free(&world);
    CHECK_ERROR(MPI_Group_free(&stale), MPI_ERR_GROUP, "freed");
    return finish();
}

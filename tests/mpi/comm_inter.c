/* ranks: 2 3 7 */
/* Intercommunicators between the even and the odd ranks are made, copied, divided and merged. */
#include "collective.h"

static int odd;

/* Checks and frees an intercommunicator whose remote group is the world ranks from `first` to before `end`, by twos. */
static void check_remote(const char *name, MPI_Comm comm, int first, int end) {
    CASE("%s", name);
    Team team = team_of(comm);
    MPI_Request sends[MAX_RANKS];
    int members = 0, size, seen[MAX_RANKS];
    for (int id = first; id < end; id += 2) CHECK_EQ(team.peers[members++], id);
    MPI_Comm_remote_size(comm, &size);
    CHECK(team.inter && size == members);
    for (int i = 0; i < size; i++) MPI_Issend(&world_rank, 1, MPI_INT, i, 0, comm, &sends[i]);
    for (int i = 0; i < size; i++) {
        MPI_Status status;
        MPI_Recv(seen, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, &status);
        CHECK_EQ(seen[0], team.peers[status.MPI_SOURCE]);
    }
    MPI_Waitall(size, sends, MPI_STATUSES_IGNORE);
    MPI_Barrier(comm);
    MPI_Allgather(&world_rank, 1, MPI_INT, seen, 1, MPI_INT, comm);
    CHECK(!memcmp(seen, team.peers, size * sizeof(int)));
    MPI_Comm_free(&comm);
}

static void merge(MPI_Comm inter, int even_high, int odd_high) {
    CASE("merge with high %d and %d", even_high, odd_high);
    MPI_Comm merged;
    MPI_Intercomm_merge(inter, odd ? odd_high : even_high, &merged);
    Team team = team_of(merged);
    int seen[MAX_RANKS], id = !even_high == !odd_high ? team.peers[0] : !odd_high;
    MPI_Allgather(&world_rank, 1, MPI_INT, seen, 1, MPI_INT, merged);
    CHECK(!team.inter && team.size == world_size);
    for (int i = 0; i < world_size; i++, id = id + 2 < world_size ? id + 2 : 1 - id % 2)
        CHECK(team.peers[i] == id && seen[i] == id);
    MPI_Comm_free(&merged);
}

int main(void) {
    start();
    odd = world_rank % 2;
    MPI_Comm side, inter, comm;
    MPI_Group group, leader;
    int result, last_even = (world_size - 1) / 2;
    MPI_Comm_split(MPI_COMM_WORLD, odd, 0, &side);
    /* The bridge and the remote leader matter only to the leaders. */
    int leads = world_rank == (odd ? 1 : 2 * last_even);
    MPI_Intercomm_create(side, odd ? 0 : last_even, leads ? MPI_COMM_WORLD : MPI_COMM_NULL,
                         !leads ? -99
                         : odd  ? 2 * last_even
                                : 1,
                         9, &inter);
    CHECK_EQ(team_of(inter).rank, world_rank / 2);

    MPI_Comm_dup(inter, &comm);
    MPI_Comm_compare(inter, comm, &result), CHECK_EQ(result, MPI_CONGRUENT);
    MPI_Comm_compare(inter, side, &result), CHECK_EQ(result, MPI_UNEQUAL);
    check_remote("duplicate", comm, !odd, world_size);
    MPI_Comm_idup(inter, &comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    check_remote("nonblocking duplicate", comm, !odd, world_size);

    /* A colour that only one side has gives no communicator. */
    MPI_Comm_split(inter, world_rank / 2, 0, &comm);
    if ((world_rank ^ 1) < world_size) check_remote("pairs", comm, world_rank ^ 1, (world_rank ^ 1) + 1);
    else CHECK(comm == MPI_COMM_NULL);

    MPI_Comm_group(inter, &group);
    MPI_Group_incl(group, 1, (int[]){0}, &leader);
    MPI_Comm_create(inter, odd ? group : leader, &comm);
    if (odd || world_rank == 0) check_remote("one and all", comm, !odd, odd ? 1 : world_size);
    else CHECK(comm == MPI_COMM_NULL);
    MPI_Comm_create(inter, odd ? group : MPI_GROUP_EMPTY, &comm);
    CHECK(comm == MPI_COMM_NULL);
    MPI_Group_free(&group), MPI_Group_free(&leader);

    merge(inter, 0, 1), merge(inter, 7, 0), merge(inter, 0, 0), merge(inter, 1, 2);
    MPI_Comm_free(&side);
    check_remote("original", inter, !odd, world_size);
    return finish();
}

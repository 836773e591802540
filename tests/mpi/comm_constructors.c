/* ranks: 1 2 3 7 19 */
/* Each way to make an intracommunicator gives the right members in the right order, and a message space of its own. */
#include "collective.h"

static const MPI_Comm world = MPI_COMM_WORLD;

/* Checks and frees a communicator of the world ranks first, first + step, ... that lie in the world. */
static void check_members(const char *name, MPI_Comm comm, int first, int step) {
    CASE("%s", name);
    Team team = team_of(comm);
    int members = 0, seen[MAX_RANKS], previous, found;
    for (int id = first; id >= 0 && id < world_size; id += step) CHECK_EQ(team.peers[members++], id);
    CHECK(!team.inter && team.size == members && team.peers[team.rank] == world_rank);
    MPI_Allgather(&world_rank, 1, MPI_INT, seen, 1, MPI_INT, comm);
    CHECK(!memcmp(seen, team.peers, members * sizeof(int)));

    MPI_Status status;
    MPI_Isend(&world_rank, 1, MPI_INT, (team.rank + 1) % members, 0, comm, &request);
    MPI_Probe(MPI_ANY_SOURCE, 0, comm, &status);
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, world, &found, MPI_STATUS_IGNORE);
    CHECK(!found);
    CHECK_EQ(status.MPI_SOURCE, (team.rank + members - 1) % members);
    MPI_Recv(&previous, 1, MPI_INT, status.MPI_SOURCE, 0, comm, MPI_STATUS_IGNORE);
    CHECK_EQ(previous, team.peers[status.MPI_SOURCE]);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_free(&comm);
    CHECK(comm == MPI_COMM_NULL);
}

static int compare(MPI_Comm a, MPI_Comm b) {
    int result;
    MPI_Comm_compare(a, b, &result);
    return result;
}

static void duplicates(void) {
    MPI_Comm comms[4];
    MPI_Request requests[2];
    /* Ranks that have made different numbers of communicators still agree on the next one. */
    for (int i = 0; i < world_rank; i++)
        MPI_Comm_dup(MPI_COMM_SELF, comms), check_members("self", comms[0], world_rank, world_size);
    MPI_Comm_idup(world, &comms[0], &requests[0]);
    MPI_Comm_dup(world, &comms[1]);
    MPI_Comm_idup_with_info(world, MPI_INFO_NULL, &comms[2], &requests[1]);
    MPI_Comm_dup_with_info(comms[1], MPI_INFO_NULL, &comms[3]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(compare(world, world) == MPI_IDENT && compare(comms[0], comms[3]) == MPI_CONGRUENT);
    for (int i = 0; i < 4; i++) check_members("duplicate", comms[i], 0, 1);
}

static void splits(void) {
    MPI_Comm comm, part;
    int last = world_size - 1;
    MPI_Comm_split(world, world_rank % 3 * 1000000000, 5, &comm);
    CHECK_EQ(compare(world, comm), last ? MPI_UNEQUAL : MPI_CONGRUENT);
    check_members("equal keys", comm, world_rank % 3, 3);

    MPI_Comm_split(world, 0, -world_rank * 100000000, &comm);
    CHECK_EQ(compare(world, comm), last ? MPI_SIMILAR : MPI_CONGRUENT);
    MPI_Comm_split(comm, (last - world_rank) % 2 ? MPI_UNDEFINED : 1, 0, &part);
    check_members("reversed", comm, last, -1);
    if ((last - world_rank) % 2) CHECK(part == MPI_COMM_NULL);
    else check_members("split of a split", part, last, -2);

    /* Several hosts are comm_hardware.c's. */
    if (!is_one_host()) return;
    MPI_Comm_split_type(world, MPI_COMM_TYPE_SHARED, -world_rank, MPI_INFO_NULL, &comm);
    check_members("shared", comm, last, -1);
    MPI_Comm_split_type(world, world_rank % 2 ? MPI_UNDEFINED : MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm);
    if (world_rank % 2) CHECK(comm == MPI_COMM_NULL);
    else check_members("shared among some", comm, 0, 2);
}

static void splits_by_hardware(void) {
    if (!is_one_host()) return;
    MPI_Comm comm;
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_hw_resource_type", "mpi_shared_memory");
    MPI_Comm_split_type(world, MPI_COMM_TYPE_HW_GUIDED, 0, info, &comm);
    check_members("guided by hardware", comm, 0, 1);
    MPI_Comm_split_type(world, MPI_COMM_TYPE_RESOURCE_GUIDED, 0, info, &comm);
    check_members("guided by resource", comm, 0, 1);
    MPI_Info_set(info, "mpi_hw_resource_type", "no such thing");
    MPI_Comm_split_type(world, MPI_COMM_TYPE_HW_GUIDED, 0, info, &comm);
    CHECK(comm == MPI_COMM_NULL);
    MPI_Info_free(&info);
    MPI_Comm_split_type(world, MPI_COMM_TYPE_HW_UNGUIDED, 0, MPI_INFO_NULL, &comm);
    if (comm != MPI_COMM_NULL) CHECK(team_of(comm).size < world_size), MPI_Comm_free(&comm);
}

static void from_groups(void) {
    MPI_Comm comm, again;
    MPI_Group all, alike;
    int odd = world_rank % 2, top = world_size - 1 - (world_size - 1 - odd) % 2;
    MPI_Comm_group(world, &all);
    MPI_Group_range_incl(all, 1, (int[][3]){{top, odd, -2}}, &alike);
    MPI_Comm_create(world, alike, &comm);
    check_members("disjoint groups", comm, top, -2);
    MPI_Comm_create(world, odd ? MPI_GROUP_EMPTY : alike, &comm);
    if (odd) CHECK(comm == MPI_COMM_NULL);
    else check_members("one group", comm, top, -2);

    /* Only the members take part, and the tag may be used again. */
    if (odd) MPI_Comm_create_group(world, MPI_GROUP_EMPTY, 0, &comm), CHECK(comm == MPI_COMM_NULL);
    else {
        MPI_Comm_create_group(world, alike, 3, &comm);
        MPI_Comm_create_group(world, alike, 3, &again);
        check_members("members only", comm, top, -2), check_members("members again", again, top, -2);
    }
    MPI_Comm_dup(world, &comm);
    check_members("after members only", comm, 0, 1);
    MPI_Group_free(&all), MPI_Group_free(&alike);
}

int main(void) {
    start();
    duplicates();
    splits();
    splits_by_hardware();
    from_groups();
    return finish();
}

/* ranks: 1 2 5 */
/* variants: TUTTI_MEMORY_ALLOC_KINDS=cuda,mpi:alloc_mem */
/* Process sets, hints, buffers and intercommunicators of sessions. */
#include "session.h"

static void process_sets(MPI_Session session) {
    const char *names[] = {"mpi://WORLD", "tutti://APP", "mpi://SELF"};
    int count, kept_room = MPI_MAX_PSET_NAME_LEN;
    MPI_Session_get_num_psets(session, MPI_INFO_NULL, &count);
    CHECK_EQ(count, LENGTH(names));
    for (int n = 0; n < count; n++) {
        char name[MPI_MAX_PSET_NAME_LEN], size[12];
        int room = 0;
        MPI_Session_get_nth_pset(session, MPI_INFO_NULL, n, &room, NULL);
        CHECK_EQ(room, strlen(names[n]) + 1);
        MPI_Session_get_nth_pset(session, MPI_INFO_NULL, n, &kept_room, name);
        CHECK_STR(name, names[n]);
        CHECK_EQ(kept_room, room);
        MPI_Info info;
        MPI_Session_get_pset_info(session, name, &info);
        sprintf(size, "%d", n == 2 ? 1 : world_size);
        check_hint(info, "mpi_size", size);
        room = 4;
        MPI_Session_get_nth_pset(session, MPI_INFO_NULL, n, &room, name);
        CHECK(strlen(name) == 3 && !strncmp(name, names[n], 3));
        CHECK_EQ(room, kept_room);
    }
}

static void hints(MPI_Session plain) {
    MPI_Info wishes, info;
    MPI_Session_get_info(plain, &info);
    check_hint(info, "mpi_memory_alloc_kinds", getenv("TUTTI_MEMORY_ALLOC_KINDS") ? "mpi,system,mpi:alloc_mem" : "mpi,system");

    MPI_Info_create(&wishes);
    MPI_Info_set(wishes, "thread_level", "MPI_THREAD_FUNNELED");
    MPI_Info_set(wishes, "mpi_memory_alloc_kinds", "system,mpi:win_allocate,mpi:other,rocm");
    MPI_Session session;
    MPI_Session_init(wishes, MPI_ERRORS_RETURN, &session);
    MPI_Session_get_info(session, &info);
    check_hint(info, "thread_level", "MPI_THREAD_FUNNELED");

    MPI_Comm comm = comm_of(session, 0, world_size - 1);
    MPI_Comm_get_info(comm, &info);
    check_hint(info, "mpi_memory_alloc_kinds", "mpi,system,mpi:win_allocate");
    const char *assertions[][2] = {{"system,mpi:alloc_mem", "system,mpi:alloc_mem"}, {"system,rocm", "(not set)"}};
    for (int i = 0; i < LENGTH(assertions); i++) {
        MPI_Info_set(wishes, "mpi_assert_memory_alloc_kinds", assertions[i][0]);
        MPI_Comm_set_info(comm, wishes);
        MPI_Comm_get_info(comm, &info);
        check_hint(info, "mpi_assert_memory_alloc_kinds", assertions[i][1]);
    }
    MPI_Info_free(&wishes);
    MPI_Comm_free(&comm);
    MPI_Session_finalize(&session);
}

/* The session's buffer serves every communicator that descends from it, and no other. */
static void buffers(MPI_Session session) {
    MPI_Session other = open_session();
    MPI_Comm parent = comm_of(session, 0, world_size - 1), stranger = comm_of(other, 0, world_size - 1), child;
    MPI_Comm_split(parent, world_rank, 0, &child);
    char room[1000];
    void *back;
    int value = 7, size;
    MPI_Session_attach_buffer(session, room, sizeof room);
    CHECK_OK(MPI_Bsend(&value, 1, MPI_INT, 0, 0, child));
    CHECK_CLASS(MPI_Bsend(&value, 1, MPI_INT, 0, 0, stranger), MPI_ERR_BUFFER);
    MPI_Recv(&size, 1, MPI_INT, 0, 0, child, MPI_STATUS_IGNORE);
    CHECK_EQ(size, 7);
    MPI_Request flush;
    CHECK_OK(MPI_Session_iflush_buffer(session, &flush));
    MPI_Wait(&flush, MPI_STATUS_IGNORE);
    CHECK_OK(MPI_Session_flush_buffer(session));
    MPI_Session_detach_buffer(session, &back, &size);
    CHECK(back == room && size == sizeof room);

    MPI_Count large;
    MPI_Session_attach_buffer_c(other, MPI_BUFFER_AUTOMATIC, 0);
    MPI_Session_detach_buffer_c(other, &back, &large);
    CHECK(back == MPI_BUFFER_AUTOMATIC && large == 0);
    MPI_Session_finalize(&other);
}

static void two_groups(MPI_Session session) {
    int half = world_size / 2, is_low = world_rank < half, sum;
    MPI_Group low = ranks_of(session, 0, half - 1), high = ranks_of(session, half, world_size - 1);
    MPI_Comm inter;
    /* The low group's leader is its last rank, and the high group's its first. */
    CHECK_OK(MPI_Intercomm_create_from_groups(is_low ? low : high, is_low ? half - 1 : 0, is_low ? high : low,
                                              is_low ? 0 : half - 1, "halves", MPI_INFO_NULL, MPI_ERRORS_RETURN, &inter));
    MPI_Allreduce(&world_rank, &sum, 1, MPI_INT, MPI_SUM, inter);
    int of_low = half * (half - 1) / 2;
    CHECK_EQ(sum, is_low ? world_size * (world_size - 1) / 2 - of_low : of_low);
    MPI_Comm_free(&inter);
    CHECK_OK(MPI_Intercomm_create_from_groups(low, 0, MPI_GROUP_EMPTY, 0, "none", MPI_INFO_NULL, MPI_ERRORS_RETURN, &inter));
    CHECK(inter == MPI_COMM_NULL);
}

int main(void) {
    MPI_Session session = open_session();
    CHECK_CONVERSIONS(Session, session);
    process_sets(session);
    hints(session);
    buffers(session);
    if (world_size > 1) two_groups(session);
    return MPI_Session_finalize(&session);
}

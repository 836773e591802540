/* ranks: 2 */
#include "session.h"

static int calls;
static MPI_Session culprit;

static void count_call(MPI_Session *session, int *code, ...) {
    (void)code;
    calls++;
    culprit = *session;
}

int main(void) {
    setenv("TUTTI_INITIAL_ERRHANDLER", "mpi_errors_return", 1);
    MPI_Errhandler handler, got;
    MPI_Session session;
    MPI_Info info;
    MPI_Session_create_errhandler(count_call, &handler);
    MPI_Info_create(&info);
    MPI_Info_set(info, "thread_level", "many");
    CHECK_ERROR(MPI_Session_init(info, handler, &session), MPI_ERR_INFO_VALUE, "thread_level is \"many\"");
    CHECK(calls == 1 && culprit == MPI_SESSION_NULL && session == MPI_SESSION_NULL);

    session = open_session();
    MPI_Session_set_errhandler(session, handler);
    MPI_Session_get_errhandler(session, &got);
    CHECK(got == handler);
    MPI_Group group;
    int number = 0;
    CHECK_ERROR(MPI_Group_from_session_pset(session, "mpi://ALL", &group), MPI_ERR_ARG, "one of mpi://WORLD");
    CHECK_ERROR(MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 9, &number, NULL), MPI_ERR_ARG, "n is 9");
    CHECK_OK(MPI_Session_call_errhandler(session, MPI_ERR_OTHER));
    CHECK(calls == 4 && culprit == session);

    MPI_Comm comm;
    group = ranks_of(session, 1 - world_rank, 1 - world_rank);
    CHECK_ERROR(MPI_Comm_create_from_group(group, "", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm), MPI_ERR_GROUP, "not in group");
    CHECK_ERROR(MPI_Comm_size(MPI_COMM_WORLD, &number), MPI_ERR_COMM, "only from MPI_Init to MPI_Finalize");
    CHECK_ERROR(MPI_Finalize(), MPI_ERR_OTHER, "MPI_Init has not been called");

    MPI_Session second = open_session(), stale = second;
    MPI_Session_finalize(&second);
    CHECK_ERROR(MPI_Session_get_info(stale, &info), MPI_ERR_SESSION, "has been freed");
    MPI_Session_finalize(&session);
    CHECK_ERROR(MPI_Group_size(group, &number), MPI_ERR_OTHER, "every session has been finalised");
    return 0;
}

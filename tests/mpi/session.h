/* What the tests of sessions share. */
#pragma once

#include "check.h"

static inline MPI_Session open_session(void) {
    MPI_Session session;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session);
    MPI_Group everybody;
    CHECK_OK(MPI_Group_from_session_pset(session, "mpi://WORLD", &everybody));
    MPI_Group_rank(everybody, &world_rank);
    MPI_Group_size(everybody, &world_size);
    MPI_Group_free(&everybody);
    return session;
}

/* The world's ranks from first to last. */
static inline MPI_Group ranks_of(MPI_Session session, int first, int last) {
    MPI_Group everybody, part;
    int range[1][3] = {{first, last, 1}};
    CHECK_OK(MPI_Group_from_session_pset(session, "mpi://WORLD", &everybody));
    MPI_Group_range_incl(everybody, 1, range, &part);
    MPI_Group_free(&everybody);
    return part;
}

static inline MPI_Comm comm_of(MPI_Session session, int first, int last) {
    MPI_Group group = ranks_of(session, first, last);
    MPI_Comm comm;
    CHECK_OK(MPI_Comm_create_from_group(group, "tutti.test", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm));
    MPI_Group_free(&group);
    return comm;
}

/* Checks a key's value, and frees the info object. */
static inline void check_hint(MPI_Info info, const char *key, const char *expected) {
    char value[200] = "(not set)";
    int room = sizeof value, flag;
    MPI_Info_get_string(info, key, &room, value, &flag);
    CHECK_STR(value, expected);
    MPI_Info_free(&info);
}

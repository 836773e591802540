/* ranks: 2 5 */
/* Groups meet by a port, a name or a socket, again and again, in one job and in two. */
#include "spawn.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static void meet_by_name(const char *service, int is_server, MPI_Comm local, MPI_Comm both, int size) {
    char port[MPI_MAX_PORT_NAME] = "";
    int rank;
    MPI_Comm inter;
    MPI_Comm_rank(local, &rank);
    if (is_server && rank == 0) {
        MPI_Open_port(MPI_INFO_NULL, port);
        MPI_Publish_name(service, MPI_INFO_NULL, port);
    }
    MPI_Barrier(both);
    if (!is_server && rank == 0) MPI_Lookup_name(service, MPI_INFO_NULL, port);
    for (int round = 0; round < 2; round++) {
        (is_server ? MPI_Comm_accept : MPI_Comm_connect)(rank ? NULL : port, MPI_INFO_NULL, 0, local, &inter);
        exercise_merged(inter, size);
        MPI_Comm_disconnect(&inter);
    }
    if (is_server && rank == 0) {
        MPI_Unpublish_name(service, MPI_INFO_NULL, port);
        MPI_Close_port(port);
    }
}

/* Rank 0 of each side of `both` calls it. The socket is as it was afterwards. */
static void meet_by_socket(const char *name, int is_server, MPI_Comm both) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    strcpy(address.sun_path + 1, name);
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (is_server) CHECK(!bind(fd, (struct sockaddr *)&address, sizeof address) && !listen(fd, 1));
    MPI_Sendrecv(NULL, 0, MPI_INT, 0, 0, NULL, 0, MPI_INT, 0, 0, both, MPI_STATUS_IGNORE);
    if (is_server) fd = accept(fd, NULL, NULL);
    else CHECK(!connect(fd, (struct sockaddr *)&address, sizeof address));
    MPI_Comm inter;
    MPI_Comm_join(fd, &inter);
    char byte = 0;
    CHECK(write(fd, "x", 1) == 1 && read(fd, &byte, 1) == 1 && byte == 'x');
    exercise_merged(inter, 2);
    MPI_Comm_disconnect(&inter);
}

int main(int argc, char **argv) {
    (void)argc;
    start();
    MPI_Comm other = parent_comm(), half;
    int is_parent = other == MPI_COMM_NULL, remote;
    char service[MPI_MAX_PORT_NAME];
    if (is_parent) {
        /* A name that no other run of this test has. */
        MPI_Open_port(MPI_INFO_NULL, service);
        service[40] = 0;
        MPI_Bcast(service, sizeof service, MPI_CHAR, 0, MPI_COMM_WORLD);
        MPI_Comm_split(MPI_COMM_WORLD, world_rank % 2, 0, &half);
        meet_by_name(service, world_rank % 2, half, MPI_COMM_WORLD, world_size);
        other = spawn_with(argv[0], service, 2, MPI_COMM_WORLD);
    } else {
        strcpy(service, argv[1]);
    }
    MPI_Comm_remote_size(other, &remote);
    meet_by_name(service, !is_parent, MPI_COMM_WORLD, other, world_size + remote);
    if (world_rank == 0) meet_by_socket(service, is_parent, other);
    MPI_Comm_disconnect(&other);
    return finish();
}

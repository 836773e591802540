/* ranks: 1 3 */
/* What cannot be started or reached gives every rank the right class, and the job goes on. */
#include "spawn.h"

static int spawn(const char *command, int count, MPI_Info info, int root) {
    MPI_Comm children = MPI_COMM_WORLD;
    int codes[2] = {0}, code = MPI_Comm_spawn(command, MPI_ARGV_NULL, count, info, root, MPI_COMM_WORLD,
                                              &children, codes);
    CHECK(children == MPI_COMM_NULL);
    if (count == 2) CHECK(codes[0] == MPI_ERR_SPAWN && codes[1] == MPI_ERR_SPAWN);
    return code;
}

static int connect_to(const char *port, MPI_Info info) {
    MPI_Comm server;
    return MPI_Comm_connect(port, info, 0, MPI_COMM_WORLD, &server);
}

/* What follows the slash in a port's name lets anybody connect, so no message shows it. */
static void check_secret_is_kept(int code, const char *port) {
    char message[MPI_MAX_ERROR_STRING], start[9] = {0};
    int length;
    const char *card = strchr(port, '/');
    MPI_Error_string(code, message, &length);
    CHECK(strstr(message, "tutti-port-"));
    if (card) CHECK(!strstr(message, memcpy(start, card, 8)));
}

int main(void) {
    start();
    return_errors();
    MPI_Info none = MPI_INFO_NULL;
    CHECK_ERROR(spawn("./no-such-program", 2, none, 0), MPI_ERR_SPAWN, "no-such-program: no such file");
    CHECK_ERROR(spawn("true", 2, none, 0), MPI_ERR_SPAWN, "without calling MPI_Init");
    CHECK_ERROR(spawn("false", 2, none, 0), MPI_ERR_SPAWN, "exited with status 1");
    CHECK_ERROR(spawn("true", 2, info_with("wdir", "/no/such"), 0), MPI_ERR_SPAWN, "/no/such");
    CHECK_ERROR(spawn("true", 1, info_with("host", "no name"), 0), MPI_ERR_SPAWN, "no name");
    CHECK_ERROR(spawn("true", 1, info_with("soft", "3"), 0), MPI_ERR_SPAWN, "soft");
    CHECK_ERROR(spawn("true", 1, info_with("env", "A"), 0), MPI_ERR_INFO_VALUE, "NAME=VALUE");
    CHECK_ERROR(spawn(NULL, 1, none, 0), MPI_ERR_ARG, "command");
    CHECK_ERROR(spawn("true", -1, none, 0), MPI_ERR_ARG, "maxprocs is -1");
    CHECK_CLASS(spawn("true", 1, none, world_size), MPI_ERR_ROOT);

    char port[MPI_MAX_PORT_NAME];
    MPI_Comm comm = MPI_COMM_WORLD, client;
    MPI_Open_port(none, port);
    CHECK_ERROR(connect_to(port, info_with("timeout", "0.01")), MPI_ERR_PORT, "nobody has called");
    CHECK_CLASS(connect_to(port, info_with("timeout", "soon")), MPI_ERR_INFO_VALUE);
    /* The client that has given up is not accepted. */
    CHECK_CLASS(MPI_Comm_accept(port, info_with("timeout", "0.01"), 0, comm, &client), MPI_ERR_PORT);
    CHECK_OK(MPI_Close_port(port));
    CHECK_ERROR(connect_to(port, none), MPI_ERR_PORT, "closed");
    CHECK_ERROR(connect_to("nonsense", none), MPI_ERR_PORT, "nonsense");
    CHECK_CLASS(MPI_Comm_accept(port, none, 0, comm, &client), MPI_ERR_PORT);
    CHECK_CLASS(MPI_Close_port(port), MPI_ERR_PORT);
    check_secret_is_kept(MPI_Close_port(port), port);

    CHECK_CLASS(MPI_Lookup_name(port, none, port), MPI_ERR_NAME);
    CHECK_CLASS(MPI_Unpublish_name(port, none, port), MPI_ERR_SERVICE);
    CHECK_OK(MPI_Publish_name(port, none, "first"));
    CHECK_ERROR(MPI_Publish_name(port, none, "second"), MPI_ERR_SERVICE, "already");
    CHECK_ERROR(MPI_Unpublish_name(port, none, "second"), MPI_ERR_SERVICE, "first");
    CHECK_OK(MPI_Unpublish_name(port, none, "first"));
    CHECK_OK(MPI_Publish_name(port, none, "second"));

    char service[MPI_MAX_PORT_NAME];
    snprintf(service, sizeof service, "%.32s", port + strlen("tutti-port-"));
    CHECK_OK(MPI_Publish_name(service, none, port));
    check_secret_is_kept(MPI_Unpublish_name(service, none, "another"), port);

    CHECK_ERROR(MPI_Comm_join(-1, &client), MPI_ERR_ARG, "fd is -1");
    CHECK_ERROR(MPI_Comm_join(1, &client), MPI_ERR_ARG, "fd is 1");
    CHECK_CLASS(MPI_Comm_disconnect(&comm), MPI_ERR_COMM);
    return finish();
}

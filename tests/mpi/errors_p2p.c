/* ranks: 1 2 */
/* A bad argument to a point-to-point call gives its class and its name, and has no effect. */
#include "message.h"

static int data[4], flag, number;
static MPI_Request request;
static MPI_Status status;

#define INT data, 1, MPI_INT

/* The checks of any call that starts with a buffer, a count, a datatype, a rank, a tag and a communicator. */
#define CHECK_ENVELOPE(call, peer, ...)                                                                      \
    do {                                                                                                     \
        CHECK_ERROR(call(NULL, 1, MPI_INT, 0, 0, WORLD, ##__VA_ARGS__), MPI_ERR_BUFFER, "buf");              \
        CHECK_ERROR(call(MPI_IN_PLACE, 1, MPI_INT, 0, 0, WORLD, ##__VA_ARGS__), MPI_ERR_BUFFER, "buf");      \
        CHECK_ERROR(call(data, -1, MPI_INT, 0, 0, WORLD, ##__VA_ARGS__), MPI_ERR_COUNT, "count is -1");      \
        CHECK_ERROR(call(data, 1, MPI_DATATYPE_NULL, 0, 0, WORLD, ##__VA_ARGS__), MPI_ERR_TYPE, "datatype"); \
        CHECK_ERROR(call(data, 1, uncommitted, 0, 0, WORLD, ##__VA_ARGS__), MPI_ERR_TYPE, "commit");         \
        CHECK_ERROR(call(INT, world_size, 0, WORLD, ##__VA_ARGS__), MPI_ERR_RANK, peer);                     \
        CHECK_ERROR(call(INT, -9, 0, WORLD, ##__VA_ARGS__), MPI_ERR_RANK, peer " is -9");                    \
        CHECK_ERROR(call(INT, 0, -9, WORLD, ##__VA_ARGS__), MPI_ERR_TAG, "tag is -9");                       \
        CHECK_ERROR(call(INT, 0, 0, MPI_COMM_NULL, ##__VA_ARGS__), MPI_ERR_COMM, "comm");                    \
    } while (0)

static void envelopes(void) {
    MPI_Datatype uncommitted;
    MPI_Type_contiguous(2, MPI_INT, &uncommitted);
    CHECK_ENVELOPE(MPI_Send, "dest");
    CHECK_ENVELOPE(MPI_Ssend, "dest");
    CHECK_ENVELOPE(MPI_Bsend, "dest");
    CHECK_ENVELOPE(MPI_Rsend_c, "dest");
    CHECK_ENVELOPE(MPI_Isend, "dest", &request);
    CHECK_ENVELOPE(MPI_Send_init, "dest", &request);
    CHECK_ENVELOPE(MPI_Recv, "source", &status);
    CHECK_ENVELOPE(MPI_Irecv, "source", &request);
    CHECK_ENVELOPE(MPI_Recv_init, "source", &request);
    MPI_Type_free(&uncommitted);
    CHECK_ERROR(MPI_Send(INT, MPI_ANY_SOURCE, 0, WORLD), MPI_ERR_RANK, "dest");
    CHECK_ERROR(MPI_Send(INT, 0, MPI_ANY_TAG, WORLD), MPI_ERR_TAG, "tag");
    CHECK_ERROR(MPI_Send(INT, 0, 0, (MPI_Comm)MPI_INT), MPI_ERR_COMM, "comm");
    CHECK_ERROR(MPI_Send_c(data, (MPI_Count)1 << 62, MPI_INT, 0, 0, WORLD), MPI_ERR_COUNT, "buf");
    CHECK_ERROR(MPI_Isend(INT, 0, 0, WORLD, NULL), MPI_ERR_ARG, "request");
#if !defined(MPI_ABI_VERSION) && !defined(TUTTI_OPEN_MPI_ABI) /* There MPI_STATUS_IGNORE is a null pointer. */
    CHECK_ERROR(MPI_Recv(INT, 0, 0, WORLD, NULL), MPI_ERR_ARG, "status");
#endif
    CHECK_ERROR(MPI_Sendrecv(INT, 0, 0, data + 1, -1, MPI_INT, 0, 0, WORLD, &status), MPI_ERR_COUNT, "recvcount");
    CHECK_ERROR(MPI_Sendrecv(INT, 0, -9, data + 1, 1, MPI_INT, 0, 0, WORLD, &status), MPI_ERR_TAG, "sendtag");
    CHECK_ERROR(MPI_Sendrecv_replace(INT, 0, 0, 0, -9, WORLD, &status), MPI_ERR_TAG, "recvtag");
    CHECK_ERROR(MPI_Isendrecv_replace(INT, 0, 0, 99, 0, WORLD, &request), MPI_ERR_RANK, "source is 99");
    CHECK_ERROR(MPI_Probe(99, 0, WORLD, &status), MPI_ERR_RANK, "source is 99");
    CHECK_ERROR(MPI_Iprobe(0, -9, WORLD, &flag, &status), MPI_ERR_TAG, "tag is -9");
    CHECK_ERROR(MPI_Iprobe(0, 0, WORLD, NULL, &status), MPI_ERR_ARG, "flag");
    CHECK_ERROR(MPI_Get_count(&status, MPI_DATATYPE_NULL, &number), MPI_ERR_TYPE, "datatype");
}

static void matched_messages(void) {
    MPI_Message held = MPI_MESSAGE_NULL;
    CHECK_ERROR(MPI_Mrecv(INT, &held, &status), MPI_ERR_REQUEST, "message");
    MPI_Isend(&world_size, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &request);
    MPI_Mprobe(0, 0, MPI_COMM_SELF, &held, &status);
    CHECK_ERROR(MPI_Mrecv(data, -1, MPI_INT, &held, &status), MPI_ERR_COUNT, "count");
    CHECK_OK(MPI_Mrecv(INT, &held, &status));
    CHECK_EQ(data[0], world_size);
    MPI_Wait(&request, &status);
}

static void buffers(void) {
    static char space[200], big[1000];
    void *back;
    CHECK_ERROR(MPI_Bsend(INT, 0, 0, WORLD), MPI_ERR_BUFFER, "attach");
    CHECK_ERROR(MPI_Buffer_attach(space, -1), MPI_ERR_ARG, "size is -1");
    CHECK_ERROR(MPI_Buffer_attach(NULL, 200), MPI_ERR_BUFFER, "buffer");
    CHECK_OK(MPI_Buffer_attach(space, sizeof space));
    CHECK_ERROR(MPI_Buffer_attach(big, sizeof big), MPI_ERR_BUFFER, "already");
    CHECK_ERROR(MPI_Bsend(big, sizeof big, MPI_BYTE, 0, 0, WORLD), MPI_ERR_BUFFER, "200");
    CHECK_OK(MPI_Buffer_detach(&back, &number));
}

static void requests(void) {
    MPI_Request pair[2], stale, null = MPI_REQUEST_NULL;
    MPI_Status statuses[2];
    MPI_Irecv(INT, MPI_PROC_NULL, 0, WORLD, &request);
    CHECK_ERROR(MPI_Start(&request), MPI_ERR_REQUEST, "persistent");
    MPI_Wait(&request, &status);
    MPI_Recv_init(INT, 0, 0, WORLD, &request);
    MPI_Start(&request);
    CHECK_ERROR(MPI_Start(&request), MPI_ERR_REQUEST, "active");
    CHECK_ERROR(MPI_Grequest_complete(request), MPI_ERR_REQUEST, "request");
    MPI_Cancel(&request), MPI_Wait(&request, &status);
    stale = request;
    MPI_Request_free(&request);
    CHECK_ERROR(MPI_Wait(&stale, &status), MPI_ERR_REQUEST, "request");
    CHECK_ERROR(MPI_Waitall(2, (MPI_Request[]){null, stale}, statuses), MPI_ERR_REQUEST, "array_of_requests");
    CHECK_ERROR(MPI_Start(&null), MPI_ERR_REQUEST, "MPI_REQUEST_NULL");
    CHECK_ERROR(MPI_Cancel(&null), MPI_ERR_REQUEST, "MPI_REQUEST_NULL");
    CHECK_ERROR(MPI_Request_free(&null), MPI_ERR_REQUEST, "MPI_REQUEST_NULL");
    CHECK_ERROR(MPI_Wait(NULL, &status), MPI_ERR_ARG, "request");
    CHECK_ERROR(MPI_Test(&null, NULL, &status), MPI_ERR_ARG, "flag");
    CHECK_ERROR(MPI_Waitall(-1, &null, statuses), MPI_ERR_COUNT, "count is -1");
    CHECK_ERROR(MPI_Waitany(1, NULL, &number, &status), MPI_ERR_ARG, "array_of_requests");

    /* The same request twice is an error or is completed once. It is never freed twice. */
    MPI_Irecv(INT, 0, 0, MPI_COMM_SELF, &pair[0]);
    MPI_Send(&number, 1, MPI_INT, 0, 0, MPI_COMM_SELF);
    pair[1] = pair[0];
    CHECK(MPI_Waitall(2, pair, statuses) != MPI_SUCCESS || pair[0] == MPI_REQUEST_NULL);

    /* When one of several fails, each status says how its request fared. */
    for (int i = 0; i < 2; i++) {
        MPI_Irecv(&data[i], i, MPI_INT, 0, i, MPI_COMM_SELF, &pair[i]);
        MPI_Send(&number, 1, MPI_INT, 0, i, MPI_COMM_SELF);
        statuses[i].MPI_ERROR = -1;
    }
    CHECK_CLASS(MPI_Waitsome(2, pair, &number, (int[2]){0}, statuses), MPI_ERR_IN_STATUS);
    CHECK_EQ(number, 2);
    CHECK_ERROR(statuses[0].MPI_ERROR, MPI_ERR_TRUNCATE, "4 bytes");
    CHECK_OK(statuses[1].MPI_ERROR);
}

/* A call that returns a request's error still says which request was over. */
static void failed_request(int form) {
    CASE("form %d", form);
    MPI_Request pair[2] = {MPI_REQUEST_NULL};
    MPI_Status statuses[2];
    MPI_Irecv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_SELF, &pair[1]);
    MPI_Ssend(INT, 0, 0, MPI_COMM_SELF);
    flag = number = 0;
    if (form == 0) CHECK_CLASS(MPI_Test(&pair[1], &flag, &status), MPI_ERR_TRUNCATE);
    if (form == 1) CHECK_CLASS(MPI_Testall(2, pair, &flag, statuses), MPI_ERR_IN_STATUS);
    if (form == 2) CHECK_CLASS(MPI_Testany(2, pair, &number, &flag, &status), MPI_ERR_TRUNCATE);
    if (form == 3) CHECK_CLASS(MPI_Waitany(2, pair, &number, &status), MPI_ERR_TRUNCATE);
    CHECK(flag == (form < 3) && number == (form > 1) && pair[1] == MPI_REQUEST_NULL);
}

int main(void) {
    start();
    return_errors();
    envelopes();
    matched_messages();
    buffers();
    requests();
    for (int form = 0; form < 4; form++) failed_request(form);
    MPI_Barrier(WORLD);
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &flag, &status);
    CHECK(!flag);
    return finish();
}

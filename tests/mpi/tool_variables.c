/* ranks: 1 2 */
/* Control and performance variables, and the categories that they are in. */
#include "check.h"

typedef unsigned long long Value;

static MPI_T_cvar_handle control(const char *name) {
    MPI_T_cvar_handle handle;
    int index, count;
    CHECK_OK(MPI_T_cvar_get_index(name, &index));
    CHECK_OK(MPI_T_cvar_handle_alloc(index, NULL, &handle, &count));
    return handle;
}

static void before_init(void) {
    int index, length = 6, items, value, scope;
    char text[1024];
    MPI_Datatype datatype;
    MPI_T_enum choices;
    CHECK_EQ(MPI_T_cvar_get_index("TUTTI_CC", &index), MPI_T_ERR_INVALID_NAME);
    CHECK_OK(MPI_T_cvar_get_index("TUTTI_INITIAL_ERRHANDLER", &index));
    CHECK_OK(MPI_T_cvar_get_info(index, text, &length, NULL, &datatype, &choices, NULL, NULL, NULL, &scope));
    CHECK_STR(text, "TUTTI");
    CHECK(length == sizeof "TUTTI_INITIAL_ERRHANDLER" && datatype == MPI_INT && scope == MPI_T_SCOPE_LOCAL);
    CHECK_OK(MPI_T_enum_get_info(choices, &items, NULL, NULL));
    length = sizeof text;
    CHECK_OK(MPI_T_enum_get_item(choices, items - 1, &value, text, &length));
    CHECK_STR(text, "mpi_errors_return");
    CHECK_EQ(MPI_T_enum_get_item(choices, items, &value, NULL, NULL), MPI_T_ERR_INVALID_INDEX);

    MPI_T_cvar_handle handle = control("TUTTI_INITIAL_ERRHANDLER"), stale = handle;
    CHECK_EQ(MPI_T_cvar_write(handle, &items), MPI_T_ERR_INVALID);
    CHECK_EQ(MPI_T_cvar_write(handle, NULL), MPI_T_ERR_INVALID);
    CHECK_OK(MPI_T_cvar_write(handle, &value));
    CHECK_OK(MPI_T_cvar_read(handle, &items));
    CHECK_EQ(items, value);
    CHECK_OK(MPI_T_cvar_handle_free(&handle));
    CHECK(handle == MPI_T_CVAR_HANDLE_NULL);
    CHECK_EQ(MPI_T_cvar_read(stale, &value), MPI_T_ERR_INVALID_HANDLE);

    handle = control("TUTTI_MEMORY_ALLOC_KINDS");
    CHECK_OK(MPI_T_cvar_write(handle, "mpi:alloc_mem"));
    CHECK_OK(MPI_T_cvar_read(handle, text));
    CHECK_STR(text, "mpi:alloc_mem");
}

static MPI_T_pvar_session session;

static MPI_T_pvar_handle meter(const char *name, int class) {
    MPI_T_pvar_handle handle;
    MPI_Datatype datatype;
    int index, count, continuous;
    CHECK_OK(MPI_T_pvar_get_index(name, class, &index));
    CHECK_OK(MPI_T_pvar_get_info(index, NULL, NULL, NULL, NULL, &datatype, NULL, NULL, NULL, NULL, NULL, &continuous, NULL));
    CHECK(datatype == MPI_UNSIGNED_LONG_LONG && continuous == (class == MPI_T_PVAR_CLASS_LEVEL));
    CHECK_OK(MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count));
    CHECK_EQ(count, 1);
    return handle;
}

static Value reading(MPI_T_pvar_handle handle) {
    Value value;
    CHECK_OK(MPI_T_pvar_read(session, handle, &value));
    return value;
}

static void levels(void) {
    MPI_T_pvar_handle posted = meter("posted_receives", MPI_T_PVAR_CLASS_LEVEL);
    MPI_T_pvar_handle unexpected = meter("unexpected_messages", MPI_T_PVAR_CLASS_LEVEL);
    MPI_T_pvar_handle live = meter("live_requests", MPI_T_PVAR_CLASS_LEVEL);
    MPI_Request requests[3];
    for (int i = 0; i < 3; i++) MPI_Irecv(NULL, 0, MPI_INT, 0, i, MPI_COMM_SELF, &requests[i]);
    CHECK(reading(posted) == 3 && reading(live) == 3);
    for (int i = 3; i >= 0; i--) MPI_Send(NULL, 0, MPI_INT, 0, i, MPI_COMM_SELF);
    MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
    CHECK(reading(posted) == 0 && reading(live) == 0 && reading(unexpected) >= 1);
    MPI_Recv(NULL, 0, MPI_INT, 0, 3, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    CHECK_EQ(MPI_T_pvar_start(session, posted), MPI_T_ERR_PVAR_NO_STARTSTOP);
    CHECK_EQ(MPI_T_pvar_reset(session, posted), MPI_T_ERR_PVAR_NO_WRITE);
    CHECK_OK(MPI_T_pvar_handle_free(session, &posted));
    CHECK(posted == MPI_T_PVAR_HANDLE_NULL);
}

enum { LONG = 4 << 20 };

static void send_long(void) {
    static char out[LONG], in[LONG];
    MPI_Sendrecv(out, LONG, MPI_CHAR, 0, 0, in, LONG, MPI_CHAR, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
}

static void totals(void) {
    MPI_T_pvar_handle count = meter("offered_messages", MPI_T_PVAR_CLASS_COUNTER);
    MPI_T_pvar_handle bytes = meter("offered_bytes", MPI_T_PVAR_CLASS_AGGREGATE);
    send_long();
    CHECK_OK(MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES));
    send_long();
    CHECK_OK(MPI_T_pvar_stop(session, bytes));
    send_long();
    CHECK(reading(count) == 2 && reading(bytes) == LONG);
    Value value = 10;
    CHECK_OK(MPI_T_pvar_write(session, count, &value));
    send_long();
    CHECK_OK(MPI_T_pvar_readreset(session, count, &value));
    CHECK(value == 11 && reading(count) == 0);
    CHECK_OK(MPI_T_pvar_reset(session, MPI_T_PVAR_ALL_HANDLES));
    CHECK_EQ(reading(bytes), 0);
}

/* Everything is in exactly one category, but for the top one. */
static void categories(void) {
    int expected[4], seen[4] = {0}, indices[64], stamp, index;
    MPI_T_cvar_get_num(&expected[0]);
    MPI_T_pvar_get_num(&expected[1]);
    MPI_T_event_get_num(&expected[2]);
    MPI_T_category_get_num(&expected[3]);
    CHECK_OK(MPI_T_category_changed(&stamp));
    int (*list[])(int, int, int[]) = {MPI_T_category_get_cvars, MPI_T_category_get_pvars, MPI_T_category_get_events,
                                      MPI_T_category_get_categories};
    char found[4][64] = {{0}};
    for (int category = 0; category < expected[3]; category++) {
        char name[64];
        int counts[4], length = sizeof name;
        CHECK_OK(MPI_T_category_get_info(category, name, &length, NULL, NULL, &counts[0], &counts[1], &counts[3]));
        CHECK_OK(MPI_T_category_get_num_events(category, &counts[2]));
        CHECK(MPI_T_category_get_index(name, &index) == MPI_SUCCESS && index == category);
        for (int kind = 0; kind < 4; kind++) {
            CHECK_OK(list[kind](category, LENGTH(indices), indices));
            for (int i = 0; i < counts[kind]; i++) seen[kind] += !found[kind][indices[i]]++;
        }
    }
    for (int kind = 0; kind < 4; kind++) CHECK_EQ(seen[kind], expected[kind] - (kind == 3));
    CHECK_EQ(MPI_T_category_get_num_events(expected[3], &index), MPI_T_ERR_INVALID_INDEX);
}

int main(void) {
    int number = 0, provided;
    CHECK_EQ(MPI_T_cvar_get_num(&number), MPI_T_ERR_NOT_INITIALIZED);
    for (int i = 0; i < 2; i++) CHECK_OK(MPI_T_init_thread(MPI_THREAD_MULTIPLE, &provided));
    CHECK_EQ(provided, MPI_THREAD_MULTIPLE);
    CHECK_EQ(MPI_T_cvar_get_num(NULL), MPI_T_ERR_INVALID);
    before_init();
    CHECK_OK(MPI_T_pvar_session_create(&session));
    CHECK_EQ(reading(meter("connected_peers", MPI_T_PVAR_CLASS_LEVEL)), 0);

    start();
    CHECK_CLASS(MPI_Comm_size(MPI_COMM_NULL, &number), MPI_ERR_COMM);
    CHECK_ERROR(MPI_T_cvar_write(control("TUTTI_KERNEL_COPY"), &number), MPI_T_ERR_CVAR_SET_NEVER, "once MPI has started");
    levels();
    totals();
    CHECK_OK(finish());

    CHECK_OK(MPI_T_finalize());
    categories();
    MPI_T_pvar_session stale = session;
    CHECK_OK(MPI_T_pvar_session_free(&session));
    CHECK_EQ(MPI_T_pvar_start(stale, MPI_T_PVAR_ALL_HANDLES), MPI_T_ERR_INVALID_SESSION);
    CHECK_OK(MPI_T_finalize());
    CHECK_EQ(MPI_T_finalize(), MPI_T_ERR_NOT_INITIALIZED);
    return 0;
}

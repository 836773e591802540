/* ranks: 1 3 */
#include "check.h"

typedef struct {
    MPI_Count events, dropped, last_time, elements[3];
    MPI_T_event_instance instance;
    int is_freed;
} Log;

static void on_event(MPI_T_event_instance instance, MPI_T_event_registration registration, MPI_T_cb_safety safety, void *data) {
    Log *log = data;
    MPI_Count time, second;
    int source;
    CHECK(registration && safety == MPI_T_CB_REQUIRE_NONE && !log->is_freed);
    CHECK_OK(MPI_T_event_copy(instance, log->elements));
    CHECK(MPI_T_event_read(instance, 1, &second) == MPI_SUCCESS && second == log->elements[1]);
    CHECK_EQ(MPI_T_event_read(instance, 3, &second), MPI_T_ERR_INVALID_INDEX);
    CHECK(MPI_T_event_get_timestamp(instance, &time) == MPI_SUCCESS && time >= log->last_time);
    CHECK(MPI_T_event_get_source(instance, &source) == MPI_SUCCESS && source == 0);
    log->last_time = time;
    log->instance = instance;
    log->events++;
}

static void on_dropped(MPI_Count count, MPI_T_event_registration registration, int source, MPI_T_cb_safety safety, void *data) {
    CHECK(registration && source == 0 && safety == MPI_T_CB_REQUIRE_NONE);
    ((Log *)data)->dropped += count;
}

static void on_free(MPI_T_event_registration registration, MPI_T_cb_safety safety, void *data) {
    CHECK(registration && safety == MPI_T_CB_REQUIRE_NONE);
    ((Log *)data)->is_freed = 1;
}

static MPI_T_event_registration watch(const char *name, int elements, Log *log) {
    MPI_T_event_registration registration;
    MPI_Datatype datatypes[4];
    MPI_Aint displacements[4];
    MPI_T_enum names;
    MPI_Info hints[3];
    int index, count = 4;
    CHECK_OK(MPI_T_event_get_index(name, &index));
    CHECK_OK(MPI_T_event_get_info(index, NULL, NULL, NULL, datatypes, displacements, &count, &names, &hints[0], NULL, NULL, NULL));
    CHECK(count == elements && datatypes[1] == MPI_COUNT && displacements[1] == sizeof(MPI_Count));
    CHECK(MPI_T_enum_get_info(names, &count, NULL, NULL) == MPI_SUCCESS && count == elements);

    CHECK_OK(MPI_T_source_get_timestamp(0, &log->last_time));
    CHECK_OK(MPI_T_event_handle_alloc(index, NULL, MPI_INFO_NULL, &registration));
    CHECK_OK(MPI_T_event_register_callback(registration, MPI_T_CB_REQUIRE_THREAD_SAFE, MPI_INFO_NULL, log, on_event));
    CHECK_OK(MPI_T_event_set_dropped_handler(registration, on_dropped));
    MPI_Info_set(hints[0], "unknown", "ignored");
    CHECK_OK(MPI_T_event_handle_set_info(registration, hints[0]));
    CHECK_OK(MPI_T_event_callback_set_info(registration, MPI_T_CB_REQUIRE_THREAD_SAFE, hints[0]));
    CHECK_OK(MPI_T_event_handle_get_info(registration, &hints[1]));
    CHECK_OK(MPI_T_event_callback_get_info(registration, MPI_T_CB_REQUIRE_THREAD_SAFE, &hints[2]));
    for (int i = 0; i < 3; i++) {
        MPI_Info_get_nkeys(hints[i], &count);
        CHECK_EQ(count, i == 0);
        MPI_Info_free(&hints[i]);
    }
    return registration;
}

int main(void) {
    int number;
    MPI_T_source_order order;
    MPI_Count ticks;
    MPI_T_init_thread(MPI_THREAD_SINGLE, &number);
    CHECK(MPI_T_source_get_num(&number) == MPI_SUCCESS && number == 1);
    CHECK_OK(MPI_T_source_get_info(0, NULL, NULL, NULL, NULL, &order, &ticks, NULL, NULL));
    CHECK(order == MPI_T_SOURCE_ORDERED && ticks == 1000000000);
    start();

    enum { LONG = 4 << 20, MANY = 5000 };
    static char out[LONG], in[LONG];
    static Log offers, births;
    MPI_T_event_registration registration = watch("message_offered", 3, &offers);
    int next = (world_rank + 1) % world_size;
    MPI_Sendrecv(out, LONG, MPI_CHAR, next, 7, in, LONG, MPI_CHAR, MPI_ANY_SOURCE, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Iprobe(0, 0, MPI_COMM_SELF, &number, MPI_STATUS_IGNORE);
    CHECK(offers.events == 1 && offers.elements[0] == LONG && offers.elements[1] == next && offers.elements[2] == 7);
    CHECK_EQ(MPI_T_event_copy(offers.instance, offers.elements), MPI_T_ERR_INVALID_HANDLE);
    CHECK_OK(MPI_T_event_handle_free(registration, &offers, on_free));
    CHECK(offers.is_freed);
    CHECK_EQ(MPI_T_event_set_dropped_handler(registration, NULL), MPI_T_ERR_INVALID_HANDLE);

    /* These calls never wait, so the queue overflows. No event goes uncounted. */
    registration = watch("communicator_created", 2, &births);
    for (int i = 0; i < MANY; i++) {
        MPI_Comm comm;
        MPI_Comm_dup(MPI_COMM_SELF, &comm);
        MPI_Comm_free(&comm);
    }
    CHECK_OK(MPI_T_event_handle_free(registration, NULL, NULL));
    CHECK(births.dropped > 0 && births.events + births.dropped == MANY && births.elements[0] == 1);
    CHECK_OK(MPI_T_finalize());
    return finish();
}

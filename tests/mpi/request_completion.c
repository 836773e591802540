/* ranks: 1 2 3 */
/* Every form of wait, test and get_status, on lists with null, inactive, pending and complete requests. */
#include "message.h"

enum { NONE, INACTIVE, FIRST, SECOND, SLOTS };
enum { WAIT, TEST, LOOK, WAYS };

static MPI_Request requests[SLOTS];
static MPI_Status statuses[SLOTS];
static int in[SLOTS], indices[SLOTS];

static void deliver(int slot) {
    MPI_Barrier(WORLD);
    MPI_Send(&slot, 1, MPI_INT, NEXT, slot, WORLD);
}

static void check_delivered(int slot, MPI_Status status, int way) {
    CHECK_STATUS(status, PREVIOUS, slot, sizeof(int));
    CHECK_EQ(in[slot], slot);
    CHECK_EQ(requests[slot] == MPI_REQUEST_NULL, way != LOOK && slot == FIRST);
    if (way == LOOK) MPI_Wait(&requests[slot], MPI_STATUS_IGNORE);
}

/* Each of these tries once, and says whether the call had an answer. */
static int one(int way, int slot) {
    int flag = 1;
    if (way == WAIT) MPI_Wait(&requests[slot], statuses);
    if (way == TEST) MPI_Test(&requests[slot], &flag, statuses);
    if (way == LOOK) MPI_Request_get_status(requests[slot], &flag, statuses);
    return flag;
}

static int any(int way, int count) {
    int flag = 1;
    if (way == WAIT) MPI_Waitany(count, requests, indices, statuses);
    if (way == TEST) MPI_Testany(count, requests, indices, &flag, statuses);
    if (way == LOOK) MPI_Request_get_status_any(count, requests, indices, &flag, statuses);
    return flag;
}

static int all(int way, int count) {
    int flag = 1;
    if (way == WAIT) MPI_Waitall(count, requests, statuses);
    if (way == TEST) MPI_Testall(count, requests, &flag, statuses);
    if (way == LOOK) MPI_Request_get_status_all(count, requests, &flag, statuses);
    return flag;
}

static int some(int way, int count) {
    int done = -1;
    if (way == WAIT) MPI_Waitsome(count, requests, &done, indices, statuses);
    if (way == TEST) MPI_Testsome(count, requests, &done, indices, statuses);
    if (way == LOOK) MPI_Request_get_status_some(count, requests, &done, indices, statuses);
    return done;
}

static void post(int way) {
    in[FIRST] = in[SECOND] = -1;
    MPI_Irecv(&in[FIRST], 1, MPI_INT, PREVIOUS, FIRST, WORLD, &requests[FIRST]);
    MPI_Start(&requests[SECOND]);
    if (way == WAIT) return;
    CHECK(!one(way, FIRST) && !all(way, SLOTS) && !some(way, SLOTS));
    CHECK(!any(way, SLOTS) && indices[0] == MPI_UNDEFINED);
}

static void nothing_active(int way) {
    for (int slot = 0; slot < SLOTS; slot++) {
        memset(statuses, 1, sizeof statuses);
        CHECK(one(way, slot));
        CHECK_EMPTY_STATUS(statuses[0]);
        CHECK_EQ(statuses[0].MPI_ERROR, MPI_SUCCESS);
    }
    for (int count = 0; count <= SLOTS; count += SLOTS) {
        memset(statuses, 1, sizeof statuses);
        CHECK(any(way, count) && indices[0] == MPI_UNDEFINED);
        CHECK_EMPTY_STATUS(statuses[0]);
        CHECK_EQ(statuses[0].MPI_ERROR, MPI_SUCCESS);
        CHECK_EQ(some(way, count), MPI_UNDEFINED);
        CHECK(all(way, count));
        for (int slot = 0; slot < count; slot++) CHECK_EMPTY_STATUS(statuses[slot]);
    }
}

static void one_at_a_time(int way, int (*complete)(int, int)) {
    post(way);
    for (int slot = SECOND; slot >= FIRST; slot--) {
        int answer;
        deliver(slot);
        while (!(answer = complete(way, complete == one ? slot : SLOTS))) {}
        CHECK_EQ(answer, 1);
        if (complete != one) CHECK_EQ(indices[0], slot);
        check_delivered(slot, statuses[0], way);
    }
}

static void all_at_once(int way) {
    post(way);
    deliver(FIRST);
    while (!one(LOOK, FIRST)) {}
    if (way != WAIT) CHECK(!all(way, SLOTS) && requests[FIRST] != MPI_REQUEST_NULL);
    deliver(SECOND);
    while (!all(way, SLOTS)) {}
    for (int slot = NONE; slot <= INACTIVE; slot++) CHECK_EMPTY_STATUS(statuses[slot]);
    for (int slot = FIRST; slot <= SECOND; slot++) check_delivered(slot, statuses[slot], way);
}

static void freed_receive_still_receives(void) {
    post(WAIT);
    MPI_Request_free(&requests[FIRST]);
    CHECK(requests[FIRST] == MPI_REQUEST_NULL);
    deliver(FIRST), deliver(SECOND);
    one(WAIT, SECOND);
    CHECK_EQ(in[FIRST], FIRST);
}

static void status_fields(void) {
    MPI_Status status;
    MPI_Count wide;
    int value;
    MPI_Status_set_source(&status, 3), MPI_Status_set_tag(&status, 4), MPI_Status_set_error(&status, MPI_ERR_TAG);
    MPI_Status_get_source(&status, &value), CHECK(value == 3 && status.MPI_SOURCE == 3);
    MPI_Status_get_tag(&status, &value), CHECK(value == 4 && status.MPI_TAG == 4);
    MPI_Status_get_error(&status, &value), CHECK(value == MPI_ERR_TAG && status.MPI_ERROR == MPI_ERR_TAG);
    MPI_Status_set_cancelled(&status, 1);
    MPI_Status_set_elements_c(&status, MPI_INT, 5000000000);
    MPI_Test_cancelled(&status, &value), CHECK(value);
    MPI_Get_count(&status, MPI_INT, &value), CHECK_EQ(value, MPI_UNDEFINED);
    MPI_Get_count_c(&status, MPI_INT, &wide), CHECK_EQ(wide, 5000000000);
    MPI_Get_elements_c(&status, MPI_INT, &wide), CHECK_EQ(wide, 5000000000);

    /* A call that gives one status returns its error, and leaves the field alone. */
    MPI_Sendrecv(NULL, 0, MPI_INT, NEXT, 0, NULL, 0, MPI_INT, PREVIOUS, 0, WORLD, &status);
    CHECK_EQ(status.MPI_ERROR, MPI_ERR_TAG);
}

int main(void) {
    start();
    requests[NONE] = requests[FIRST] = MPI_REQUEST_NULL;
    MPI_Send_init(in, 1, MPI_INT, NEXT, 0, WORLD, &requests[INACTIVE]);
    MPI_Recv_init(&in[SECOND], 1, MPI_INT, PREVIOUS, SECOND, WORLD, &requests[SECOND]);
    for (int way = 0; way < WAYS; way++) {
        CASE("way %d", way);
        nothing_active(way);
        one_at_a_time(way, one);
        one_at_a_time(way, any);
        one_at_a_time(way, some);
        all_at_once(way);
    }
    freed_receive_still_receives();
    status_fields();
    MPI_Request_free(&requests[INACTIVE]), MPI_Request_free(&requests[SECOND]);
    return finish();
}

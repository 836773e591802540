/* ranks: 1 */
/* A generalized request runs each callback when the standard says, and the callbacks may call MPI. */
#include "message.h"
#include <pthread.h>

typedef struct {
    MPI_Request request;
    int queries, frees, cancels, complete_when_cancelled, error;
} Task;

static int on_query(void *state, MPI_Status *status) {
    Task *task = state;
    task->queries++;
    status->MPI_SOURCE = 11, status->MPI_TAG = 12;
    MPI_Status_set_elements(status, MPI_BYTE, 13);
    return MPI_Status_set_cancelled(status, task->cancels > 0);
}

static int on_free(void *state) {
    Task *task = state;
    task->frees++;
    MPI_Barrier(MPI_COMM_SELF);
    return task->error;
}

static int on_cancel(void *state, int complete) {
    Task *task = state;
    task->cancels++, task->complete_when_cancelled = complete;
    return MPI_SUCCESS;
}

static MPI_Request begin(Task *task) {
    *task = (Task){0};
    MPI_Grequest_start(on_query, on_free, on_cancel, task, &task->request);
    return task->request;
}

static void *complete(void *state) {
    CHECK_OK(MPI_Grequest_complete(((Task *)state)->request));
    return NULL;
}

int main(void) {
    start_at(MPI_THREAD_MULTIPLE);
    return_errors();
    Task task;
    MPI_Status status;
    int flag;

    MPI_Request request = begin(&task);
    MPI_Test(&request, &flag, &status);
    CHECK(!flag && !task.queries);
    complete(&task);
    MPI_Request_get_status(request, &flag, &status);
    CHECK(flag && task.queries == 1 && !task.frees);
    MPI_Wait(&request, &status);
    CHECK_STATUS(status, 11, 12, 13);
    CHECK(task.queries == 2 && task.frees == 1 && request == MPI_REQUEST_NULL);

    for (int complete_first = 0; complete_first < 2; complete_first++) {
        request = begin(&task);
        if (complete_first) complete(&task);
        MPI_Cancel(&request);
        CHECK(task.cancels == 1 && !task.complete_when_cancelled == !complete_first);
        if (!complete_first) complete(&task);
        MPI_Wait(&request, &status);
        MPI_Test_cancelled(&status, &flag);
        CHECK(flag);

        request = begin(&task);
        if (complete_first) complete(&task);
        MPI_Request_free(&request);
        CHECK_EQ(task.frees, complete_first);
        if (!complete_first) complete(&task);
        CHECK(task.frees == 1 && !task.queries);
    }

    request = begin(&task), task.error = MPI_ERR_OTHER;
    complete(&task);
    CHECK_CLASS(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_OTHER);
    CHECK_EQ(task.queries, 1);
    request = begin(&task), task.error = MPI_ERR_OTHER;
    complete(&task);
    CHECK_CLASS(MPI_Waitall(1, &request, &status), MPI_ERR_IN_STATUS);
    CHECK_CLASS(status.MPI_ERROR, MPI_ERR_OTHER);

    for (int round = 0; round < 50; round++) {
        pthread_t thread;
        request = begin(&task);
        pthread_create(&thread, NULL, complete, &task);
        MPI_Wait(&request, &status);
        pthread_join(thread, NULL);
        CHECK_STATUS(status, 11, 12, 13);
    }
    return finish();
}

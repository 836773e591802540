/* ranks: 1 3 */
/* An error goes to the right handler, whose handle lives as long as anything uses it. */
#include "check.h"
#include <setjmp.h>

static MPI_Comm raised_on;
static int raised;
static jmp_buf escape;

static void note(MPI_Comm *comm, int *code, ...) {
    raised_on = *comm;
    MPI_Error_class(*code, &raised);
}

static void jump(MPI_Comm *comm, int *code, ...) {
    note(comm, code);
    longjmp(escape, 1);
}

#define CHECK_RAISED(comm, error_class) (CHECK(raised_on == comm), CHECK_EQ(raised, error_class), raised = 0)

static void install(MPI_Comm comm, MPI_Comm_errhandler_function *function) {
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(function, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);
}

static void lifetime(void) {
    MPI_Errhandler handler, original, got;
    MPI_Comm comm, child;
    MPI_Comm_create_errhandler(note, &handler);
    original = handler;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);
    CHECK(handler == MPI_ERRHANDLER_NULL);
    MPI_Comm_split(comm, 0, 0, &child);
    MPI_Comm_free(&comm);
    MPI_Comm_get_errhandler(child, &got);
    CHECK(got == original);
    CHECK_OK(MPI_Errhandler_free(&got));
    CHECK_ERROR(MPI_Errhandler_free(&original), MPI_ERR_ERRHANDLER, "freed");
    CHECK_OK(MPI_Comm_call_errhandler(child, MPI_ERR_QUOTA));
    CHECK_RAISED(child, MPI_ERR_QUOTA);
    CHECK_CLASS(MPI_Comm_rank(child, NULL), MPI_ERR_ARG);
    CHECK_RAISED(child, MPI_ERR_ARG);
    MPI_Comm_free(&child);
    CHECK_ERROR(MPI_Comm_set_errhandler(MPI_COMM_WORLD, original), MPI_ERR_ERRHANDLER, "freed");
}

int main(void) {
    start();
    MPI_Errhandler initial;
    int size;
    for (int round = 0; round < 3; round++) {
        MPI_Comm_get_errhandler(MPI_COMM_WORLD, &initial);
        CHECK(initial == MPI_ERRORS_ARE_FATAL);
        MPI_Errhandler_free(&initial);
    }

    MPI_Comm early;
    MPI_Win win;
    MPI_Comm_dup(MPI_COMM_WORLD, &early);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    install(MPI_COMM_WORLD, note);
    /* A bad argument or key is not the fault of an object whose handler was never set. */
    MPI_Comm_rank(early, NULL);
    CHECK_RAISED(MPI_COMM_WORLD, MPI_ERR_ARG);
    MPI_Win_set_attr(win, MPI_KEYVAL_INVALID, NULL);
    CHECK_RAISED(MPI_COMM_WORLD, MPI_ERR_KEYVAL);
    MPI_Win_free(&win);
    MPI_Comm_free(&early);
    MPI_Group_size(MPI_GROUP_NULL, &size);
    CHECK_RAISED(MPI_COMM_WORLD, MPI_ERR_GROUP);
    install(MPI_COMM_SELF, jump);
    if (!setjmp(escape)) {
        MPI_Comm_size(MPI_COMM_NULL, &size);
        FAIL("the handler did not run");
    }
    CHECK_RAISED(MPI_COMM_SELF, MPI_ERR_COMM);

    return_errors();
    CHECK_OK(MPI_Comm_call_errhandler(MPI_COMM_WORLD, MPI_ERR_OTHER));
    lifetime();
    return finish();
}

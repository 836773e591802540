/* ranks: 2 */
/* MPI_Finalize first deletes the attributes of MPI_COMM_SELF, newest first, even if their keys were freed. All of MPI
 * still works in the callbacks. */
#include "check.h"

static char labels[] = "abc", deleted[8];
static MPI_Comm library;

static int on_delete(MPI_Comm comm, int key, void *label, void *state) {
    (void)comm, (void)key, (void)state;
    int finalized, one = 1, total;
    MPI_Finalized(&finalized);
    CHECK(!finalized);
    strncat(deleted, label, 1);
    MPI_Allreduce(&one, &total, 1, MPI_INT, MPI_SUM, library);
    CHECK_EQ(total, world_size);
    return strlen(deleted) == 3 ? MPI_Comm_free(&library) : MPI_SUCCESS;
}

int main(void) {
    start();
    int keys[3];
    MPI_Comm_dup(MPI_COMM_WORLD, &library);
    for (int i = 0; i < 3; i++) MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &keys[i], NULL);
    for (int i = 1; i <= 3; i++) MPI_Comm_set_attr(MPI_COMM_SELF, keys[i % 3], &labels[i % 3]);
    for (int i = 0; i < 3; i++) MPI_Comm_free_keyval(&keys[i]);
    CHECK_STR(deleted, "");
    CHECK_OK(finish());
    CHECK_STR(deleted, "acb");
    return 0;
}

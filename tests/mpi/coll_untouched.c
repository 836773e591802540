/* ranks: 1 3 */
/* What a rank does not contribute to a collective stays out of it. */
#include "check.h"

static void scatter_in_place_leaves_the_send_buffer_alone(void) {
    static const int table[9] = {0, -1, 1, 10, -1, 11, 20, -1, 21};
    int pair[2] = {0, 1};
    MPI_Datatype ends;
    MPI_Type_vector(2, 1, 2, MPI_INT, &ends);
    MPI_Type_commit(&ends);
    MPI_Scatter(table, 1, ends, world_rank == 0 ? MPI_IN_PLACE : pair, 2, MPI_INT, 0, MPI_COMM_WORLD);
    CHECK(pair[0] == 10 * world_rank && pair[1] == 10 * world_rank + 1);
    MPI_Type_free(&ends);
}

static void one_rank_stays_out_of_an_unguided_split(void) {
    MPI_Comm part;
    int type = world_rank == 0 ? MPI_UNDEFINED : MPI_COMM_TYPE_HW_UNGUIDED, one = 1, sum;
    MPI_Comm_split_type(MPI_COMM_WORLD, type, 0, MPI_INFO_NULL, &part);
    CHECK(world_rank > 0 || part == MPI_COMM_NULL);
    if (part != MPI_COMM_NULL) MPI_Comm_free(&part);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK_EQ(sum, world_size);
}

static void null_buffer_is_refused_whatever_the_displacements(void) {
    int counts[3] = {1, 1, 1}, displacements[3] = {5000, 6000, 7000};
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    CHECK_CLASS(MPI_Allgatherv(counts, 1, MPI_INT, NULL, counts, displacements, MPI_INT, MPI_COMM_WORLD), MPI_ERR_BUFFER);
}

int main(void) {
    start();
    scatter_in_place_leaves_the_send_buffer_alone();
    one_rank_stays_out_of_an_unguided_split();
    null_buffer_is_refused_whatever_the_displacements();
    return finish();
}

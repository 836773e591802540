/* ranks: 1 2 */
/* Copies of a type with a negative extent run towards lower addresses. */
#include "message.h"

int main(void) {
    start();
    const MPI_Aint unit = sizeof(int);
    MPI_Datatype pair, backwards, five;
    MPI_Aint lb, extent;
    int out[14], in[10];
    MPI_Type_contiguous(2, MPI_INT, &pair);
    MPI_Type_create_resized(pair, unit, -3 * unit, &backwards);
    MPI_Type_contiguous(5, backwards, &five);
    MPI_Type_commit(&five);

    for (int i = 0; i < LENGTH(out); i++) out[i] = i;
    MPI_Sendrecv(out + 12, 1, five, NEXT, 0, in, 10, MPI_INT, PREVIOUS, 0, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < LENGTH(in); i++) CHECK_EQ(in[i], 12 - 3 * (i / 2) + i % 2);

    /* The bounds are the least lower and the greatest upper marker, and the true bounds cover the data. */
    MPI_Type_get_extent(five, &lb, &extent);
    CHECK(lb == -11 * unit && extent == 9 * unit);
    MPI_Type_get_true_extent(five, &lb, &extent);
    CHECK(lb == -12 * unit && extent == 14 * unit);
    MPI_Type_free(&pair), MPI_Type_free(&backwards), MPI_Type_free(&five);
    return finish();
}

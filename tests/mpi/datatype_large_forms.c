/* The large-count constructors of indexed types, and packing with large counts. */
/* ranks: 1 */
#include "check.h"

static const int source[] = {10, 11, 12, 13, 14, 15};

/* The type takes two ints from index 4 and two from index 1. */
static void packs_its_blocks(MPI_Datatype type) {
    MPI_Count lb, extent, position = 0, size;
    MPI_Type_commit(&type);
    MPI_Type_get_extent_c(type, &lb, &extent);
    CHECK(lb == sizeof(int) && extent == 5 * sizeof(int));

    unsigned char packed[16];
    int dense[4], back[6] = {0};
    MPI_Pack_c(source, 1, type, packed, sizeof packed, &position, MPI_COMM_SELF);
    CHECK_EQ(position, sizeof packed);
    position = 0;
    MPI_Unpack_c(packed, sizeof packed, &position, dense, 4, MPI_INT, MPI_COMM_SELF);
    CHECK(!memcmp(dense, (int[]){14, 15, 11, 12}, sizeof dense));

    MPI_Pack_external_size_c("external32", 1LL << 32, type, &size);
    CHECK_EQ(size, 16LL << 32);
    position = 0;
    MPI_Pack_external_c("external32", source, 1, type, packed, sizeof packed, &position);
    CHECK(!memcmp(packed, "\0\0\0\16\0\0\0\17\0\0\0\13\0\0\0\14", sizeof packed));
    position = 0;
    MPI_Unpack_external_c("external32", packed, sizeof packed, &position, back, 1, type);
    CHECK(!memcmp(back, (int[]){0, 11, 12, 0, 14, 15}, sizeof back));

    /* The old query cannot describe large counts. */
    int integers, addresses, datatypes, combiner;
    CHECK_CLASS(MPI_Type_get_envelope(type, &integers, &addresses, &datatypes, &combiner), MPI_ERR_TYPE);
    CHECK_OK(MPI_Type_get_envelope(MPI_INT, &integers, &addresses, &datatypes, &combiner));
    CHECK(combiner == MPI_COMBINER_NAMED && integers + addresses + datatypes == 0);
    MPI_Type_free(&type);
}

int main(void) {
    start();
    return_errors();
    const MPI_Count elements[] = {4, 1}, bytes[] = {4 * sizeof(int), sizeof(int)};
    MPI_Datatype type;
    MPI_Type_create_hindexed_c(2, (MPI_Count[]){2, 2}, bytes, MPI_INT, &type);
    packs_its_blocks(type);
    MPI_Type_create_indexed_block_c(2, 2, elements, MPI_INT, &type);
    packs_its_blocks(type);
    MPI_Type_create_hindexed_block_c(2, 2, bytes, MPI_INT, &type);
    packs_its_blocks(type);
    return finish();
}

/* ranks: 4 */
/* Only type signatures must agree: each rank describes the same ints with its own datatype and count. */
#include "collective.h"

int main(void) {
    start();
    const int counts[] = {21, 21 * 101, 21 * 3001, 21 * 20001};
    Team team = team_of(MPI_COMM_WORLD);
    for (int size = 0; size < LENGTH(counts); size++) {
        int count = counts[size], group = (int[]){1, 3, 7, count}[world_rank], stride = 1 + world_rank / 2;
        CASE("count %d", count);
        Blocks mine = one_block(count, stride), all = block_each(&team, count, stride, 0, 0);
        MPI_Datatype type;
        MPI_Type_contiguous(group, mine.type, &type);
        MPI_Type_commit(&type);
        for (int root = 0; root < world_size; root++) {
            (world_rank == root ? put(&mine, 0, root) : expect(&mine, 0, root, 1));
            MPI_Bcast(mine.data, count / group, type, root, team.comm);
            VERIFY(mine);

            put(&mine, 0, first_value(world_rank, root));
            for (int i = 0; world_rank == root && i < world_size; i++) expect(&all, i, first_value(i, root), 1);
            MPI_Gather(mine.data, count / group, type, all.data, EQUAL(all), root, team.comm);
            VERIFY(all);
        }
        put(&mine, 0, world_rank);
        for (int i = 0; i < world_size; i++) expect(&all, i, i, 1);
        MPI_Allgather(mine.data, EQUAL(mine), all.data, count / group, type, team.comm);
        VERIFY(all);

        for (int i = 0; i < world_size; i++) expect(&all, i, world_rank, 1);
        MPI_Alltoall(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, all.data, count / group, type, team.comm);
        VERIFY(all);
        MPI_Type_free(&type);
        free(mine.data), free(all.data);
    }
    return finish();
}

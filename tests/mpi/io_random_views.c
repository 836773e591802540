/* ranks: 1 2 3 4 5 6 7 */
/* Writes and reads through random views, in every form and with random hints, and compares with a serial model.
   Every rank draws the same numbers, and so knows what all the others do. */
#include "files.h"

enum { TRIALS = 120, MOST_CELLS = 6000, MOST_TILES = 4, HOLE = -1, UNTOUCHED = 0xa5 };

static unsigned long long state = 1;

static int below(int limit) {
    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (state >> 33) % limit;
}

/* A tile is a row of cells of one long each, and each cell belongs to a rank or to nobody. */
static int cells, owner[MOST_CELLS];
/* The bytes of a long in the file. */
static int unit;

static MPI_Datatype resized(MPI_Datatype old) {
    MPI_Datatype new;
    MPI_Type_create_resized(old, 0, (MPI_Aint)cells * unit, &new);
    MPI_Type_free(&old);
    return new;
}

static MPI_Datatype irregular(void) {
    static int lengths[MOST_CELLS], places[MOST_CELLS];
    int longest = 1 + below(below(2) ? 3 : 200), holes = below(2), blocks = 0;
    cells = 1 + below(MOST_CELLS);
    for (int cell = 0; cell < cells;) {
        int rank = below(world_size + holes) - holes, first = cell;
        for (int left = below(longest + 1); left > 0 && cell < cells; left--) owner[cell++] = rank;
        /* Some blocks are empty, but never two at one place. */
        if (blocks > 0 && places[blocks - 1] == first) blocks--;
        if (rank == world_rank) lengths[blocks] = cell - first, places[blocks++] = first;
    }
    MPI_Datatype type;
    MPI_Type_indexed(blocks, lengths, places, MPI_LONG, &type);
    return resized(type);
}

static MPI_Datatype strided(void) {
    int block = 1 + below(20), stride = block * world_size + below(3), count = 1 + below(40);
    cells = count * stride;
    for (int cell = 0; cell < cells; cell++)
        owner[cell] = cell % stride / block < world_size ? cell % stride / block : HOLE;
    MPI_Datatype vector, type;
    MPI_Type_vector(count, block, stride, MPI_LONG, &vector);
    MPI_Type_create_struct(1, (int[]){1}, (MPI_Aint[]){world_rank * block * unit}, &vector, &type);
    MPI_Type_free(&vector);
    return resized(type);
}

static MPI_Datatype block_cyclic(void) {
    int grid[2] = {0, 0}, sizes[2], blocks[2];
    MPI_Dims_create(world_size, 2, grid);
    for (int i = 0; i < 2; i++) sizes[i] = 1 + below(77), blocks[i] = 1 + below(6);
    cells = sizes[0] * sizes[1];
    for (int cell = 0; cell < cells; cell++)
        owner[cell] = cell / sizes[1] / blocks[0] % grid[0] * grid[1] + cell % sizes[1] / blocks[1] % grid[1];
    MPI_Datatype type;
    int cyclic[2] = {MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_CYCLIC};
    MPI_Type_create_darray(world_size, world_rank, 2, sizes, cyclic, blocks, grid, MPI_ORDER_C, MPI_LONG, &type);
    return type;
}

/* The cells that a rank's view shows in so many tiles. */
static int shown(int rank, int tiles, int *list) {
    int count = 0;
    for (int cell = 0; cell < cells * tiles; cell++)
        if (owner[cell % cells] == rank) list[count++] = cell;
    return count;
}

static long value_of(int cell) { return 1000003L - 7919L * cell; }

static void store(unsigned char *place, long value) {
    if (unit == sizeof value) memcpy(place, &value, sizeof value);
    else for (int i = 0; i < unit; i++) place[i] = value >> 8 * (unit - 1 - i);
}

#define ACCESS(verb, form, file, offset, ...)                                                        \
    do {                                                                                             \
        MPI_Request request = MPI_REQUEST_NULL;                                                      \
        MPI_File_seek(file, offset, MPI_SEEK_SET);                                                   \
        switch (form) {                                                                              \
        case 0: MPI_File_##verb##_at(file, offset, __VA_ARGS__, &status); break;                     \
        case 1: MPI_File_i##verb(file, __VA_ARGS__, &request); break;                                \
        case 2: MPI_File_i##verb##_at_all(file, offset, __VA_ARGS__, &request); break;               \
        case 3: MPI_File_##verb##_all_begin(file, __VA_ARGS__);                                      \
                MPI_File_##verb##_all_end(file, memory, &status); break;                             \
        default: MPI_File_##verb##_all(file, __VA_ARGS__, &status);                                  \
        }                                                                                            \
        if (request != MPI_REQUEST_NULL) MPI_Wait(&request, &status);                                \
    } while (0)

static void choose_hints(MPI_File file) {
    const char *choices[] = {"automatic", "enable", "enable", "disable"};
    char number[20];
    snprintf(number, sizeof number, "%d", 200 + below(below(2) ? 3000 : 300000));
    set_hint(file, "cb_buffer_size", number);
    set_hint(file, "ind_rd_buffer_size", number);
    snprintf(number, sizeof number, "%d", 1 + below(2 * world_size));
    set_hint(file, "cb_nodes", number);
    set_hint(file, "romio_cb_write", choices[below(4)]);
    set_hint(file, "romio_cb_read", choices[below(4)]);
    set_hint(file, "romio_ds_read", choices[below(4)]);
}

static void trial(MPI_File file) {
    static int list[MOST_CELLS * MOST_TILES];
    static long memory[2 * MOST_CELLS * MOST_TILES];
    static unsigned char model[100 + sizeof(long) * MOST_CELLS * MOST_TILES];
    int external = below(4) == 0, disp = below(100), tiles = 1 + below(MOST_TILES), step = 1 + below(2);
    unit = external ? 4 : sizeof(long);
    MPI_Datatype (*shapes[])(void) = {irregular, strided, block_cyclic};
    MPI_Datatype filetype = shapes[below(3)](), spaced;
    MPI_Type_create_resized(MPI_LONG, 0, step * sizeof(long), &spaced);
    MPI_Type_commit(&filetype);
    MPI_Type_commit(&spaced);

    int size = disp + cells * tiles * unit;
    memset(model, UNTOUCHED, size);
    MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL);
    MPI_File_set_size(file, 0);
    MPI_File_write_at(file, 0, model, world_rank == 0 ? size : 0, MPI_BYTE, MPI_STATUS_IGNORE);
    choose_hints(file);
    MPI_File_set_view(file, disp, MPI_LONG, filetype, external ? "external32" : "native", MPI_INFO_NULL);

    int offset = 0, count = 0;
    for (int rank = 0; rank < world_size; rank++) {
        int all = shown(rank, tiles, list), first = below(2) * below(all + 1);
        int last = all - below(2) * below(all - first + 1);
        for (int i = first; i < last; i++) {
            store(model + disp + list[i] * unit, value_of(list[i]));
            if (rank == world_rank) memory[(i - first) * step] = value_of(list[i]);
        }
        if (rank == world_rank) offset = first, count = last - first;
    }
    MPI_Status status;
    ACCESS(write, below(6), file, offset, memory, count, spaced);
    CHECK_EQ(count_of(&status, spaced), count);
    check_file(model, size);

    /* Reading back, often from a file that now ends inside the access. */
    int kept = below(2) ? cells * tiles : below(cells * tiles + 1), found = 0;
    MPI_File_set_size(file, disp + kept * unit);
    shown(world_rank, tiles, list);
    while (found < count && list[offset + found] < kept) found++;
    memset(memory, 0, sizeof memory);
    ACCESS(read, below(6), file, offset, memory, count, spaced);
    CHECK_EQ(count_of(&status, spaced), found);
    for (int i = 0; i < count * step; i++)
        CHECK_EQ(memory[i], i % step == 0 && i / step < found ? value_of(list[offset + i / step]) : 0);
    MPI_Type_free(&filetype);
    MPI_Type_free(&spaced);
}

int main(void) {
    start_with_file(MPI_THREAD_SINGLE);
    state = world_size;
    MPI_File file = open_scratch();
    for (int i = 0; i < TRIALS; i++) {
        CASE("trial %d", i);
        trial(file);
    }
    MPI_File_close(&file);
    return finish_with_file();
}

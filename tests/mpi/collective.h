/* Runs one test body through every form of a collective, on buffers of blocks whose every int is checked. */
#pragma once

#include "check.h"

enum { MAX_RANKS = 80, HOLE = -7 };

/* A persistent request is started a second time, on new data. */
typedef enum { BLOCKING, NONBLOCKING, PERSISTENT, RESTARTED, BLOCKING_C, NONBLOCKING_C, PERSISTENT_C, FORMS } Form;

static Form form;
static MPI_Request request = MPI_REQUEST_NULL;

#define EACH_FORM for (form = BLOCKING; form < FORMS; form++)

#define LIST(...) __VA_ARGS__
/* Calls a collective in the current form. The second list of arguments is for the large-count forms. */
#define RUN_EITHER(Name, Iname, arguments, large)                                           \
    do {                                                                                    \
        switch (form) {                                                                     \
        case BLOCKING: MPI_##Name arguments; break;                                         \
        case NONBLOCKING: MPI_##Iname(LIST arguments, &request); break;                     \
        case PERSISTENT: MPI_##Name##_init(LIST arguments, MPI_INFO_NULL, &request); break; \
        case BLOCKING_C: MPI_##Name##_c large; break;                                       \
        case NONBLOCKING_C: MPI_##Iname##_c(LIST large, &request); break;                   \
        case PERSISTENT_C: MPI_##Name##_init_c(LIST large, MPI_INFO_NULL, &request); break; \
        default: break;                                                                     \
        }                                                                                   \
        complete();                                                                         \
    } while (0)
#define RUN(Name, Iname, ...) RUN_EITHER(Name, Iname, (__VA_ARGS__), (__VA_ARGS__))

static inline void complete(void) {
    if (form == PERSISTENT || form == RESTARTED || form == PERSISTENT_C) MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (form == RESTARTED || form == PERSISTENT_C) MPI_Request_free(&request);
}

/* One side of a collective. With a stride of 2, each int is followed by a hole that the datatype skips. */
typedef struct {
    int *data, *expected, length, stride;
    MPI_Datatype type, types[MAX_RANKS];
    int counts[MAX_RANKS], displs[MAX_RANKS], byte_displs[MAX_RANKS];
    MPI_Count counts_c[MAX_RANKS];
    MPI_Aint displs_c[MAX_RANKS], byte_displs_c[MAX_RANKS];
} Blocks;

/* The arguments that describe blocks to the plain, v and w collectives. */
#define EQUAL(b) (b).counts[0], (b).type
#define VARYING(b) (b).counts, (b).displs, (b).type
#define VARYING_C(b) (b).counts_c, (b).displs_c, (b).type
#define TYPED(b) (b).counts, (b).byte_displs, (b).types
#define TYPED_C(b) (b).counts_c, (b).byte_displs_c, (b).types

static inline MPI_Datatype int_with_stride(int stride) {
    static MPI_Datatype spaced = MPI_DATATYPE_NULL;
    if (spaced == MPI_DATATYPE_NULL) {
        MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
        MPI_Type_commit(&spaced);
    }
    return stride == 1 ? MPI_INT : spaced;
}

/* Blocks follow each other, or if `scattered`, lie in reverse order with gaps between them. */
static inline Blocks blocks(int how_many, const int counts[], int stride, int scattered) {
    Blocks b = {.stride = stride, .type = int_with_stride(stride)};
    int end = 0;
    for (int step = 0; step < how_many; step++) {
        int i = scattered ? how_many - 1 - step : step;
        b.types[i] = b.type;
        b.counts_c[i] = b.counts[i] = counts[i];
        b.displs_c[i] = b.displs[i] = end + scattered;
        b.byte_displs_c[i] = b.byte_displs[i] = b.displs[i] * stride * sizeof(int);
        end = b.displs[i] + counts[i];
    }
    b.length = end * stride + 8;
    b.data = malloc(2 * b.length * sizeof(int));
    b.expected = b.data + b.length;
    for (int i = 0; i < 2 * b.length; i++) b.data[i] = HOLE;
    return b;
}

static inline Blocks one_block(int count, int stride) { return blocks(1, &count, stride, 0); }

/* The first of the consecutive values that `from` sends to `to` in the current form. */
static inline int first_value(int from, int to) { return from * 100003 + to * 1009 + form * 17; }

/* After the call, the block holds first, first + step, and so on. */
static inline void expect(Blocks *b, int block, int first, int step) {
    int *at = b->expected + b->displs[block] * b->stride;
    for (int i = 0, count = b->counts[block], stride = b->stride; i < count; i++) at[i * stride] = first + i * step;
}

/* Writes consecutive values to the block, and expects them to stay. */
static inline void put(Blocks *b, int block, int first) {
    int at = b->displs[block] * b->stride;
    expect(b, block, first, 1);
    memcpy(b->data + at, b->expected + at, b->counts[block] * b->stride * sizeof(int));
}

#define VERIFY(b) verify(__FILE__, __LINE__, #b, &(b))

static inline void verify(const char *file, int line, const char *name, const Blocks *b) {
    if (!memcmp(b->data, b->expected, b->length * sizeof(int))) return;
    for (int i = 0;; i++)
        if (b->data[i] != b->expected[i])
            fail_at(file, line, "form %d: int %d of %s is %d, not %d", form, i, name, b->data[i], b->expected[i]);
}

/* A communicator, and the world ranks that its collectives address. */
typedef struct {
    MPI_Comm comm;
    int inter, rank, local_size, size, peers[MAX_RANKS];
} Team;

static inline Team team_of(MPI_Comm comm) {
    Team team = {.comm = comm};
    MPI_Group group, world;
    MPI_Comm_test_inter(comm, &team.inter);
    MPI_Comm_rank(comm, &team.rank);
    MPI_Comm_size(comm, &team.local_size);
    (team.inter ? MPI_Comm_remote_group : MPI_Comm_group)(comm, &group);
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_size(group, &team.size);
    for (int i = 0; i < team.size; i++) MPI_Group_translate_ranks(group, 1, &i, world, &team.peers[i]);
    MPI_Group_free(&group), MPI_Group_free(&world);
    return team;
}

/* What a rank is in a collective whose root has the world rank `id`. In an intracommunicator the root is also a leaf.
 */
typedef struct {
    int id, argument, is_root, is_leaf;
} Root;

static inline Root root_at(const Team *team, int id) {
    Root root = {id, id == world_rank ? MPI_ROOT : MPI_PROC_NULL, id == world_rank, 0};
    for (int i = 0; i < team->size; i++)
        if (team->peers[i] == id) root.argument = i, root.is_leaf = 1;
    return root;
}

/* How a test body is varied. */
typedef struct {
    int count, send_stride, receive_stride, in_place;
    Root root;
} Trial;

/* Runs `body` on the world, on the world in reverse and on an intercommunicator with groups of unequal size, from no
 * data to megabytes. Crowds of ranks get few, small trials. */
static inline void each_trial(void (*body)(const Team *, Trial)) {
    MPI_Comm comms[] = {MPI_COMM_WORLD, MPI_COMM_NULL, MPI_COMM_NULL}, side;
    const int counts[] = {1, 33, 0, 7, 500, 2049, 17001, 1000003 / world_size / world_size};
    const int crowd = world_size > 8, first_side = world_rank % 3 == 0;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -world_rank, &comms[1]);
    MPI_Comm_split(MPI_COMM_WORLD, first_side, 0, &side);
    if (world_size > 1) MPI_Intercomm_create(side, 0, MPI_COMM_WORLD, first_side, 0, &comms[2]);
    for (int c = 0, turn = 0; c < LENGTH(comms) && comms[c] != MPI_COMM_NULL; c++) {
        Team team = team_of(comms[c]);
        for (int size = 0; size < (crowd ? 2 : LENGTH(counts)); size++)
            for (int variant = 0; variant < 4; variant++) {
                /* The world gets every variant of the cheap sizes. Elsewhere the variants take turns. */
                int cheap = !crowd && counts[size] < 10000;
                if (!(c == 0 && (cheap || variant == 0)) && (variant != (size + c) % 4 || (crowd && size != c % 2)))
                    continue;
                Trial trial = {counts[size], 1 + (variant == 2), 1 + (variant == 3), variant % 2 && !team.inter,
                               root_at(&team, turn++ % world_size)};
                CASE("communicator %d, count %d, variant %d, root %d", c, trial.count, variant, trial.root.id);
                body(&team, trial);
            }
        if (c) MPI_Comm_free(&comms[c]);
    }
    MPI_Comm_free(&side);
}

/* What `a` and `b` exchange in a v or w collective: sometimes nothing, and the same both ways. */
static inline int varied(int count, int a, int b) { return (a + b) % 4 == 2 ? 0 : count + count * (a * b % 3) / 4; }

/* A block for each peer: equal ones, or those of a v collective between the peer and the world rank `other`. */
static inline Blocks block_each(const Team *team, int count, int stride, int vary, int other) {
    int counts[MAX_RANKS] = {0};
    for (int i = 0; i < team->size; i++) counts[i] = vary ? varied(count, team->peers[i], other) : count;
    return blocks(team->size, counts, stride, vary);
}

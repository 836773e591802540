/* Each case fails or hangs below a function of its own. `stacks.rs` finds a line by the comment at its end. */
#include "check.h"
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#define IS(name) (!strcmp(argv[1], name))
#define WORLD MPI_COMM_WORLD

/* In an installed library that has been stripped. */
void solve(int peer);

static int data[8];
static volatile int one = 1;

static inline __attribute__((always_inline)) void receive(int peer) {
    MPI_Recv(data, 1, MPI_INT, peer, 0, WORLD, MPI_STATUS_IGNORE); // receive
}

/* From either caller its locals begin at the same address, and the other's return address stays in its padding. */
static void aligned(void) {
    _Alignas(4096) volatile char room[4096];
    room[0] = 0, data[1] = room[0];
    receive(MPI_PROC_NULL);
}

static void padded(int bytes) {
    volatile char room[bytes];
    room[0] = 0, data[1] = room[0];
    if (bytes > 512) aligned(); // deep
    else aligned(); // shallow
}

static void exchange(int peer) {
    /* The frame's size varies. */
    volatile char room[1 + 64 * one++];
    room[0] = 0, data[1] = room[0];
    receive(peer); // exchange
}

static void update(int *cell) {
    *cell = 1; // update
}

static int descend(int depth) {
    volatile char room[1000];
    room[0] = 1;
    return depth < 0 ? 0 : descend(depth + 1) + room[0];
}

static void compute(void) {
    while (one) {} // compute
}

static void *tick(void *unused) {
    while (one) usleep(100000);
    return unused;
}

static void own_handler(int number) { _exit(number); }

static void (*earlier_handler)(int);
static struct sigaction earlier_action;

static void call_earlier(int number) { earlier_handler(number); }

/* As Python's faulthandler does. */
static void raise_again(int number) {
    sigaction(number, &earlier_action, NULL);
    raise(number);
}

int main(int argc, char **argv) {
    CHECK_EQ(argc, 2);
    if (IS("handled")) signal(SIGSEGV, own_handler);
    start_at(MPI_THREAD_MULTIPLE);
    int last = world_rank == world_size - 1, counts[8] = {0};
    MPI_Comm comm, other;
    MPI_Request request;
    pthread_t thread;
    MPI_Comm_get_parent(&comm);
    if (comm != MPI_COMM_NULL) compute(); // child
    MPI_Barrier(WORLD);

    if (IS("error") && world_rank == 0) exchange(world_size); // error
    if (IS("timer")) pthread_create(&thread, NULL, tick, NULL);
    if (IS("deadlock") || IS("timer")) exchange((world_rank + 1) % world_size); // deadlock
    if (IS("library")) solve(world_size); // library
    if (IS("costs")) {
        for (int i = 0; i < 30; i++) exchange(MPI_PROC_NULL); // often
        for (int i = 0; i < 7; i++) exchange(MPI_PROC_NULL); // seldom
    }
    if (IS("padding"))
        for (int i = 0; i < 40; i++) padded(i % 4 ? 768 : 16);
    if (IS("types")) {
        if (world_rank == 0) MPI_Send(&(float){0}, 1, MPI_FLOAT, 1, 0, WORLD); // float
        if (world_rank == 1) exchange(0); // types
    }

    if (IS("chained")) earlier_handler = signal(SIGSEGV, call_earlier);
    if (IS("cramped")) {
        static char room[32 << 10];
        sigaltstack(&(stack_t){.ss_sp = room, .ss_size = sizeof room}, NULL);
        sigaction(SIGSEGV, &(struct sigaction){.sa_handler = raise_again, .sa_flags = SA_ONSTACK | SA_NODEFER}, &earlier_action);
    }
    if ((IS("crash") || IS("handled") || IS("chained") || IS("cramped")) && last) update((int *)16); // crash
    if (IS("overflow") && last) descend(0);
    if (IS("assert") && last) abort(); // assert
    if (IS("killed") && last) raise(SIGKILL);

    if (IS("spawn")) MPI_Comm_spawn(argv[0], argv + 1, 2, MPI_INFO_NULL, 0, WORLD, &comm, MPI_ERRCODES_IGNORE);
    if (IS("busy") && !last) compute(); // busy

    if (IS("roots") || IS("kinds")) MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    if ((IS("roots") || IS("kinds")) && !last) MPI_Bcast(data, 1, MPI_INT, 0, WORLD); // first
    if (IS("roots") && last) MPI_Bcast(data, 1, MPI_INT, 1, WORLD); // second
    if (IS("kinds") && last) MPI_Gatherv(data, 1, MPI_INT, NULL, NULL, NULL, MPI_INT, 0, WORLD); // gather
    if (IS("two-roots")) {
        MPI_Comm inter;
        MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, !last, 0, &inter);
        MPI_Bcast(data, 1, MPI_INT, MPI_ROOT, inter); // across
        MPI_Comm_free(&inter);
    }
    if (IS("named-root")) MPI_Bcast(data, 1, MPI_INT, MPI_ROOT, WORLD);
    if (IS("varied") && last) {
        for (int rank = 0; rank < world_size; rank++) counts[rank] = 1;
        MPI_Ialltoallv(MPI_IN_PLACE, NULL, NULL, MPI_INT, data, counts, (int[]){0, 1}, MPI_INT, WORLD, &request); // varied
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    if (IS("typed")) {
        MPI_Datatype types[] = {MPI_INT, MPI_INT};
        if (last) MPI_Ialltoallw(MPI_IN_PLACE, NULL, NULL, NULL, data, (int[]){1, 1}, (int[]){0, 4}, types, WORLD, &request);
        else MPI_Ibarrier(WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    if (IS("twins")) {
        MPI_Comm_dup(WORLD, &comm); // dup
        MPI_Comm_split(WORLD, 0, 0, &other); // split
        if (last) MPI_Recv(data, 1, MPI_INT, 0, 0, other, MPI_STATUS_IGNORE);
        else MPI_Send(data, 1, MPI_INT, 1, 0, comm);
    }
    if (IS("tags") && last) MPI_Send(data, 1, MPI_INT, 0, 8, WORLD);
    if (IS("tags") && !last) exchange(1);
    int status = finish();
    if (IS("late") && last) update(NULL); // late
    return status;
}

/* Point-to-point. All but the halos need an even number of ranks. */
#include "rows.h"
#include <pthread.h>

enum { WINDOW = 64, PARTITIONS = 8, THREADS = 2 };

void echo(long reps, int count, MPI_Datatype type, int source) {
    start();
    LOOP {
        if (rank % 2 == 0) MPI_Send(src, count, type, peer, 1, WORLD);
        MPI_Recv(src, count, type, source, 1, WORLD, MPI_STATUS_IGNORE);
        if (rank % 2 == 1) MPI_Send(src, count, type, peer, 1, WORLD);
    }
    stop();
    elapsed /= 2;
}
static void pingpong(long reps, long n) { fill(n); echo(reps, n, MPI_DOUBLE, peer); expect(src, rank & ~1, 0, n); }
static void anysource(long reps, long n) { fill(n); echo(reps, n, MPI_DOUBLE, MPI_ANY_SOURCE); expect(src, rank & ~1, 0, n); }

/* The receiver changes every cache line before it answers, as a program that uses its data does. */
static void pingpong_used(long reps, long n) {
    fill(n);
    start();
    LOOP EACH(turn, 2) {
        if (turn == rank % 2) { MPI_Send(src, n, MPI_DOUBLE, peer, 1, WORLD); continue; }
        MPI_Recv(src, n, MPI_DOUBLE, peer, 1, WORLD, MPI_STATUS_IGNORE);
        for (long j = 0; j < n; j += 8) src[j] += turn ? -1 : 1;
    }
    stop();
    elapsed /= 2;
    for (long j = 0; j < n; j += 8) src[j] -= rank % 2;
    expect(src, rank & ~1, 0, n);
}
static void pingpong_alloc_mem(long reps, long n) {
    fill(n);
    double *plain = src;
    MPI_Alloc_mem(8 * n, MPI_INFO_NULL, &src);
    pingpong(reps, n);
    MPI_Free_mem(src);
    src = plain;
}

static void stream(long reps, long n) {
    MPI_Request q[WINDOW];
    fill(n * WINDOW);
    start();
    LOOP {
        EACH(w, WINDOW)
            if (rank % 2 == 0) MPI_Isend(src + w * n, n, MPI_DOUBLE, peer, 1, WORLD, q + w);
            else MPI_Irecv(dst + w * n, n, MPI_DOUBLE, peer, 1, WORLD, q + w);
        MPI_Waitall(WINDOW, q, MPI_STATUSES_IGNORE);
        if (rank % 2 == 0) MPI_Recv(NULL, 0, MPI_BYTE, peer, 2, WORLD, MPI_STATUS_IGNORE);
        else MPI_Send(NULL, 0, MPI_BYTE, peer, 2, WORLD);
    }
    stop();
    elapsed /= WINDOW;
    if (rank % 2) expect(dst, peer, 0, n * WINDOW);
}

static void ring(long reps, long n, int persistent) {
    int side[2] = {(rank + size - 1) % size, (rank + 1) % size};
    MPI_Request q[4];
    fill(2 * n);
    if (persistent) EACH(s, 2) {
        MPI_Recv_init(dst + s * n, n, MPI_DOUBLE, side[s], s, WORLD, q + s);
        MPI_Send_init(src + s * n, n, MPI_DOUBLE, side[!s], s, WORLD, q + 2 + s);
    }
    start();
    LOOP {
        if (persistent) MPI_Startall(4, q);
        else {
            EACH(s, 2) MPI_Irecv(dst + s * n, n, MPI_DOUBLE, side[s], s, WORLD, q + s);
            EACH(s, 2) MPI_Isend(src + s * n, n, MPI_DOUBLE, side[!s], s, WORLD, q + 2 + s);
        }
        MPI_Waitall(4, q, MPI_STATUSES_IGNORE);
    }
    stop();
    if (persistent) EACH(s, 4) MPI_Request_free(q + s);
    EACH(s, 2) expect(dst + s * n, side[s], s * n, n);
}
static void halo(long reps, long n) { ring(reps, n, 0); }
static void halo_persistent(long reps, long n) { ring(reps, n, 1); }

/* n receives are posted, and the messages come in the opposite order. */
static void deep_queue(long reps, long n) {
    MPI_Request *q = malloc(n * sizeof *q);
    fill(n);
    start();
    LOOP {
        EACH(t, n) MPI_Irecv(dst + t, 1, MPI_DOUBLE, peer, t, WORLD, q + t);
        MPI_Barrier(WORLD);
        EACH(t, n) MPI_Send(src + n - 1 - t, 1, MPI_DOUBLE, peer, n - 1 - t, WORLD);
        MPI_Waitall(n, q, MPI_STATUSES_IGNORE);
    }
    stop();
    elapsed /= n;
    expect(dst, peer, 0, n);
    free(q);
}

/* A ping-pong with any pair of calls. */
typedef void Move(long n);
static void bounce(long reps, long n, Move *send, Move *receive) {
    fill(n);
    start();
    LOOP EACH(turn, 2) (turn == rank % 2 ? send : receive)(n);
    stop();
    elapsed /= 2;
    expect(src, rank & ~1, 0, n);
}
static void plain_send(long n) { MPI_Send(src, n, MPI_DOUBLE, peer, 1, WORLD); }
static void synchronous_send(long n) { MPI_Ssend(src, n, MPI_DOUBLE, peer, 1, WORLD); }
static void buffered_send(long n) { MPI_Bsend(src, n, MPI_DOUBLE, peer, 1, WORLD); }
static void plain_receive(long n) { MPI_Recv(src, n, MPI_DOUBLE, peer, 1, WORLD, MPI_STATUS_IGNORE); }
static void tested_receive(long n) {
    MPI_Request q;
    MPI_Irecv(src, n, MPI_DOUBLE, peer, 1, WORLD, &q);
    for (int done = 0; !done;) MPI_Test(&q, &done, MPI_STATUS_IGNORE);
}
static void probed_receive(long n) {
    for (int there = 0; !there;) MPI_Iprobe(MPI_ANY_SOURCE, 1, WORLD, &there, MPI_STATUS_IGNORE);
    plain_receive(n);
}
static void matched_receive(long n) {
    MPI_Message message;
    MPI_Mprobe(peer, 1, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(src, n, MPI_DOUBLE, &message, MPI_STATUS_IGNORE);
}
static void ssend(long reps, long n) { bounce(reps, n, synchronous_send, plain_receive); }
static void test_loop(long reps, long n) { bounce(reps, n, plain_send, tested_receive); }
static void probe_loop(long reps, long n) { bounce(reps, n, plain_send, probed_receive); }
static void mprobe(long reps, long n) { bounce(reps, n, plain_send, matched_receive); }
static void bsend(long reps, long n) {
    int bytes = 2 * (8 * n + MPI_BSEND_OVERHEAD);
    void *room = malloc(bytes);
    MPI_Buffer_attach(room, bytes);
    bounce(reps, n, buffered_send, plain_receive);
    MPI_Buffer_detach(&room, &bytes);
    free(room);
}

static void request_pair(long reps, long n) {
    MPI_Request q[2];
    fill(n);
    start();
    LOOP {
        MPI_Irecv(dst, n, MPI_DOUBLE, peer, 1, WORLD, q);
        MPI_Isend(src, n, MPI_DOUBLE, peer, 1, WORLD, q + 1);
        MPI_Wait(q, MPI_STATUS_IGNORE), MPI_Wait(q + 1, MPI_STATUS_IGNORE);
    }
    stop();
    expect(dst, peer, 0, n);
}

static void sendrecv(long reps, long n) {
    fill(n);
    start();
    LOOP MPI_Sendrecv(src, n, MPI_DOUBLE, peer, 1, dst, n, MPI_DOUBLE, peer, 1, WORLD, MPI_STATUS_IGNORE);
    stop();
    expect(dst, peer, 0, n);
}

/* The even rank computes for about the time of one copy while its message is under way. */
static void overlap(long reps, long n) {
    MPI_Request q;
    fill(n);
    start();
    LOOP {
        if (rank % 2) { MPI_Recv(dst, n, MPI_DOUBLE, peer, 1, WORLD, MPI_STATUS_IGNORE); continue; }
        MPI_Isend(src, n, MPI_DOUBLE, peer, 1, WORLD, &q);
        for (double end = now() + 1e-9 * n; now() < end;);
        MPI_Wait(&q, MPI_STATUS_IGNORE);
    }
    stop();
    if (rank % 2) expect(dst, peer, 0, n);
}


static void sendrecv_used(long reps, long n) {
    fill(n);
    start();
    LOOP {
        MPI_Sendrecv(src, n, MPI_DOUBLE, peer, 1, dst, n, MPI_DOUBLE, peer, 1, WORLD, MPI_STATUS_IGNORE);
        use(n);
    }
    stop();
    expect(dst, peer, 0, n);
}

/* n receives are completed one at a time. */
static void waitany(long reps, long n) {
    MPI_Request *q = malloc(n * sizeof *q);
    int index;
    fill(n);
    start();
    LOOP {
        EACH(t, n) MPI_Irecv(dst + t, 1, MPI_DOUBLE, peer, t, WORLD, q + t);
        MPI_Barrier(WORLD);
        EACH(t, n) MPI_Send(src + t, 1, MPI_DOUBLE, peer, t, WORLD);
        EACH(t, n) MPI_Waitany(n, q, &index, MPI_STATUS_IGNORE);
    }
    stop();
    elapsed /= n;
    expect(dst, peer, 0, n);
    free(q);
}

/* Polls that find nothing, as in a program's innermost loop. */
static void in_vain(long reps, int call) {
    MPI_Request q[2] = {MPI_REQUEST_NULL};
    int is_there = 0, index;
    MPI_Irecv(dst, 1, MPI_DOUBLE, peer, 1, WORLD, q + 1);
    start();
    LOOP
        if (call == 0) MPI_Test(q + 1, &is_there, MPI_STATUS_IGNORE);
        else if (call == 1) MPI_Testany(2, q, &index, &is_there, MPI_STATUS_IGNORE);
        else MPI_Iprobe(MPI_ANY_SOURCE, 2, WORLD, &is_there, MPI_STATUS_IGNORE);
    stop();
    wrong |= is_there;
    MPI_Cancel(q + 1), MPI_Wait(q + 1, MPI_STATUS_IGNORE);
}
static void vain_test(long reps, long n) { (void)n; in_vain(reps, 0); }
static void vain_testany(long reps, long n) { (void)n; in_vain(reps, 1); }
static void vain_probe(long reps, long n) { (void)n; in_vain(reps, 2); }

/* With no other core involved, it shows what an interface costs. */
static void to_self(long reps, long n) {
    fill(n);
    start();
    LOOP MPI_Sendrecv(src, n, MPI_DOUBLE, rank, 1, dst, n, MPI_DOUBLE, rank, 1, WORLD, MPI_STATUS_IGNORE);
    stop();
    expect(dst, rank, 0, n);
}

struct worker { pthread_t thread; MPI_Comm comm; double *data; long reps, n; };
static void *exchange(void *argument) {
    struct worker *w = argument;
    EACH(i, w->reps) MPI_Sendrecv(src, w->n, MPI_DOUBLE, peer, 1, w->data, w->n, MPI_DOUBLE, peer, 1, w->comm, MPI_STATUS_IGNORE);
    return NULL;
}
/* Each thread has a communicator. */
static void threaded(long reps, long n) {
    struct worker workers[THREADS];
    fill(THREADS * n);
    EACH(t, THREADS) workers[t] = (struct worker){.data = dst + t * n, .reps = reps, .n = n}, MPI_Comm_dup(WORLD, &workers[t].comm);
    start();
    EACH(t, THREADS) pthread_create(&workers[t].thread, NULL, exchange, workers + t);
    EACH(t, THREADS) pthread_join(workers[t].thread, NULL);
    stop();
    EACH(t, THREADS) expect(dst + t * n, peer, 0, n), MPI_Comm_free(&workers[t].comm);
}

static void partitioned(long reps, long n) {
    MPI_Request q[2];
    fill(PARTITIONS * n);
    MPI_Psend_init(src, PARTITIONS, n, MPI_DOUBLE, peer, 1, WORLD, MPI_INFO_NULL, q);
    MPI_Precv_init(dst, PARTITIONS, n, MPI_DOUBLE, peer, 1, WORLD, MPI_INFO_NULL, q + 1);
    start();
    LOOP {
        MPI_Startall(2, q);
        EACH(p, PARTITIONS) MPI_Pready(p, q[0]);
        MPI_Waitall(2, q, MPI_STATUSES_IGNORE);
    }
    stop();
    EACH(s, 2) MPI_Request_free(q + s);
    expect(dst, peer, 0, PARTITIONS * n);
}

const struct row p2p_rows[] = {
    {"pingpong", pingpong}, {"pingpong-used", pingpong_used}, {"pingpong-alloc-mem", pingpong_alloc_mem},
    {"anysource", anysource}, {"stream", stream}, {"halo", halo}, {"halo-persistent", halo_persistent},
    {"deep-queue", deep_queue}, {"ssend", ssend}, {"bsend", bsend}, {"test-loop", test_loop}, {"probe-loop", probe_loop},
    {"mprobe", mprobe}, {"sendrecv", sendrecv}, {"sendrecv-used", sendrecv_used}, {"overlap", overlap}, {"waitany", waitany}, {"threaded", threaded},
    {"partitioned", partitioned}, {"vain-test", vain_test}, {"vain-testany", vain_testany}, {"vain-probe", vain_probe},
    {"self", to_self}, {"exchange", request_pair}, {0},
};

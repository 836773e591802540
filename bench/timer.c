// Adds up the time that a rank spends in each MPI function, between MPI_Init and MPI_Finalize. It is preloaded.
//
// It needs no mpi.h, since each argument of each function fits an integer register in every ABI. It is for programs
// that call MPI from one thread. timer.py builds it, and reads what it appends to the file TIMER_FILE.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define PARAMETERS long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k, long l, long m, long n
#define ARGUMENTS a, b, c, d, e, f, g, h, i, j, k, l, m, n

enum role { STARTS, WORKS, ENDS };

struct function {
    const char *library, *name;
    enum role role;
    long (*code)(PARAMETERS);
    long calls, nanoseconds;
    struct function *next;
};

static struct function *called, *current;
static bool is_in_call, is_running;
static long reading_cost;
static int file;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void find(struct function *function) {
    void *library = dlopen(function->library, RTLD_LAZY | RTLD_NOLOAD);
    if (!library || !(function->code = dlsym(library, function->name))) {
        fprintf(stderr, "the program has not loaded %s of %s\n", function->name, function->library);
        abort();
    }
    function->next = called;
    called = function;
}

// The ranks meet outside MPI, or one's first call would wait for another's start-up.
static void start(void) {
    enum { READINGS = 1000 };
    reading_cost = 1L << 62;
    for (int turn = 0; turn < 5; turn++) {
        long began = now();
        for (int reading = 1; reading < READINGS; reading++) now();
        long cost = (now() - began) / READINGS;
        if (cost < reading_cost) reading_cost = cost;
    }
    file = open(getenv("TIMER_FILE"), O_WRONLY | O_APPEND | O_CLOEXEC);
    if (write(file, "\n", 1) != 1) abort();
    for (long ranks = atol(getenv("TIMER_RANKS")); lseek(file, 0, SEEK_END) < ranks;) sched_yield();
    is_running = true;
}

static void end(void) {
    for (struct function *it = called; it; it = it->next)
        if (it->calls) dprintf(file, "%s %ld %ld\n", it->name, it->calls, it->nanoseconds - it->calls * reading_cost);
    dprintf(file, "ended\n");
    is_running = false;
}

// A call that another has made, such as C's from Fortran's, counts as part of that one.
__attribute__((noinline)) static long call(PARAMETERS) {
    struct function *function = current;
    if (!function->code) find(function);
    if (is_in_call) return function->code(ARGUMENTS);
    if (function->role == ENDS) end();
    is_in_call = true;
    long began = now(), result = function->code(ARGUMENTS), lasted = now() - began;
    is_in_call = false;
    if (is_running) function->calls++, function->nanoseconds += lasted;
    if (function->role == STARTS) start();
    return result;
}

#define FUNCTION(library, name, role)                             \
    long name(PARAMETERS) {                                       \
        static struct function function = {library, #name, role}; \
        current = &function;                                      \
        return call(ARGUMENTS);                                   \
    }
#include FUNCTIONS

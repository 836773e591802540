/* Runs a function in several threads at once. */
#pragma once

#include "check.h"
#include <pthread.h>

enum { THREADS = 4 };

typedef struct {
    void (*body)(int index);
    int index;
} Work;

static inline void *do_work(void *work) {
    ((Work *)work)->body(((Work *)work)->index);
    return NULL;
}

/* The calling thread is one of them. Each rank starts them in another order. */
static inline void in_threads(void (*body)(int index)) {
    pthread_t threads[THREADS];
    Work work[THREADS];
    for (int i = 0; i < THREADS; i++) work[i] = (Work){body, (i + world_rank) % THREADS};
    for (int i = 1; i < THREADS; i++) CHECK(!pthread_create(&threads[i], NULL, do_work, &work[i]));
    do_work(&work[0]);
    for (int i = 1; i < THREADS; i++) pthread_join(threads[i], NULL);
}

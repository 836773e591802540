/* What the rows share. One source serves every MPI. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define LOOP for (long i = 0; i < reps; i++)
#define EACH(j, n) for (long j = 0; j < (n); j++)

/* A row times `reps` operations on `n` doubles, between start() and stop(), and then checks what they did. */
struct row {
    const char *name;
    void (*run)(long reps, long n);
};
/* Each list ends with a row that has no name. */
extern const struct row p2p_rows[], type_rows[], coll_rows[], object_rows[], rma_rows[], io_rows[], recovery_rows[], overlap_rows[];

extern int rank, size, peer, wrong;
extern double *src, *dst, elapsed;

double now(void);
/* For a job of two ranks. Until it has been called, a hop is 0. Both are collective. */
void share_line(void);
double hop(void);
void start(void);
void stop(void);
/* Gives src n of this rank's values, and dst n of -1. Both come from plain malloc. */
void fill(long n);
void expect(const double *got, int of, long from, long n);
/* Reads every cache line of dst and writes every one of src, as a program does between its calls. The values stay. */
void use(long n);
/* Each side sends back what it received, so the bytes really cross between cores. */
void echo(long reps, int count, MPI_Datatype type, int source);

static inline double value(int of, long j) { return of * 1000 + j % 977; }

/* What every test program shares. A failed check prints its file and line and ends the job. */
#pragma once

#include <mpi.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The place in MPI_COMM_WORLD, set by start(). */
static int world_rank = -1, world_size;

/* What a looping test is trying now, for the report of a failure. */
static __thread char current_case[200];
#define CASE(...) snprintf(current_case, sizeof current_case, __VA_ARGS__)

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

#define FAIL(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false", #condition))
/* Two integers are equal. */
#define CHECK_EQ(actual, expected) check_equal(__FILE__, __LINE__, #actual, (actual), (expected))
/* Two strings are equal. */
#define CHECK_STR(actual, expected) check_string(__FILE__, __LINE__, #actual, (actual), (expected))
/* The call succeeds; needed only under MPI_ERRORS_RETURN. */
#define CHECK_OK(call) CHECK_CLASS(call, MPI_SUCCESS)
/* The call returns an error of this class. */
#define CHECK_CLASS(call, error_class) CHECK_ERROR(call, error_class, "")
/* The call returns an error of this class, and its message has these words. */
#define CHECK_ERROR(call, error_class, words) check_error(__FILE__, __LINE__, #call, (call), error_class, words)

/* A handle survives the way to an integer and back. The standard ABI has no Fortran handles. */
#ifdef MPI_ABI_VERSION
#define CHECK_CONVERSIONS(Kind, handle) CHECK(MPI_##Kind##_fromint(MPI_##Kind##_toint(handle)) == (handle))
#else
#define CHECK_CONVERSIONS(Kind, handle)                                   \
    CHECK(MPI_##Kind##_fromint(MPI_##Kind##_toint(handle)) == (handle) && \
          MPI_##Kind##_f2c(MPI_##Kind##_c2f(handle)) == (handle))
#endif

__attribute__((noreturn, format(printf, 3, 4)))
static inline void fail_at(const char *file, int line, const char *format, ...) {
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s:%d: rank %d: %s%s%s\n", file, line, world_rank, current_case, *current_case ? ": " : "", text);
    /* The launcher ends the other ranks. Unlike MPI_Abort, this works whatever state MPI is in. */
    _Exit(1);
}

static inline void check_equal(const char *file, int line, const char *what, long long actual, long long expected) {
    if (actual != expected) fail_at(file, line, "%s is %lld, not %lld", what, actual, expected);
}

static inline void check_string(const char *file, int line, const char *what, const char *actual,
                                const char *expected) {
    if (strcmp(actual, expected)) fail_at(file, line, "%s is \"%s\", not \"%s\"", what, actual, expected);
}

static inline void check_error(const char *file, int line, const char *call, int code, int expected,
                               const char *words) {
    if (code == MPI_SUCCESS && expected == MPI_SUCCESS) return;
    char message[MPI_MAX_ERROR_STRING] = "";
    int actual = -1, length;
    MPI_Error_class(code, &actual);
    MPI_Error_string(code, message, &length);
    if (actual != expected) fail_at(file, line, "%s gives class %d, not %d: %s", call, actual, expected, message);
    if (!strstr(message, words)) fail_at(file, line, "%s says \"%s\", without \"%s\"", call, message, words);
}

/* Starts MPI at a thread level. */
static inline void start_at(int level) {
    int provided;
    MPI_Init_thread(NULL, NULL, level, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world_size);
    CHECK(provided >= level);
}

static inline void start(void) { start_at(MPI_THREAD_SINGLE); }

/* Whether a rank of MPI_COMM_WORLD shares memory with this one. The first call is collective. */
static inline int is_on_this_host(int rank) {
    static MPI_Comm host = MPI_COMM_NULL;
    if (host == MPI_COMM_NULL) MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Group world, here;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Comm_group(host, &here);
    int place;
    MPI_Group_translate_ranks(world, 1, &rank, here, &place);
    MPI_Group_free(&world);
    MPI_Group_free(&here);
    return place != MPI_UNDEFINED;
}

static inline int ranks_on_this_host(void) {
    int count = 0;
    for (int rank = 0; rank < world_size; rank++) count += is_on_this_host(rank);
    return count;
}

static inline int is_one_host(void) { return ranks_on_this_host() == world_size; }

/* Makes errors come back as codes, from MPI_COMM_WORLD and from calls without a communicator. */
static inline void return_errors(void) {
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
}

/* Ends MPI, and gives what main returns. */
static inline int finish(void) { return MPI_Finalize(); }

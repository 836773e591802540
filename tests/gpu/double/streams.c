/* Streams, whose work is put off for as long as the reference allows, and modules. */
#include "double.h"

enum { MOST_PARAMETERS = 16 };

/* A kernel, or a copy. */
struct Work {
    struct Work *next;
    struct CUfunc_st *function;
    unsigned blocks, threads;
    uint64_t parameters[MOST_PARAMETERS];
    CUdeviceptr to, from;
    size_t size;
    char taken[];
};

struct CUstream_st {
    struct CUstream_st *older;
    CUcontext context;
    int life;
    struct Work *first, *last;
};

struct CUmod_st {
    CUcontext context;
    int life;
    char *text;
    struct CUfunc_st *function;
};

static struct CUstream_st default_stream, *newest = &default_stream;

static void finish(CUstream stream) {
    for (struct Work *work; (work = stream->first); free(work)) {
        stream->first = work->next;
        if (work->function) {
            run_ptx(work->function, stream->context, work->blocks, work->threads, work->parameters);
        } else {
            REQUIRE(work->to + work->size <= work->from || work->from + work->size <= work->to, "a copy overlaps");
            memcpy(reach(work->to, work->size), reach(work->from, work->size), work->size);
        }
    }
}

void finish_default_stream(void) { finish(&default_stream); }

void finish_all_streams(void) {
    for (CUstream stream = newest; stream; stream = stream->older) finish(stream);
}

static struct Work *append(CUstream stream, size_t room) {
    struct Work *work = calloc(1, sizeof *work + room);
    *(stream->first ? &stream->last->next : &stream->first) = work;
    return stream->last = work;
}

static CUstream own(CUstream stream) {
    REQUIRE(stream && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD, "work is put on a default stream");
    REQUIRE(stream->context == current() && stream->life == current()->life, "the stream is another context's");
    return stream;
}

/* The driver has taken what it needs of pageable memory, or has filled it, when it returns. */
static void copy(CUstream stream, CUdeviceptr to, CUdeviceptr from, size_t size) {
    struct Work *work = append(stream, find(from) ? 0 : size);
    work->to = to, work->size = size;
    work->from = find(from) ? from : (CUdeviceptr)memcpy(work->taken, reach(from, size), size);
    if (!find(to)) finish(stream);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    CALL();
    REQUIRE(flags == CU_STREAM_NON_BLOCKING, "the stream would wait for the program's kernels");
    *stream = malloc(sizeof **stream);
    **stream = (struct CUstream_st){.older = newest, .context = current(), .life = current()->life};
    newest = *stream;
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    /* The work is over even if the wait reports a failure. */
    begin_call("", NULL);
    finish(current() && stream == CU_STREAM_LEGACY ? &default_stream : own(stream));
    end_call(NULL);
    CALL();
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    CALL();
    finish_all_streams();
    return CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    CALL();
    copy(own(stream), to, from, size);
    return CUDA_SUCCESS;
}

/* As with the driver, the bytes may not have reached the device when this returns. */
CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
    CALL();
    current();
    copy(&default_stream, to, from, size);
    if (find(to) && (find(to)->is_synchronous || find(to)->kind == PINNED)) finish_default_stream();
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *text) {
    CALL();
    *module = malloc(sizeof **module);
    **module = (struct CUmod_st){current(), current()->life, strdup(text), NULL};
    return CUDA_SUCCESS;
}

/* A module has one function, so it stands for that too. */
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    CALL();
    module->function = parse_ptx(module->text, name);
    *function = (CUfunction)module;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **parameters,
                        void **extra) {
    CALL();
    CUmodule module = (CUmodule)function;
    REQUIRE(module->context == current() && module->life == current()->life, "the kernel is another context's");
    REQUIRE(grid_x - 1 < 0x7fffffff && block_x - 1 < 1024, "%u blocks of %u threads", grid_x, block_x);
    REQUIRE(grid_y * grid_z * block_y * block_z == 1 && !shared_bytes && !extra, "an unexpected kind of launch");
    struct Work *work = append(own(stream), 0);
    work->function = module->function, work->blocks = grid_x, work->threads = block_x;
    for (int i = 0; i < parameter_count(work->function); i++) work->parameters[i] = *(uint64_t *)parameters[i];
    return CUDA_SUCCESS;
}

#include "runtime/passes/rounding/blas.h"

#include "runtime/support/resources.h"

#include <dlfcn.h>
#include <semaphore.h>

// Fortran calling convention: all arguments by address, and the string lengths last.
struct Blas {
    void (*gemm)(const char *, const char *, const int *, const int *, const int *, const float *,
                 const float *, const int *, const float *, const int *, const float *, float *,
                 const int *, size_t, size_t);
    void (*syrk)(const char *, const char *, const int *, const int *, const float *, const float *,
                 const int *, const float *, float *, const int *, size_t, size_t);
    void (*trsm)(const char *, const char *, const char *, const char *, const int *, const int *,
                 const float *, const float *, const int *, float *, const int *, size_t, size_t,
                 size_t, size_t);
    void (*potrf)(const char *, const int *, float *, const int *, int *, size_t);
    void *(*allocate_buffer)(int);
    void (*release_buffer)(void *);
    sem_t *free_buffers; // limits the concurrent calls; nullptr without a memory limit
};
#define INT(number) (&(int){(int)(number)})
#define FLOAT(number) (&(float){number})

// OpenBLAS starts its threads when it is loaded, unless OPENBLAS_NUM_THREADS is 1, and each thread
// allocates a work buffer.
static void *open_library(Arena *arena) {
    static const char threads[] = "OPENBLAS_NUM_THREADS";
    const char *previous = getenv(threads) ? format(arena, "%s", getenv(threads)) : nullptr;
    setenv(threads, "1", 1);
    const char *override = getenv("QCC_OPENBLAS");
    const char *path = override && *override ? override : "libopenblas.so.0";
    // NOLINTNEXTLINE(clang-analyzer-optin.taint.GenericTaint): the user may name the library
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (previous)
        setenv(threads, previous, 1);
    else
        unsetenv(threads);
    return library;
}

// The build in the wheel scipy-openblas32 has a prefix on every name.
static bool find_function(Arena *arena, void *library, const char *name, void *function) {
    void *symbol = dlsym(library, name);
    if (!symbol) symbol = dlsym(library, format(arena, "scipy_%s", name));
    memcpy(function, &symbol, sizeof symbol);
    return symbol;
}

Blas *blas_load(Arena *arena) {
    void *library = open_library(arena);
    Blas *blas = NEW(arena, Blas);
    void (*set_threads)(int);
    if (!library || !find_function(arena, library, "sgemm_", &blas->gemm) ||
        !find_function(arena, library, "ssyrk_", &blas->syrk) ||
        !find_function(arena, library, "strsm_", &blas->trsm) ||
        !find_function(arena, library, "spotrf_", &blas->potrf) ||
        !find_function(arena, library, "openblas_set_num_threads", &set_threads))
        return nullptr;
    set_threads(1);
    // These are exported, but are not in the public interface.
    if (!find_function(arena, library, "blas_memory_alloc", &blas->allocate_buffer) ||
        !find_function(arena, library, "blas_memory_free", &blas->release_buffer))
        blas->allocate_buffer = nullptr;
    return blas;
}

// Work buffers ------------------------------------------------------------------------------------

// Each concurrent call takes a buffer from OpenBLAS's pool, which grows on demand and never
// shrinks. If it cannot grow, blas_memory_alloc (driver/others/memory.c) retries forever, or in
// newer versions exits. So under a memory limit the pool is filled first, and never has to grow.
enum {
    BUFFER_MIB = 128,      // BUFFER_SIZE on x86-64, the largest default
    MAX_BUFFER_COUNT = 48, // the pool's table has at least 50 entries
    // Address space that must be free for each further buffer, so that the run keeps most of it.
    EXTRA_BUFFER_HEADROOM_MIB = 1024,
};

// Returns how many buffers the pool then holds.
static unsigned fill_buffer_pool(const Blas *blas, unsigned thread_count) {
    blas_factor_cholesky(blas, (Matrix){.elements = FLOAT(1), .rows = 1, .columns = 1, .pitch = 1});
    if (!blas->allocate_buffer) return 1;
    void *buffers[MAX_BUFFER_COUNT];
    unsigned count = 0;
    do buffers[count++] = blas->allocate_buffer(0);
    while (count < thread_count && count < MAX_BUFFER_COUNT &&
           can_map_memory(EXTRA_BUFFER_HEADROOM_MIB));
    for (unsigned i = 0; i < count; i++) blas->release_buffer(buffers[i]);
    return count;
}

bool blas_reserve_buffers(Context *context, Blas *blas) {
    if (!has_memory_limit()) return true;
    sem_t *free_buffers = NEW(context->arena, sem_t);
    if (!can_map_memory(BUFFER_MIB + 1))
        return fail(context,
                    "out of memory: OpenBLAS needs %d MiB more for error-compensated rounding; "
                    "raise `ulimit -v` or `ulimit -d`, or pass -D refine=false",
                    BUFFER_MIB);
    if (!blas) return true;
    sem_init(free_buffers, 0, fill_buffer_pool(blas, (unsigned)context->threads));
    blas->free_buffers = free_buffers;
    return true;
}

static void begin_call(const Blas *blas) {
    while (blas->free_buffers && sem_wait(blas->free_buffers) != 0) {
    } // interrupted by a signal
}

static void end_call(const Blas *blas) {
    if (blas->free_buffers) sem_post(blas->free_buffers);
}

// Routines ----------------------------------------------------------------------------------------

static void gemm(const Blas *blas, Matrix out, float beta, Matrix a, const char *b_transpose,
                 Matrix b) {
    if (!out.rows || !out.columns) return;
    begin_call(blas);
    blas->gemm("N", b_transpose, INT(out.rows), INT(out.columns), INT(a.columns), FLOAT(1),
               a.elements, INT(a.pitch), b.elements, INT(b.pitch), &beta, out.elements,
               INT(out.pitch), 1, 1);
    end_call(blas);
}

void blas_multiply(const Blas *blas, Matrix out, Matrix a, Matrix b) {
    gemm(blas, out, 0, a, "N", b);
}

void blas_add_product(const Blas *blas, Matrix out, Matrix a, Matrix b) {
    gemm(blas, out, 1, a, "T", b);
}

void blas_add_gram(const Blas *blas, Matrix out, Matrix a) {
    begin_call(blas);
    blas->syrk("L", "N", INT(out.rows), INT(a.columns), FLOAT(1), a.elements, INT(a.pitch),
               FLOAT(1), out.elements, INT(out.pitch), 1, 1);
    end_call(blas);
}

void blas_divide_by_triangle(const Blas *blas, Matrix a, float scale, Matrix u) {
    begin_call(blas);
    blas->trsm("R", "U", "N", "N", INT(a.rows), INT(a.columns), &scale, u.elements, INT(u.pitch),
               a.elements, INT(a.pitch), 1, 1, 1, 1);
    end_call(blas);
}

bool blas_factor_cholesky(const Blas *blas, Matrix matrix) {
    int info = 0;
    begin_call(blas);
    blas->potrf("U", INT(matrix.rows), matrix.elements, INT(matrix.pitch), &info, 1);
    end_call(blas);
    return info == 0;
}

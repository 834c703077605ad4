// Lazy tensor expressions. Internal to runtime/tensor and runtime/quant.
//
// Every tensor has a TensorExpression, whose TensorOpVTable evaluates any Window of its elements by
// reading windows of its operands. Windows fit in the CPU cache, and intermediate results are not
// stored. The exceptions are *materialized* tensors, which are evaluated in full before the first
// read that needs them: per-channel results, and intermediates of very deep expressions. In
// addition, one expensive tensor at a time is *memoized* as it is read (see memo.h).
#pragma once

#include "runtime/support/map.h"
#include "runtime/support/parallel.h"
#include "runtime/tensor/convert.h"
#include "runtime/tensor/kernel.h"
#include "runtime/tensor/pages.h"

enum {
    TILE_SIZE = 16384, // maximum number of elements in a window
    MAX_INPUTS = 3,    // maximum operands of an elementwise op, and scratch arrays of any op
    CACHE_LINE = 64,
};

// The elements `first` + r * `pitch` + c of a flattened tensor, for each row r and column c.
typedef struct Window {
    int64_t first, rows, columns, pitch;
} Window;

static inline Window make_contiguous_window(int64_t first, int64_t count) {
    return (Window){.first = first, .rows = 1, .columns = count, .pitch = count};
}

typedef struct EvaluatedWindow {
    const Tensor *tensor;
    Window window;
    const void *elements;
} EvaluatedWindow;

// Per-thread evaluation state. Passed by value, so a callee's scratch allocations end on return.
typedef struct TileReader {
    char *scratch;
    ResidentPages *resident_pages;
    // The first operand of the enclosing elementwise op, or nullptr. The other operands often
    // depend on it, as the scales of a weight do.
    const EvaluatedWindow *evaluated;
} TileReader;

typedef struct TensorOpVTable {
    const char *name; // hashed into fingerprints
    bool is_stored;   // the elements are already in memory or in a mapped file

    // Exactly one of these three is set. `read` evaluates a window in row-major order.
    void (*read)(const Tensor *, Window, void *out, TileReader);
    // Evaluates `count` elements of an elementwise op. Operands have the tensor's element count.
    void (*map)(const Tensor *, const void *const *inputs, void *out, int64_t count);
    // Evaluates all elements, on the context's thread. Such tensors are always materialized.
    void (*compute)(Context *, const Tensor *, void *out);
} TensorOpVTable;

// The window shape that is fastest to read: `height` rows of a matrix `width` elements wide. It
// affects speed and summation order. A zeroed TileShape selects contiguous ranges.
typedef struct TileShape {
    int64_t width, height;
    bool transposed; // the source is column-major
    int64_t depth;   // if above 1, the number of source rows read per output row
} TileShape;

// The passes of expression_visit_postorder. Each visits a tensor at most once.
typedef enum TraversalPass { PASS_PREPARE, PASS_FINGERPRINT, PASS_COUNT } TraversalPass;

typedef struct Memo Memo;

typedef struct TensorExpression {
    const TensorOpVTable *vtable; // nullptr if the tensor is opaque
    const Tensor *const *operands;
    size_t operand_count;
    const void *attributes; // op-specific; compared and hashed as bytes, so must have no padding
    size_t attributes_size;

    TileShape tile_shape;
    int cost;                    // number of expressions evaluated to read one window
    int64_t label_element_count; // of the labelled tensor, less those lost to reductions

    const Tensor *memo_target; // this tensor, one of its dependencies, or nullptr
    Memo *memo;                // non-null while this tensor is memoized

    bool materialized;
    const void *elements; // elements of a materialized tensor, after tensor_prepare
    bool visited[PASS_COUNT];
    Fingerprint fingerprint;
    const Tensor *channel_min_max; // cached: the latest per-axis result of tensor_reduce_min_max
} TensorExpression;

typedef struct TensorStore {
    Map interned;
    Pool *pool;
    int threads;
    TileReader *readers;    // one per thread
    int max_supported_cost; // the maximum expression cost that the readers' scratch supports
    const Tensor *memoized;
} TensorStore;

TensorStore *get_tensor_store(Context *);

// Construction -----------------------------------------------------------------------------------

static inline bool is_readable(const Tensor *tensor) {
    return tensor && tensor->expression->vtable;
}

bool tensor_has_shape(const Tensor *tensor, const Shape *shape);
// Returns the broadcast shape of `a` and `b`. The caller checks that they are compatible.
Shape compute_broadcast_shape(const Tensor *a, const Tensor *b);

// Returns a new tensor with an empty expression, or nullptr if the shape is malformed.
Tensor *tensor_new(Context *, DType, const Shape *);

// Returns the unique tensor with this type and shape and the vtable, operands and attributes of
// `expression`, which are copied. A zero `tile_shape` or `cost` is derived from the operands.
const Tensor *expression_intern(Context *, DType, Shape, TensorExpression expression);
#define OPERANDS(...)                                                                              \
    .operands = (const Tensor *[]){__VA_ARGS__},                                                   \
    .operand_count = sizeof((const Tensor *[]){__VA_ARGS__}) / sizeof(const Tensor *)
#define ATTRIBUTES(object) .attributes = &(object), .attributes_size = sizeof(object)

// Returns the cost that `tensor` adds to an expression that has it as an operand.
int expression_get_cost(const Tensor *tensor);
void expression_mark_materialized(const Tensor *tensor);
// Marks `tensor`, which has 8-byte elements, for memoization. Call before using it as an operand.
void expression_mark_memoized(const Tensor *tensor);

// Visits the dependencies of `root`, then `root`, without recursion.
void expression_visit_postorder(Context *, const Tensor *root, TraversalPass,
                                void (*visit)(Context *, const Tensor *));

// Queries on specific ops ------------------------------------------------------------------------

// nullptr unless the tensor is stored.
const Storage *tensor_get_storage(const Tensor *tensor);
// Returns the address of the contiguous `window` if `tensor` is stored as an aligned array of its
// elements; otherwise nullptr.
const void *tensor_find_stored_window(const Tensor *tensor, Window window, ResidentPages *);
// Returns the operand if `tensor` is a reshape, otherwise `tensor`.
const Tensor *tensor_strip_reshape(const Tensor *tensor);
// Returns `tensor` without its outermost reshapes and broadcasts.
const Tensor *tensor_strip_broadcasts(const Tensor *tensor);

// Element i of a broadcast vector is element i / `inner` % `length` of `vector`.
typedef struct VectorBroadcast {
    const Tensor *vector; // nullptr if the tensor is not a broadcast vector
    int64_t length, inner;
} VectorBroadcast;
VectorBroadcast tensor_match_vector_broadcast(const Tensor *tensor);
// If `tensor` is an f32 product with a broadcast vector, returns the other operand and sets
// `factors`; otherwise nullptr.
const Tensor *tensor_match_channel_product(const Tensor *tensor, VectorBroadcast *factors);

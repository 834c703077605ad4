// Constant tensors. A tensor is either stored bytes, often in a mapped file, or a lazy expression
// over other tensors that is evaluated tile by tile when it is read. Tensors are immutable and live
// as long as their context. Expressions are interned: the same operation on the same operands
// returns the same pointer.
//
// A constructor returns nullptr if its operands are incompatible, or if one of them is nullptr or
// opaque, so calls nest without checks. An identity operation returns its operand.
#pragma once

#include "runtime/support/context.h"
#include "runtime/tensor/dtype.h"

enum { MAX_RANK = 16 };

typedef struct Shape {
    int rank;
    int64_t dims[MAX_RANK];
} Shape;

// Returns the element count, or -1 if `shape` is malformed or too large to index.
int64_t shape_count_elements(const Shape *shape);

typedef struct Tensor {
    DType type;
    int rank;
    const int64_t *dims;
    int64_t count; // number of elements
    // The name to use in a model: a stored tensor's name, which an expression inherits from its
    // largest named operand. nullptr if there is none.
    const char *label;
    struct TensorExpression *expression; // private to runtime/tensor and runtime/quant
} Tensor;

Shape tensor_get_shape(const Tensor *tensor);
uint64_t tensor_get_byte_size(const Tensor *tensor); // as ONNX raw data, sub-byte types packed

// Stored tensors ---------------------------------------------------------------------------------

typedef enum Encoding {
    ENCODING_RAW,     // ONNX raw data, at any alignment
    ENCODING_VARINTS, // packed protobuf array: one varint per element, or per byte if sub-byte
} Encoding;

typedef struct Storage {
    const void *bytes; // borrowed for the life of the context
    uint64_t size;
    Encoding encoding;
    bool mapped; // part of a read-only file mapping, whose pages may be dropped after use
} Storage;

// Returns nullptr if the storage size does not match the shape. The result is never interned.
const Tensor *tensor_new_stored(Context *, const char *label, DType, Shape, Storage);
// A tensor whose elements qcc cannot read: strings, sparse tensors, types that are not listed.
const Tensor *tensor_new_opaque(Context *, const char *label, DType, Shape);
bool tensor_is_opaque(const Tensor *tensor);

// Create small tensors from `values`, converted to `type` and interned by content.
const Tensor *tensor_from_doubles(Context *, DType, Shape, const double *values);
const Tensor *tensor_from_ints(Context *, DType, Shape, const int64_t *values);
const Tensor *tensor_new_filled(Context *, DType, Shape, double value);

// Lazy expressions. Axes are never negative. -----------------------------------------------------

const Tensor *tensor_reshape(Context *, const Tensor *, Shape);
const Tensor *tensor_transpose(Context *, const Tensor *, const int *permutation);
const Tensor *tensor_broadcast(Context *, const Tensor *, Shape);
// Selects `count` indices along `axis`, from `start` in steps of `stride`, which may be negative.
const Tensor *tensor_slice(Context *, const Tensor *, int axis, int64_t start, int64_t count,
                           int64_t stride);
const Tensor *tensor_concat(Context *, const Tensor *const *parts, size_t count, int axis);
// As ONNX Cast. Out-of-range float-to-integer conversions, which ONNX leaves undefined, saturate.
const Tensor *tensor_cast(Context *, const Tensor *, DType);
// Pads `axis` with `value` to the next multiple of `multiple`.
const Tensor *tensor_pad(Context *, const Tensor *, int axis, int64_t multiple, double value);
// Packs integers of at most 8 bits into u8, each row of the last axis separately: earlier elements
// in lower bits, signed elements in two's complement, and unused bits 0.
const Tensor *tensor_pack(Context *, const Tensor *);

// If `tensor` is a transpose, returns its operand and sets `permutation`; otherwise nullptr.
const Tensor *tensor_match_transpose(const Tensor *tensor, int permutation[MAX_RANK]);

// Returns the operand if `tensor` is a transpose, otherwise `tensor`.
static inline const Tensor *tensor_strip_transpose(const Tensor *tensor) {
    const Tensor *operand = tensor_match_transpose(tensor, (int[MAX_RANK]){});
    return operand ? operand : tensor;
}

// If `tensor` is a cast from a narrower type, or a transpose of one, returns it in that type;
// otherwise nullptr.
const Tensor *tensor_match_widening(Context *, const Tensor *tensor);

typedef enum UnaryOp {
    UNARY_NEGATE,
    UNARY_ABS,
    UNARY_SQRT,
    UNARY_ROUND,
    UNARY_LOG2,
    UNARY_FLOOR,
    UNARY_CEIL,
    UNARY_EXP,
    UNARY_LOG,
    UNARY_SIN,
    UNARY_COS,
    UNARY_TANH,
    UNARY_ERF,
} UnaryOp;
typedef enum BinaryOp {
    BINARY_ADD,
    BINARY_SUBTRACT,
    BINARY_MULTIPLY,
    BINARY_DIVIDE, // integer division truncates, and gives 0 for a zero divisor
    BINARY_MIN,
    BINARY_MAX,
    BINARY_POWER,
    BINARY_LESS,  // 1 or 0, in the operands' type
    BINARY_EQUAL, // likewise
} BinaryOp;
typedef enum ReduceOp {
    REDUCE_MIN,
    REDUCE_MAX,
    REDUCE_ABS_MAX,
    REDUCE_SUM,
    REDUCE_ABS_SUM,
    REDUCE_SQUARE_SUM,
} ReduceOp;

const Tensor *tensor_apply_unary(Context *, UnaryOp, const Tensor *);
// The operands have one type, and broadcast as in ONNX.
const Tensor *tensor_apply_binary(Context *, BinaryOp, const Tensor *, const Tensor *);

// As ONNX Where.
const Tensor *tensor_select(Context *, const Tensor *condition, const Tensor *, const Tensor *);
// As ONNX Gather. Reads `indices` to check their range.
const Tensor *tensor_gather(Context *, const Tensor *data, const Tensor *indices, int axis);
// As ONNX MatMul, for floats of at most 32 bits and of rank 2 or more.
const Tensor *tensor_matmul(Context *, const Tensor *, const Tensor *);

// Applies a unary operation to one number.
double apply_unary_to_double(UnaryOp op, double value);

// Partitions a tensor into groups: per tensor (WHOLE_TENSOR); per index along `axis`; or per
// `block` consecutive indices along `axis`, where the last block may be shorter. A tensor of one
// value per group is, respectively, a scalar, a vector, or has the tensor's shape with the block
// count on `axis`.
typedef struct Grouping {
    int axis;
    int64_t block; // 0: one group per index
} Grouping;
enum { NO_AXIS = -1 };
#define WHOLE_TENSOR ((Grouping){.axis = NO_AXIS, .block = 0})

// Returns one f32 per group. A NaN propagates to its group's result. An empty group gives 0.
const Tensor *tensor_reduce(Context *, ReduceOp, const Tensor *, Grouping);

// Reading. The results are the same on every CPU and for any number of threads. -------------------

void tensor_read_doubles(Context *, const Tensor *, int64_t first, int64_t count, double *values);
void tensor_read_ints(Context *, const Tensor *, int64_t first, int64_t count, int64_t *values);
double tensor_read_first(Context *, const Tensor *); // the tensor must not be empty

// Whether the type, shape and elements are equal.
bool tensor_is_equal(Context *, const Tensor *, const Tensor *);
// Whether every element is `value`, rounded to the tensor's type if that is a float type.
bool tensor_is_filled_with(Context *, const Tensor *, double value);

// Identifies a tensor across runs: a hash of the stored elements and the expression over them.
typedef struct Fingerprint {
    uint64_t low, high;
} Fingerprint;
Fingerprint tensor_compute_fingerprint(Context *, const Tensor *);
// Equals the fingerprint for a stored tensor. A lazy expression is evaluated, so that only its
// elements affect the hash.
Fingerprint tensor_hash_elements(Context *, const Tensor *);

// The tensor's ONNX raw data if it is stored that way, otherwise nullptr.
const void *tensor_get_raw_bytes(const Tensor *tensor);

// Receives `size` bytes at `offset` of the raw data of `tensors[index]`. It is called concurrently
// and in any order, must not use an arena, and returns false to stop the stream.
typedef bool TensorSink(void *user, size_t index, uint64_t offset, const void *bytes, size_t size);

// Evaluates `tensors` on all threads, with memory use independent of their size, and reports
// progress as `task`. Returns false if `sink` returned false.
bool tensor_stream(Context *, const char *task, const Tensor *const *tensors, size_t count,
                   TensorSink *sink, void *user);

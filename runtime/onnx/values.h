// The types and contents of a graph's inputs and outputs, which need not be tensors of numbers.
#pragma once

#include "runtime/ir/graph.h"
#include "runtime/tensor/array.h"

typedef struct DeclaredType {
    Container container;
    bool is_optional;
    // Of the tensor, a sequence's tensors, or a map's values. DTYPE_UNKNOWN for any other type,
    // such as a sparse tensor or a sequence of sequences.
    DType element;
    DType key;   // key type of a map, or of the maps in a sequence; otherwise DTYPE_UNKNOWN
    Shape shape; // shape of the tensor or a sequence's tensors: -1 if dynamic, or of UNKNOWN_RANK
    const char *symbols[MAX_RANK]; // the dim_param of each axis, or nullptr
} DeclaredType;

// `arena` holds the symbols.
DeclaredType onnx_get_declared_type(Arena *arena, const Value *value);

// The contents of a TensorProto, SequenceProto or MapProto.
typedef struct OnnxValue {
    const char *name; // may be nullptr
    Container container;
    DType type;
    const Tensor *tensor;        // elements in the storage type; opaque if `type` is not numeric
    const ByteString *strings;   // one for each element, if `type` is DTYPE_STRING
    Vec(struct OnnxValue) items; // a sequence's elements, or a map's keys and values
    bool is_absent;              // an optional without a value
} OnnxValue;

// Reads a file that holds one such message, or an OptionalProto. The result points into the file,
// which is mapped for the lifetime of the context. False after `fail`.
bool onnx_load_value(Context *context, const char *path, Container container, bool is_optional,
                     OnnxValue *value);

// Data retained from the source file, and the functions that loading and saving share. Private to
// runtime/onnx. The *Source structs are allocated in the context's arena, like the tensors and
// names that point into them.
#pragma once

#include "runtime/onnx/onnx.h"
#include "runtime/onnx/wire.h"

typedef struct ValueSource {
    const Onnx__ValueInfo *declaration; // the first that gives a type, or nullptr
    // The element type and dims at load time, to detect whether the declarations are still valid.
    DType element;
    const int64_t *dims;
    // Of a graph input, as declared; its initializer may be more specific.
    int input_rank;
    const int64_t *input_dims;
} ValueSource;

// In earlier IR versions, every initializer had to be a graph input, but was still a constant.
enum { FIRST_IR_WITH_PLAIN_INITIALIZERS = 4 };

typedef struct AttributeSource {
    const Onnx__Attribute *proto;
    AttributeKind kind;
    Datum datum;
} AttributeSource;

typedef struct NodeSource {
    const Onnx__Node *proto;
} NodeSource;

typedef struct GraphSource {
    const Onnx__Graph *proto;
    // One for each value_info entry; nullptr where the entry names no value.
    const ValueSource **value_info_sources;
} GraphSource;

// The size of a list of nodes with every call inlined. The members are doubles because nested calls
// can overflow any integer type.
typedef struct InlinedSize {
    double node_count, byte_count;
    double name_count; // inlining prefixes each name with the call's name
} InlinedSize;

typedef struct LocalFunction {
    const Onnx__Function *proto;
    const char *key; // domain, name and overload
    size_t index;
    Vec(struct LocalFunction *) callees;
    Strings operators; // operators of its body, subgraphs included
    int depth;         // nesting depth of calls and subgraphs; 0 until it is measured
    InlinedSize size;
    bool is_being_measured;
} LocalFunction;

// The source files of a model or a standalone tensor.
typedef struct SourceFiles {
    Context *context;
    const char *path;           // path of the first file, escaped for printing
    Vec(MappedFile *) mappings; // the main file, then its external data files
    Map by_location;
} SourceFiles;

// The source message of each tensor. Shared by all snapshots; inlining adds entries.
typedef struct TensorSources {
    Map dense, sparse; // keyed by tensor
} TensorSources;

typedef struct ModelSource {
    const Onnx__Model *proto;
    SourceFiles *files;
    TensorSources *tensors;
    Map imports; // keyed by canonical domain
    Vec(LocalFunction *) functions;
    Map functions_by_key;
    InlinedSize inlined; // inlined size of the calls in the main graph and its subgraphs
} ModelSource;

// A mutable shallow copy of `message`.
#define COPY_MESSAGE(arena, message) arena_copy((arena), (message), sizeof *(message))

static inline const char *default_to_empty(const char *string) {
    return string ? string : "";
}

static inline const char *canonicalize_domain(const char *domain) {
    return !domain || string_equal(domain, "ai.onnx") ? "" : domain;
}

static inline const char *bytes_to_string(Arena *arena, ProtobufCBinaryData bytes) {
    return bytes.len ? string_copy(arena, (const char *)bytes.data, bytes.len) : "";
}

static inline ProtobufCBinaryData string_to_bytes(const char *string) {
    return (ProtobufCBinaryData){.len = strlen(string), .data = (uint8_t *)string};
}

// unpack.c ----------------------------------------------------------------------------------------

enum { DATA_IS_EXTERNAL = 1 }; // a tensor's data_location

// Unpacks the file at `path` and maps its external data, which then appears as raw_data. nullptr
// after `fail`.
void *files_unpack(SourceFiles *files, const char *path, const ProtobufCMessageDescriptor *type,
                   const char *type_name);

// source_files.c ----------------------------------------------------------------------------------

// Whether `bytes` points into one of the mappings.
bool files_contain_address(const SourceFiles *files, const void *bytes);
// Like `fail`, for an error in the file's contents. Escapes the message, so names need no escaping.
PRINTF_LIKE(2) bool files_fail(const SourceFiles *files, const char *format, ...);

// file_formats.c ----------------------------------------------------------------------------------

// After a model has failed to load: if its file has another known format, replaces the error with
// one that names the format and the fix.
void report_file_format(const SourceFiles *files);

// tensor_storage.c --------------------------------------------------------------------------------

// The size of the tensor's raw data, 0 if qcc does not know its type. False after `fail`.
bool compute_raw_data_size(const SourceFiles *files, const Onnx__Tensor *proto, uint64_t *size);
// The tensor's label is `name`, or proto->name if `name` is nullptr. nullptr after `fail`.
const Tensor *load_tensor_proto(const SourceFiles *files, const Onnx__Tensor *proto,
                                const char *name);
const Tensor *load_sparse_tensor_proto(const SourceFiles *files, const Onnx__SparseTensor *proto);

// import.c ----------------------------------------------------------------------------------------

// The node's name, or else that of its first output.
const char *get_origin_name(const Onnx__Node *proto);
// Builds the model's main graph.
bool import_main_graph(Model *model);
// Inserts the body of `function` before `call`, and makes it produce the call's outputs. Appends
// the new nodes, including those in subgraphs, to `new_nodes`.
bool import_function_body(Model *model, Node *call, const Onnx__Function *function,
                          Nodes *new_nodes);

// functions.c -------------------------------------------------------------------------------------

// Indexes the local functions, and rejects recursion.
bool functions_load(ModelSource *source);
// Sets the functions of `proto`: those that the model still calls, those that are neither inlined
// nor affected by an opset change, and their callees.
void functions_export(const Model *model, Arena *arena, Onnx__Model *proto);
// The overload name of the function that `node` calls, or nullptr if it specifies none.
const char *get_node_overload(const Node *node);

// opsets.c ----------------------------------------------------------------------------------------

bool opsets_check(const SourceFiles *files, Onnx__Opset *const *imports, size_t count);
bool opsets_load(Model *model, ModelSource *source);
// Whether the model imports the domain at another version than the file did.
bool has_opset_changed(const Model *model, const char *domain);
// A copy of the imports, at the model's versions where those have changed.
Onnx__Opset **opsets_copy_updated(const Model *model, Arena *arena, Onnx__Opset *const *imports,
                                  size_t count);
// Sets the imports of `proto`, and returns the IR version that the new and changed ones require.
int opsets_export(const Model *model, Arena *arena, Onnx__Model *proto);
int get_type_ir_version(DType type);

// export.c ----------------------------------------------------------------------------------------

// A tensor of a graph that is being written.
typedef struct ExportedTensor {
    Onnx__Tensor *proto; // the export's own copy
    const Tensor *tensor;
    Value *initializer; // if it is a constant of the main graph
    bool pending;       // `proto` has no data: the tensor is not evaluated yet
} ExportedTensor;

typedef struct ExportedModel {
    Onnx__Model *proto;
    Vec(ExportedTensor) payloads;
} ExportedModel;

// Converts `model` to protobuf messages in `arena`. Unchanged parts are shared with its source.
bool export_model(const Model *model, Arena *arena, ExportedModel *export);

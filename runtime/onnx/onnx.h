// Reading and writing ONNX files.
#pragma once

#include "runtime/ir/graph.h"

// A file that exceeds one of these limits, or has a tensor of rank above MAX_RANK, is rejected.
enum {
    ONNX_MAX_NESTING = 200,      // nesting depth of messages; a subgraph takes three levels
    ONNX_MAX_MESSAGES = 1 << 24, // each takes two bytes in a file, and hundreds in memory
    ONNX_MAX_OPSETS = 4096,
    ONNX_MAX_CALL_DEPTH = 100, // call depth of local functions
    // Limits on the total size of all calls after inlining. Checked only when a call is inlined.
    ONNX_MAX_INLINED_NODES = 1 << 20,
    ONNX_MAX_INLINED_GIB = 2,
};

// Maps the file and its external data, and builds a graph whose nodes are stably sorted and whose
// tensors point into the mappings. nullptr after `fail`.
Model *onnx_load(Context *context, const char *path);

// The size of the files that a loaded model came from, external data included.
uint64_t onnx_get_source_size(const Model *model);
// The canonical paths of its external data files, allocated in the context's arena.
Strings onnx_get_data_paths(const Model *model);
// Checks that the source files have not been modified since they were mapped. False after `fail`.
bool onnx_check_unchanged(const Model *model);
// The directory of the model file; nullptr for a model that was built in memory.
const char *onnx_get_directory(const Model *model);

// Whether an initializer that is also a graph input is a default value, as from IR version 4 on.
bool onnx_allows_overrides(const Model *model);
// Turns the constant of such an input into its default value, and restores its declared shape.
void onnx_make_overridable(Value *input);
// Whether a graph input with an initializer is declared with that tensor's shape, or with none.
bool onnx_declares_default_shape(const Value *input);

typedef struct MetadataEntry {
    const char *key, *value;
} MetadataEntry;

typedef struct SaveOptions {
    const char *producer, *version;
    MetadataEntry metadata;  // added, or replaces the entry with the same key
    bool dry_run;            // only compute the sizes
    uint64_t size_limit;     // larger models use external data; 0 for protobuf's limit of 2 GiB
    const char *data_suffix; // of the external data file's name; nullptr for ".data"
} SaveOptions;

typedef struct SaveResult {
    uint64_t size;         // external data included
    const char *data_path; // nullptr if there is no external data
    int ir_version;
} SaveResult;

// Writes a finished model to temporary files, for outputs_commit to commit. Tensor data goes to
// a file beside `path` if the model exceeds options.size_limit. False after `fail`.
bool onnx_save(const Model *model, const char *path, SaveOptions options, SaveResult *result);

// The size that onnx_save would write, as a percentage of onnx_get_source_size. False after `fail`.
bool onnx_compute_size_percent(const Model *model, double *percent);
// Computes the size of the saved files, with room for a long file name and qcc's metadata.
bool onnx_compute_max_size(const Model *model, bool has_external_data, uint64_t *size);

// A finished model, serialized for a runtime in this process.
typedef struct EncodedModel {
    const void *bytes;
    size_t size;
    // The main graph's large initializers, whose data `bytes` omits: each is marked as external,
    // for the caller to supply from memory.
    Values detached;
} EncodedModel;
bool onnx_encode(const Model *model, Arena *arena, EncodedModel *encoded);

// Local functions ---------------------------------------------------------------------------------

typedef bool OperatorPredicate(void *user, const char *op);

bool onnx_calls_function(const Model *model, const Node *node);
// Whether `predicate` is true for an operator in the body of the function that `call` names, in its
// subgraphs, or in its callees.
bool onnx_function_contains(const Model *model, const Node *call, OperatorPredicate *predicate,
                            void *user);
// Replaces `call` with the function's body, and recursively inlines the calls in that body. A
// function without callers is omitted from the output if it has been inlined, or if an opset that
// it imports has changed.
bool onnx_inline_call(Model *model, Node *call);
// Inlines every call, as a runtime does when it loads the model, and counts them.
bool onnx_inline_all_calls(Model *model, size_t *call_count);

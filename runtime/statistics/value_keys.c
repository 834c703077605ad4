// Saved files depend on every detail of these hashes. The files in tests/data detect any change.
#include "runtime/statistics/value_keys.h"

#include "runtime/onnx/onnx.h"
#include "runtime/statistics/statistics.h"

#include <xxhash.h>

static Fingerprint hash_bytes(const void *bytes, size_t size) {
    XXH128_hash_t hash = XXH3_128bits(bytes, size);
    return (Fingerprint){.low = hash.low64, .high = hash.high64};
}

static Fingerprint hash_string(const char *string) {
    return hash_bytes(string, strlen(string));
}

static Fingerprint combine_hashes(Fingerprint first, Fingerprint second) {
    return hash_bytes((Fingerprint[]){first, second}, 2 * sizeof first);
}

static Fingerprint combine_number(Fingerprint first, uint64_t number) {
    return combine_hashes(first, (Fingerprint){.low = number});
}

// Hashing a graph ---------------------------------------------------------------------------------

// A value's hash treats the inputs of subgraphs as free variables. Its key binds them, by including
// the hashes of the enclosing graphs and of their owners.
typedef struct Hasher {
    Model *model; // a private snapshot, in which every call is inlined
    bool is_format1;
    Map hashes; // keyed by the addresses of values, nodes and graphs
} Hasher;

static void store_hash(Hasher *hasher, const void *object, Fingerprint hash) {
    Arena *arena = hasher->model->arena;
    map_put_by_address(arena, &hasher->hashes, object, arena_copy(arena, &hash, sizeof hash));
}

static Fingerprint get_hash(const Hasher *hasher, const void *object) {
    return *(const Fingerprint *)map_get_by_address(&hasher->hashes, object);
}

static bool has_key(const Hasher *hasher, const Value *value) {
    return !hasher->is_format1 && value->key && (value->key->low || value->key->high);
}

static Fingerprint hash_tensor(const Hasher *hasher, const Tensor *tensor) {
    Context *context = hasher->model->context;
    return hasher->is_format1 ? tensor_compute_fingerprint(context, tensor)
                              : tensor_hash_elements(context, tensor);
}

// Rules decide whether an input with a default value is a constant, so both forms hash alike.
static const Tensor *get_stored_tensor(const Value *value) {
    return value->constant ? value->constant : value->default_value;
}

static Fingerprint hash_value(Hasher *hasher, const Value *value) {
    if (!value) return (Fingerprint){};
    if (has_key(hasher, value)) return *value->key;
    if (!map_get_by_address(&hasher->hashes, value)) {
        const Tensor *tensor = get_stored_tensor(value);
        store_hash(hasher, value, tensor ? hash_tensor(hasher, tensor) : (Fingerprint){});
    }
    return get_hash(hasher, value);
}

static Fingerprint hash_datum(Hasher *hasher, Datum datum) {
    static const uint64_t tags[] = {
        [DATUM_BOOL] = 1, [DATUM_INT] = 2,  [DATUM_FLOAT] = 3,  [DATUM_STRING] = 4,
        [DATUM_TYPE] = 5, [DATUM_LIST] = 6, [DATUM_TENSOR] = 7,
    };
    Fingerprint hash = {.low = datum.kind < COUNT_OF(tags) ? tags[datum.kind] : 0};
    switch (datum.kind) {
    case DATUM_INT: return combine_number(hash, (uint64_t)datum.integer);
    case DATUM_FLOAT:
        return combine_hashes(hash, hash_bytes(&(float){(float)datum.real}, sizeof(float)));
    case DATUM_STRING: return combine_hashes(hash, hash_string(datum.string));
    case DATUM_TENSOR: return combine_hashes(hash, hash_tensor(hasher, datum.tensor));
    case DATUM_LIST:
        EACH (item, datum.list) hash = combine_hashes(hash, hash_datum(hasher, item));
        return hash;
    default: return hash;
    }
}

static Fingerprint hash_graph(Hasher *hasher, const Graph *graph, int depth);

// A sum, because the order of attributes has no meaning.
static Fingerprint hash_attributes(Hasher *hasher, const Node *node, int depth) {
    Fingerprint sum = {};
    EACH_REF (attribute, node->attributes) {
        Fingerprint hash =
            combine_hashes(hash_string(attribute->name), hash_datum(hasher, attribute->datum));
        EACH (body, attribute->graphs) {
            hash = combine_hashes(hash, hash_graph(hasher, body, depth + 1));
            store_hash(hasher, body, hash);
        }
        sum = (Fingerprint){.low = sum.low + hash.low, .high = sum.high + hash.high};
    }
    return sum;
}

static void hash_node(Hasher *hasher, const Node *node, int depth) {
    Fingerprint hash = combine_hashes(hash_string(node->op), hash_attributes(hasher, node, depth));
    for (size_t slot = 0; slot < node->input_count; slot++) {
        const Value *input = node_get_input(node, slot);
        if (input) hash = combine_hashes(combine_number(hash, slot), hash_value(hasher, input));
    }
    store_hash(hasher, node, hash);
    // The output count can determine each output, as in a split into equal parts.
    hash = combine_number(hash, node->output_count);
    for (size_t slot = 0; slot < node->output_count; slot++) {
        const Value *output = node->outputs[slot];
        if (output && !output->constant) store_hash(hasher, output, combine_number(hash, slot));
    }
}

// Skipping a node avoids evaluating its weights.
static bool needs_hash(const Hasher *hasher, const Node *node) {
    EACH_REF (attribute, node->attributes)
        if (attribute->graphs.count) return true;
    for (size_t slot = 0; slot < node->output_count; slot++) {
        const Value *output = node->outputs[slot];
        if (output && !output->constant && !has_key(hasher, output)) return true;
    }
    return false;
}

// Hashes the contents of the graph, and returns the hash of its outputs.
static Fingerprint hash_graph(Hasher *hasher, const Graph *graph, int depth) {
    for (size_t index = 0; index < graph->inputs.count; index++) {
        const Value *input = graph->inputs.items[index];
        Fingerprint identity =
            depth ? (Fingerprint){.low = (uint64_t)depth, .high = index} : hash_string(input->name);
        // The type of a subgraph's input may come from inference, which rules define.
        DType type = depth && !hasher->is_format1 ? DTYPE_UNKNOWN : input->type.element;
        if (!get_stored_tensor(input)) store_hash(hasher, input, combine_number(identity, type));
    }
    EACH_NODE (node, graph)
        if (needs_hash(hasher, node)) hash_node(hasher, node, depth);
    Fingerprint hash = {};
    EACH (output, graph->outputs) hash = combine_hashes(hash, hash_value(hasher, output->value));
    return hash;
}

// Keys --------------------------------------------------------------------------------------------

// A call is identified by the body of its function, and not by the function's name.
static bool hash_model(Hasher *hasher, const Model *model, Fingerprint *model_key) {
    Model *copy = hasher->model = model_snapshot(model);
    Nodes nodes = model_collect_nodes(copy, copy->arena);
    EACH (node, nodes)
        if (node->graph && onnx_calls_function(copy, node) && !onnx_inline_call(copy, node))
            return false;
    Fingerprint hash = hash_graph(hasher, copy->graph, 0);
    if (model_key) *model_key = hash;
    return true;
}

static Fingerprint compute_key(Hasher *hasher, const Value *value) {
    Fingerprint key = hash_value(hasher, value);
    for (const Graph *graph = value->graph; graph->owner; graph = graph_get_parent(graph))
        key = combine_hashes(combine_hashes(key, get_hash(hasher, graph)),
                             get_hash(hasher, graph->owner));
    return key;
}

bool assign_value_keys(Model *model, Fingerprint *model_key) {
    // The snapshot shares these zeroed keys with the model.
    Values values = model_collect_values(model, model->arena);
    EACH (value, values)
        if (!value->key && !value->constant) value->key = NEW(model->context->arena, Fingerprint);

    Hasher hasher = {};
    if (!hash_model(&hasher, model, model_key)) return false;
    values = model_collect_values(hasher.model, hasher.model->arena);
    EACH (value, values)
        if (value->key && !has_key(&hasher, value)) *value->key = compute_key(&hasher, value);
    arena_free(hasher.model->arena);
    return true;
}

bool index_by_format1_key(const Model *model, Arena *arena, Map *values_by_key) {
    Hasher hasher = {.is_format1 = true};
    if (!hash_model(&hasher, model, nullptr)) return false;
    Values values = collect_observed_values(hasher.model, arena);
    Map occurrence_counts = {}; // values with equal hashes are numbered from 1
    EACH (value, values) {
        Fingerprint key = compute_key(&hasher, value);
        void **count = map_find_or_insert(arena, &occurrence_counts, &key, sizeof key);
        if (!*count) *count = NEW(arena, uint64_t);
        key = combine_number(key, ++*(uint64_t *)*count);
        *map_find_or_insert(arena, values_by_key, &key, sizeof key) =
            arena_copy(arena, value, sizeof *value);
    }
    arena_free(hasher.model->arena);
    return true;
}

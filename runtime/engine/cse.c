// Common subexpression elimination and dead code elimination.
#include "runtime/engine/op_schema.h"
#include "runtime/engine/rewrite.h"
#include "runtime/ir/symbolic.h"

enum { MAX_BUCKET_SIZE = 16 }; // keeps the search linear

typedef struct NodeMerger {
    Engine *engine;
    Arena *arena;
    bool merges_input_nodes;
    Strings stochastic_operators, distinct_operators;
    Map buckets;         // lists of nodes, by the key of their graph, operator and inputs
    Map representatives; // of small constants, by tensor
    Map constants_by_contents;
    Map values_by_elements;
    Map operators; // interned names
    Vec(const void *) key;
} NodeMerger;

// A node of the input model may be nondeterministic, unless its operator is known not to be.
static bool can_merge(const NodeMerger *merger, const Node *node) {
    EACH_REF (attribute, node->attributes)
        if (attribute->datum.kind == DATUM_NONE) return false;
    for (size_t slot = 0; slot < node->output_count; slot++)
        if (!node->outputs[slot] ||
            (!node->rule && is_pinned_by_name(merger->engine->rules, node->outputs[slot])))
            return false;
    EACH (op, merger->stochastic_operators)
        if (node_has_op_type(node, op)) return false;
    EACH (op, merger->distinct_operators)
        if (!node->rule && node_has_op_type(node, op)) return false;
    return !node->distinct && node->input_count &&
           (node->rule ||
            (merger->merges_input_nodes && engine_find_declaration(merger->engine, node)));
}

static bool has_attributes_of(const Engine *engine, const Node *node, const Node *other) {
    const Declaration *declaration = engine_find_declaration(engine, node);
    EACH_REF (attribute, other->attributes) {
        const Attribute *own = node_find_attribute(node, attribute->name);
        if (own ? !datum_equal(engine->context, attribute->datum, own->datum)
                : !declaration || !attribute_is_default(engine->context, declaration, attribute))
            return false;
    }
    return true;
}

static bool can_replace(const Engine *engine, const Node *earlier, const Node *node) {
    if (!earlier->graph || earlier->output_count != node->output_count) return false;
    for (size_t slot = 0; slot < node->output_count; slot++)
        if (value_is_output(node->outputs[slot])) return false;
    return has_attributes_of(engine, earlier, node) && has_attributes_of(engine, node, earlier);
}

// Exporters write a separate small constant for each use, so those are identified by contents.
static const void *get_operand_key(NodeMerger *merger, const Value *input) {
    const Tensor *tensor = input && merger->merges_input_nodes ? input->constant : nullptr;
    if (!tensor || tensor->count > MAX_TRACKED_ELEMENTS || tensor_is_opaque(tensor)) return input;
    const void *representative = map_get_by_address(&merger->representatives, tensor);
    if (representative) return representative;

    Context *context = merger->engine->context;
    int64_t contents[2 + MAX_RANK + MAX_TRACKED_ELEMENTS] = {tensor->type, tensor->rank};
    int64_t *elements = contents + 2 + tensor->rank;
    memcpy(contents + 2, tensor->dims, (size_t)tensor->rank * sizeof *contents);
    if (dtype_is_integer(tensor->type)) {
        tensor_read_ints(context, tensor, 0, tensor->count, elements);
    } else {
        double reals[MAX_TRACKED_ELEMENTS];
        tensor_read_doubles(context, tensor, 0, tensor->count, reals);
        memcpy(elements, reals, (size_t)tensor->count * sizeof *reals);
    }
    void **entry =
        map_find_or_insert(merger->arena, &merger->constants_by_contents, contents,
                           (size_t)(elements + tensor->count - contents) * sizeof *contents);
    if (!*entry) *entry = (void *)tensor;
    map_put_by_address(merger->arena, &merger->representatives, tensor, *entry);
    return *entry;
}

static Nodes *get_bucket(NodeMerger *merger, const Node *node) {
    Arena *arena = merger->arena;
    void **op = map_find_or_insert(arena, &merger->operators, node->op, strlen(node->op));
    if (!*op) *op = (void *)node->op;
    merger->key.count = 0;
    PUSH(arena, merger->key, node->graph);
    PUSH(arena, merger->key, *op);
    for (size_t slot = 0; slot < node->input_count; slot++)
        PUSH(arena, merger->key, get_operand_key(merger, node_get_input(node, slot)));
    Nodes **bucket =
        (Nodes **)map_find_or_insert(arena, &merger->buckets, (const void *)merger->key.items,
                                     merger->key.count * sizeof(void *));
    return *bucket ? *bucket : (*bucket = NEW(arena, Nodes));
}

// Returns an earlier value of the same graph that shape inference proves equal to the only output
// of `node`, or else records that output and returns nullptr.
static Value *find_value_with_equal_elements(NodeMerger *merger, const Node *node) {
    Value *value = node->outputs[0];
    if (node->output_count != 1 || !value->elements.count || value_is_output(value)) return nullptr;
    int64_t key[2 + MAX_RANK + 2 * MAX_TRACKED_ELEMENTS] = {(intptr_t)node->graph,
                                                            value->type.element};
    size_t count = 2 + MAX_RANK;
    for (int axis = 0; axis < value->type.rank; axis++)
        key[2 + axis] = value->type.sizes[axis].integer;
    EACH (element, value->elements) {
        if (!is_symbolic_integer(element)) return nullptr;
        key[count++] = element.unknown;
        key[count++] = element.integer;
    }
    Value **earlier = (Value **)map_find_or_insert(merger->arena, &merger->values_by_elements, key,
                                                   count * sizeof *key);
    if (*earlier && (*earlier)->producer && (*earlier)->producer->graph) return *earlier;
    *earlier = value;
    return nullptr;
}

static void report_merge(const Engine *engine, const Node *node, const Value *equal_value) {
    const Observer *observer = &engine->observer;
    if (observer->before_merge) observer->before_merge(observer->user, node, equal_value);
}

size_t merge_equal_nodes(Engine *engine, bool merges_input_nodes) {
    Model *model = engine->model;
    NodeMerger merger = {.engine = engine,
                         .arena = arena_new(model->arena),
                         .merges_input_nodes = merges_input_nodes,
                         .stochastic_operators =
                             get_list_option(engine, OPTION_STOCHASTIC_OPERATORS),
                         .distinct_operators = get_list_option(engine, OPTION_DISTINCT_OPERATORS)};
    size_t merged_count = 0;
    Nodes nodes = model_collect_nodes(model, merger.arena);
    EACH (node, nodes) {
        if (!node->graph || !can_merge(&merger, node)) continue;
        Value *equal_value =
            merges_input_nodes ? find_value_with_equal_elements(&merger, node) : nullptr;
        if (equal_value) {
            report_merge(engine, node, equal_value);
            value_replace_uses(node->outputs[0], equal_value);
            node_remove(model, node);
            merged_count++;
            continue;
        }
        Nodes *bucket = get_bucket(&merger, node);
        const Node *equivalent = nullptr;
        EACH (earlier, *bucket)
            if (!equivalent && can_replace(engine, earlier, node)) equivalent = earlier;
        if (equivalent) {
            report_merge(engine, node, equivalent->outputs[0]);
            for (size_t slot = 0; slot < node->output_count; slot++)
                value_replace_uses(node->outputs[slot], equivalent->outputs[slot]);
            node_remove(model, node);
            merged_count++;
        } else if (bucket->count < MAX_BUCKET_SIZE) {
            PUSH(merger.arena, *bucket, node);
        }
    }
    arena_free(merger.arena);
    return merged_count;
}

static void drop_unused_initializers(const Graph *graph) {
    EACH (value, graph->initializers) value->dropped |= value->constant && !value->use_count;
}

// An operator without a declaration may have a side effect.
void remove_dead_nodes(Engine *engine) {
    Arena *arena = arena_new(engine->model->arena);
    drop_unused_initializers(engine->model->graph);
    Nodes nodes = model_collect_nodes(engine->model, arena);
    EACH (node, nodes) {
        EACH_SUBGRAPH (body, node) drop_unused_initializers(body);
        if (node->graph && !node_has_uses(node) && engine_find_declaration(engine, node))
            node_remove(engine->model, node);
    }
    arena_free(arena);
}

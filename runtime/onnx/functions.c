// Analysis, inlining and export of a model's local functions.
#include "runtime/onnx/source.h"

// Finding functions -------------------------------------------------------------------------------

static const char *format_operator_name(Arena *arena, const char *domain, const char *type) {
    domain = canonicalize_domain(domain);
    return *domain ? format(arena, "%s.%s", domain, default_to_empty(type))
                   : default_to_empty(type);
}

static const char *format_function_key(Arena *arena, const char *op, const char *overload) {
    return overload && *overload ? format(arena, "%s:%s", op, overload) : op;
}

static LocalFunction *find_callee(const Model *model, const Node *node) {
    if (!model->source || !model->source->functions.count) return nullptr;
    return map_get(&model->source->functions_by_key,
                   format_function_key(model->arena, node->op, get_node_overload(node)));
}

const char *get_node_overload(const Node *node) {
    const Onnx__Node *proto = node->source ? node->source->proto : nullptr;
    bool is_same_operator = proto && proto->overload &&
                            string_equal(default_to_empty(proto->op_type), node_get_op_type(node));
    return is_same_operator ? proto->overload : nullptr;
}

bool onnx_calls_function(const Model *model, const Node *node) {
    return find_callee(model, node) != nullptr;
}

// Loading -----------------------------------------------------------------------------------------

static bool measure_function(ModelSource *source, LocalFunction *function, int depth);

// Adds the size of `node`. Lists are counted because they are far larger in memory than in a file.
static void add_node_size(InlinedSize *size, const Onnx__Node *node) {
    size->node_count++;
    size->name_count += 1 + (double)node->n_output;
    size->byte_count += (double)(node->n_input * sizeof(Use) + node->n_output * sizeof(Value) +
                                 node->n_attribute * sizeof(Attribute));
    for (size_t i = 0; i < node->n_attribute; i++) {
        const Onnx__Attribute *list = node->attribute[i];
        size->byte_count +=
            (double)((list->n_ints + list->n_floats + list->n_strings) * sizeof(Datum));
    }
}

static void add_call_size(InlinedSize *size, const Onnx__Node *call, InlinedSize callee) {
    size->node_count += callee.node_count;
    size->name_count += callee.name_count;
    size->byte_count +=
        callee.byte_count + callee.name_count * (double)(strlen(get_origin_name(call)) + 1);
}

// The location of a node: in `function`, or in the model's own graphs if that is nullptr.
typedef struct NodeLocation {
    LocalFunction *function;
    int level; // subgraph nesting level within the function, from 1
    int depth; // nesting depth of the calls and subgraphs that enclose the function
} NodeLocation;

static bool measure_node(ModelSource *source, NodeLocation location, const Onnx__Node *node) {
    Arena *arena = source->files->context->arena;
    const char *op = format_operator_name(arena, node->domain, node->op_type);
    LocalFunction *function = location.function;
    LocalFunction *callee =
        map_get(&source->functions_by_key, format_function_key(arena, op, node->overload));
    if (!function) {
        if (callee) add_call_size(&source->inlined, node, callee->size);
        return true;
    }

    PUSH(arena, function->operators, op);
    add_node_size(&function->size, node);
    if (callee) {
        if (!measure_function(source, callee, location.depth + location.level)) return false;
        PUSH(arena, function->callees, callee);
        add_call_size(&function->size, node, callee->size);
    }
    int total_depth = location.level + (callee ? callee->depth : 0);
    if (total_depth > function->depth) function->depth = total_depth;
    return true;
}

static bool measure_nodes(ModelSource *source, NodeLocation location, Onnx__Node *const *nodes,
                          size_t count) {
    NodeLocation inner = {
        .function = location.function, .level = location.level + 1, .depth = location.depth};
    for (size_t i = 0; i < count; i++) {
        if (!measure_node(source, location, nodes[i])) return false;
        for (size_t k = 0; k < nodes[i]->n_attribute; k++) {
            // An attribute may hold both one graph and a list.
            const Onnx__Attribute *attribute = nodes[i]->attribute[k];
            for (size_t g = 0; g <= attribute->n_graphs; g++) {
                const Onnx__Graph *graph = g ? attribute->graphs[g - 1] : attribute->g;
                if (graph && !measure_nodes(source, inner, graph->node, graph->n_node))
                    return false;
            }
        }
    }
    return true;
}

static bool measure_function(ModelSource *source, LocalFunction *function, int depth) {
    if (function->is_being_measured)
        return files_fail(source->files, "function '%s' calls itself", function->key);
    if (!function->depth && depth < ONNX_MAX_CALL_DEPTH) {
        const Onnx__Function *proto = function->proto;
        function->is_being_measured = true;
        function->depth = 1;
        function->size.byte_count = (double)onnx__function__get_packed_size(proto);
        NodeLocation location = {.function = function, .level = 1, .depth = depth};
        if (!measure_nodes(source, location, proto->node, proto->n_node)) return false;
        function->is_being_measured = false;
    }
    return (function->depth && depth + function->depth <= ONNX_MAX_CALL_DEPTH) ||
           files_fail(source->files, "calls to function '%s' are nested more than %d levels deep",
                      function->key, ONNX_MAX_CALL_DEPTH);
}

bool functions_load(ModelSource *source) {
    Arena *arena = source->files->context->arena;
    for (size_t i = 0; i < source->proto->n_functions; i++) {
        const Onnx__Function *proto = source->proto->functions[i];
        const char *op = format_operator_name(arena, proto->domain, proto->name);
        const char *key = format_function_key(arena, op, proto->overload);
        if (map_get(&source->functions_by_key, key))
            return files_fail(source->files, "function '%s' is defined twice", key);
        if (!opsets_check(source->files, proto->opset_import, proto->n_opset_import)) return false;
        LocalFunction *function = BOX(arena, LocalFunction, .proto = proto, .key = key, .index = i);
        map_put(arena, &source->functions_by_key, key, function);
        PUSH(arena, source->functions, function);
    }
    EACH (function, source->functions)
        if (!measure_function(source, function, 0)) return false;
    const Onnx__Graph *graph = source->proto->graph;
    return !source->functions.count ||
           measure_nodes(source, (NodeLocation){}, graph->node, graph->n_node);
}

// Contents ----------------------------------------------------------------------------------------

static bool contains_operator(const LocalFunction *function, Arena *arena, Map *visited,
                              OperatorPredicate *predicate, void *user) {
    if (map_get_by_address(visited, function)) return false;
    map_put_by_address(arena, visited, function, visited);
    EACH (op, function->operators)
        if (predicate(user, op)) return true;
    EACH (callee, function->callees)
        if (contains_operator(callee, arena, visited, predicate, user)) return true;
    return false;
}

bool onnx_function_contains(const Model *model, const Node *call, OperatorPredicate *predicate,
                            void *user) {
    const LocalFunction *function = find_callee(model, call);
    if (!function) return false;
    Arena *scratch = arena_new(model->arena);
    bool found = contains_operator(function, scratch, &(Map){}, predicate, user);
    arena_free(scratch);
    return found;
}

// Inlining ----------------------------------------------------------------------------------------

static bool is_too_large(InlinedSize size) {
    return size.node_count > ONNX_MAX_INLINED_NODES ||
           size.byte_count > ONNX_MAX_INLINED_GIB * 0x1p30;
}

bool onnx_inline_call(Model *model, Node *call) {
    const LocalFunction *function = find_callee(model, call);
    if (!function) return fail(model->context, "%s is not a local function", call->op);
    if (is_too_large(function->size) || is_too_large(model->source->inlined))
        return files_fail(model->source->files,
                          "cannot inline '%s': calls expand to more than the limit of %d nodes "
                          "or %d GiB",
                          function->key, ONNX_MAX_INLINED_NODES, ONNX_MAX_INLINED_GIB);

    const Onnx__Function *proto = function->proto;
    Nodes new_nodes = {};
    if (!import_function_body(model, call, proto, &new_nodes)) return false;
    node_remove(model, call);
    PUSH(model->arena, model->inlined, function->key);
    for (size_t i = 0; i < proto->n_opset_import; i++) {
        const char *domain = canonicalize_domain(proto->opset_import[i]->domain);
        if (!model_get_opset(model, domain))
            model_set_opset(model, domain, (int)proto->opset_import[i]->version);
    }

    EACH (node, new_nodes)
        if (node->graph && onnx_calls_function(model, node) && !onnx_inline_call(model, node))
            return false;
    return true;
}

// Writing -----------------------------------------------------------------------------------------

static void mark_retained(const LocalFunction *function, bool *retained) {
    if (!function || retained[function->index]) return;
    retained[function->index] = true;
    EACH (callee, function->callees) mark_retained(callee, retained);
}

// Whether an opset that `function` imports has changed. Its body has not been validated against the
// new version, unless the model calls it.
static bool is_outdated(const Model *model, const LocalFunction *function) {
    for (size_t i = 0; i < function->proto->n_opset_import; i++)
        if (has_opset_changed(model, canonicalize_domain(function->proto->opset_import[i]->domain)))
            return true;
    return false;
}

void functions_export(const Model *model, Arena *arena, Onnx__Model *proto) {
    const ModelSource *source = model->source;
    if (!source || !source->functions.count) return;

    bool *inlined = NEW_ARRAY(arena, bool, source->functions.count);
    EACH (key, model->inlined) {
        const LocalFunction *function = map_get(&source->functions_by_key, key);
        if (function) inlined[function->index] = true;
    }
    bool *retained = NEW_ARRAY(arena, bool, source->functions.count);
    Nodes nodes = model_collect_nodes(model, arena);
    EACH (node, nodes) mark_retained(find_callee(model, node), retained);
    EACH (function, source->functions)
        if (!inlined[function->index] && !is_outdated(model, function))
            mark_retained(function, retained);

    proto->functions = NEW_ARRAY(arena, Onnx__Function *, source->functions.count);
    proto->n_functions = 0;
    EACH (function, source->functions) {
        if (!retained[function->index]) continue;
        Onnx__Function *copy = COPY_MESSAGE(arena, function->proto);
        copy->opset_import =
            opsets_copy_updated(model, arena, copy->opset_import, copy->n_opset_import);
        proto->functions[proto->n_functions++] = copy;
    }
}

bool onnx_inline_all_calls(Model *model, size_t *call_count) {
    *call_count = 0;
    Nodes nodes = model_collect_nodes(model, model->arena);
    EACH (node, nodes) {
        if (!node->graph || !onnx_calls_function(model, node)) continue;
        if (!onnx_inline_call(model, node)) return false;
        ++*call_count;
    }
    return true;
}

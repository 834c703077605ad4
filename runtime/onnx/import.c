// Converts protobuf messages to the use-def graph: a model's main graph, or a function's body at
// one call site.
#include "runtime/onnx/source.h"

typedef enum VisitState { STATE_UNVISITED, STATE_VISITING, STATE_INSERTED } VisitState;

// A node that has not been inserted into its graph yet, with its topological sort state.
typedef struct PendingNode {
    Node *node;
    Vec(struct Binding *) dependencies; // node outputs of its graph that it or its subgraphs use
    size_t next_dependency;
    VisitState state;
    struct PendingNode *dependent; // its parent in the depth-first search
} PendingNode;

typedef struct Binding {
    Value *value; // nullptr for a function input that the call omits
    PendingNode *producer;
    ValueSource *source; // nullptr if the value is the caller's
} Binding;

typedef struct ImportScope {
    struct ImportScope *parent;
    Graph *graph;
    Map bindings;
    PendingNode *consumer; // the node whose inputs and subgraphs are being resolved
} ImportScope;

typedef struct Importer {
    Model *model;
    const SourceFiles *files;
    Arena *persistent, *scratch;
    Map operators; // interned op_type strings, which stay in cache regardless of graph size

    // While inlining:
    Node *call;
    const Onnx__Function *function;
    const char *prefix; // prefix of the names in the body
    Map call_outputs;   // keyed by the function's output names
    Nodes *new_nodes;
} Importer;

static bool import_graph(Importer *, ImportScope *parent, const Onnx__Graph *, Graph *);

// Names -------------------------------------------------------------------------------------------

static const char *qualify_name(const Importer *importer, const char *name) {
    return importer->call ? format(importer->persistent, "%s/%s", importer->prefix, name) : name;
}

static Binding *bind_name(Importer *importer, ImportScope *scope, const char *name, Value *value) {
    if (!name || !*name) {
        files_fail(importer->files, "an input or an initializer has no name");
        return nullptr;
    }
    void **slot = map_find_or_insert(importer->scratch, &scope->bindings, name, strlen(name));
    if (*slot) {
        files_fail(importer->files, "tensor '%s' is defined twice", name);
        return nullptr;
    }
    return *slot = BOX(importer->scratch, Binding, .value = value);
}

static Binding *define_value(Importer *importer, ImportScope *scope, const char *name) {
    Binding *binding = bind_name(importer, scope, name, nullptr);
    if (!binding) return nullptr;
    // A function output reuses the Value that the call produced.
    if (!scope->parent) binding->value = map_get(&importer->call_outputs, name);
    if (binding->value) return binding;

    binding->value =
        value_new(importer->model, qualify_name(importer, name), importer->call != nullptr);
    binding->value->graph = scope->graph;
    binding->value->source = binding->source = NEW(importer->persistent, ValueSource);
    return binding;
}

// The innermost scope that binds the name, or nullptr.
static ImportScope *find_scope(ImportScope *scope, const char *name, Binding **binding) {
    for (; scope; scope = scope->parent) {
        *binding = map_get(&scope->bindings, name);
        if (*binding) return scope;
    }
    return nullptr;
}

// Looks up a use of `name`, and records its producer as a dependency of the current node of the
// defining scope.
static Binding *resolve_name(Importer *importer, ImportScope *scope, const char *name) {
    Binding *binding = nullptr;
    ImportScope *defining_scope = find_scope(scope, name, &binding);
    if (defining_scope && defining_scope->consumer && binding->producer)
        PUSH(importer->scratch, defining_scope->consumer->dependencies, binding);
    return binding;
}

// Tensors -----------------------------------------------------------------------------------------

static const Tensor *import_tensor(Importer *importer, const Onnx__Tensor *proto,
                                   const char *name) {
    const Tensor *tensor = load_tensor_proto(importer->files, proto, name);
    Map *sources = &importer->model->source->tensors->dense;
    if (tensor) map_put_by_address(importer->persistent, sources, tensor, (void *)proto);
    return tensor;
}

static const Tensor *import_sparse_tensor(Importer *importer, const Onnx__SparseTensor *proto) {
    const Tensor *tensor = load_sparse_tensor_proto(importer->files, proto);
    Map *sources = &importer->model->source->tensors->sparse;
    if (tensor) map_put_by_address(importer->persistent, sources, tensor, (void *)proto);
    return tensor;
}

static const Tensor *create_numeric_tensor(Importer *importer, Datum datum, bool are_floats) {
    bool is_list = datum.kind == DATUM_LIST;
    DatumList list = is_list ? datum.list : (DatumList){.items = &datum, .count = 1};
    Shape shape = {.rank = is_list, .dims = {(int64_t)list.count}};
    Context *context = importer->model->context;
    if (are_floats) {
        double *reals = NEW_ARRAY(importer->scratch, double, list.count);
        for (size_t i = 0; i < list.count; i++) reals[i] = list.items[i].real;
        return tensor_from_doubles(context, DTYPE_F32, shape, reals);
    }
    int64_t *integers = NEW_ARRAY(importer->scratch, int64_t, list.count);
    for (size_t i = 0; i < list.count; i++) integers[i] = list.items[i].integer;
    return tensor_from_ints(context, DTYPE_S64, shape, integers);
}

// The tensor of a Constant node. nullptr for strings and sparse tensors.
static const Tensor *get_constant_tensor(Importer *importer, const Node *node) {
    if (node->attributes.count != 1) return nullptr;
    const Attribute *attribute = node->attributes.items;
    if (attribute->datum.kind == DATUM_NONE) return nullptr;
    switch (attribute->kind) {
    case ATTRIBUTE_TENSOR: return attribute->datum.tensor;
    case ATTRIBUTE_FLOAT:
    case ATTRIBUTE_FLOATS: return create_numeric_tensor(importer, attribute->datum, true);
    case ATTRIBUTE_INT:
    case ATTRIBUTE_INTS: return create_numeric_tensor(importer, attribute->datum, false);
    default: return nullptr;
    }
}

// Rules do not treat a sparse Constant as a constant, but its consumers need its type.
static void set_sparse_constant_type(const Node *node) {
    if (node->attributes.count != 1 || !node->attributes.items[0].source) return;
    const Onnx__SparseTensor *sparse = node->attributes.items[0].source->proto->sparse_tensor;
    if (sparse && sparse->values && sparse->values->data_type > 0 && sparse->n_dims <= MAX_RANK)
        node->outputs[0]->type =
            (Type){.element = (DType)sparse->values->data_type, .rank = (int)sparse->n_dims};
}

// Attributes --------------------------------------------------------------------------------------

// The oldest files omit the `type` field, so the kind is inferred from the field that is set.
static AttributeKind get_attribute_kind(const Onnx__Attribute *proto) {
    if (proto->type) return (AttributeKind)proto->type;
    if (proto->has_f) return ATTRIBUTE_FLOAT;
    if (proto->has_i) return ATTRIBUTE_INT;
    if (proto->has_s) return ATTRIBUTE_STRING;
    if (proto->t) return ATTRIBUTE_TENSOR;
    if (proto->g) return ATTRIBUTE_GRAPH;
    if (proto->n_floats) return ATTRIBUTE_FLOATS;
    if (proto->n_strings) return ATTRIBUTE_STRINGS;
    return proto->n_graphs ? ATTRIBUTE_GRAPHS : ATTRIBUTE_INTS;
}

static Datum read_attribute_datum(Arena *arena, const Onnx__Attribute *proto, AttributeKind kind) {
    Datum datum = NONE;
    switch (kind) {
    case ATTRIBUTE_FLOAT: return datum_float(proto->f);
    case ATTRIBUTE_INT: return datum_int(proto->i);
    case ATTRIBUTE_STRING: return datum_string(bytes_to_string(arena, proto->s));
    case ATTRIBUTE_FLOATS:
        datum = datum_list(arena, proto->n_floats);
        for (size_t i = 0; i < proto->n_floats; i++)
            datum.list.items[i] = datum_float(proto->floats[i]);
        return datum;
    case ATTRIBUTE_INTS:
        datum = datum_list(arena, proto->n_ints);
        for (size_t i = 0; i < proto->n_ints; i++) datum.list.items[i] = datum_int(proto->ints[i]);
        return datum;
    case ATTRIBUTE_STRINGS:
        datum = datum_list(arena, proto->n_strings);
        for (size_t i = 0; i < proto->n_strings; i++)
            datum.list.items[i] = datum_string(bytes_to_string(arena, proto->strings[i]));
        return datum;
    default: return datum;
    }
}

static bool add_subgraph(Importer *importer, ImportScope *scope, const Onnx__Graph *proto,
                         Attribute *attribute) {
    Graph *graph = graph_new(importer->model);
    PUSH(importer->model->arena, attribute->graphs, graph);
    return import_graph(importer, scope, proto, graph);
}

static bool add_attribute(Importer *importer, ImportScope *scope, Node *node, const char *name,
                          const Onnx__Attribute *proto) {
    AttributeKind kind = get_attribute_kind(proto);
    Attribute *attribute = &node->attributes.items[node->attributes.count++];
    *attribute = (Attribute){.name = name,
                             .kind = kind,
                             .datum = read_attribute_datum(importer->persistent, proto, kind)};
    if (kind == ATTRIBUTE_TENSOR && proto->t) {
        const Value *output = node_get_output(node, 0);
        const Tensor *tensor = import_tensor(importer, proto->t, output ? output->name : nullptr);
        if (!tensor) return false;
        attribute->datum = datum_tensor(tensor);
    }
    if (kind == ATTRIBUTE_GRAPH && proto->g && !add_subgraph(importer, scope, proto->g, attribute))
        return false;
    for (size_t i = 0; kind == ATTRIBUTE_GRAPHS && i < proto->n_graphs; i++)
        if (!add_subgraph(importer, scope, proto->graphs[i], attribute)) return false;
    attribute->source = BOX(importer->persistent, AttributeSource, .proto = proto, .kind = kind,
                            .datum = attribute->datum);
    return true;
}

// Adds the call's attribute `reference`, or else the function's default for it. Adds nothing if
// neither exists.
static bool add_referenced_attribute(Importer *importer, ImportScope *scope, Node *node,
                                     const char *name, const char *reference) {
    const Attribute *call_attribute = node_find_attribute(importer->call, reference);
    if (call_attribute) {
        // A graph has exactly one owner, so ownership moves from the call to `node`.
        EACH (graph, call_attribute->graphs) {
            if (graph->owner != importer->call)
                return files_fail(importer->files,
                                  "cannot inline '%s', which uses its graph attribute '%s' twice",
                                  importer->call->op, reference);
            graph->owner = node;
        }
        Attribute *attribute = &node->attributes.items[node->attributes.count++];
        *attribute = *call_attribute;
        attribute->name = name;
        return true;
    }
    for (size_t i = 0; i < importer->function->n_attribute_proto; i++) {
        const Onnx__Attribute *default_attribute = importer->function->attribute_proto[i];
        if (!string_equal(default_to_empty(default_attribute->name), reference)) continue;
        if (default_attribute->g || default_attribute->n_graphs)
            return files_fail(importer->files,
                              "cannot inline '%s', whose attribute '%s' defaults to a graph",
                              importer->call->op, reference);
        return add_attribute(importer, scope, node, name, default_attribute);
    }
    return true;
}

static bool import_attributes(Importer *importer, ImportScope *scope, Node *node) {
    const Onnx__Node *proto = node->source->proto;
    node->attributes.items = NEW_ARRAY(importer->model->arena, Attribute, proto->n_attribute);
    node->attributes.capacity = proto->n_attribute;
    for (size_t i = 0; i < proto->n_attribute; i++) {
        const Onnx__Attribute *attribute = proto->attribute[i];
        const char *name = default_to_empty(attribute->name);
        const char *reference = default_to_empty(attribute->ref_attr_name);
        bool added = importer->call && *reference
                         ? add_referenced_attribute(importer, scope, node, name, reference)
                         : add_attribute(importer, scope, node, name, attribute);
        if (!added) return false;
    }
    return true;
}

// Nodes -------------------------------------------------------------------------------------------

const char *get_origin_name(const Onnx__Node *proto) {
    if (proto->name && *proto->name) return proto->name;
    for (size_t slot = 0; slot < proto->n_output; slot++)
        if (*proto->output[slot]) return proto->output[slot];
    return default_to_empty(proto->op_type);
}

// A node from a function's body has the call's origins in addition to its own.
static void add_origins(Importer *importer, Node *node, const Onnx__Node *proto) {
    size_t inherited_count = importer->call ? importer->call->origins.count : 0;
    const Origin **origins = NEW_ARRAY(importer->model->arena, const Origin *, inherited_count + 1);
    origins[0] =
        BOX(importer->persistent, Origin, .name = qualify_name(importer, get_origin_name(proto)),
            .op = string_copy(importer->persistent, node->op, strlen(node->op)));
    for (size_t i = 0; i < inherited_count; i++) origins[i + 1] = importer->call->origins.items[i];
    node->origins =
        (Origins){.items = origins, .count = inherited_count + 1, .capacity = inherited_count + 1};
}

// Creates the node and its outputs. complete_node resolves its inputs once every name in the graph
// is defined.
static bool create_node(Importer *importer, ImportScope *scope, const Onnx__Node *proto,
                        PendingNode *pending) {
    const char *op_type = default_to_empty(proto->op_type);
    void **interned =
        map_find_or_insert(importer->scratch, &importer->operators, op_type, strlen(op_type));
    if (!*interned) *interned = (void *)op_type;
    Node *node = node_new(importer->model, canonicalize_domain(proto->domain), *interned,
                          proto->n_input, proto->n_output);
    pending->node = node;
    node->source = BOX(importer->persistent, NodeSource, .proto = proto);
    add_origins(importer, node, proto);
    if (proto->name && *proto->name) node->name = node->origins.items[0]->name;
    if (importer->call) {
        node->name_is_hint = *node->name != '\0';
        node->settings = importer->call->settings;
        PUSH(importer->model->arena, *importer->new_nodes, node);
    }
    for (size_t slot = 0; slot < proto->n_output; slot++) {
        if (!*proto->output[slot]) continue;
        Binding *binding = define_value(importer, scope, proto->output[slot]);
        if (!binding) return false;
        binding->producer = pending;
        node_set_output(node, slot, binding->value);
    }
    return true;
}

static bool complete_node(Importer *importer, ImportScope *scope, Node *node) {
    const Onnx__Node *proto = node->source->proto;
    for (size_t slot = 0; slot < proto->n_input; slot++) {
        if (!*proto->input[slot]) continue;
        const Binding *binding = resolve_name(importer, scope, proto->input[slot]);
        if (!binding)
            return files_fail(importer->files, "node '%s' reads '%s', which is undefined",
                              node->origins.items[0]->name, proto->input[slot]);
        node_set_input(node, slot, binding->value);
    }
    if (!import_attributes(importer, scope, node)) return false;

    if (string_equal(node->op, "Constant") && node_get_output(node, 0)) {
        const Tensor *tensor = get_constant_tensor(importer, node);
        if (tensor)
            value_set_constant(node->outputs[0], tensor);
        else
            set_sparse_constant_type(node);
    }
    return true;
}

// Inserts the node after its dependencies, depth first. Nodes that are already sorted keep their
// order.
static bool insert_in_topological_order(Importer *importer, PendingNode *pending, Graph *graph,
                                        Node *next) {
    if (pending->state == STATE_INSERTED) return true;
    while (pending) {
        pending->state = STATE_VISITING;
        if (pending->next_dependency == pending->dependencies.count) {
            pending->state = STATE_INSERTED;
            node_insert(pending->node, graph, next);
            pending = pending->dependent;
            continue;
        }
        const Binding *dependency = pending->dependencies.items[pending->next_dependency++];
        PendingNode *producer = dependency->producer;
        if (producer->state == STATE_VISITING)
            return files_fail(importer->files, "tensor '%s' of node '%s' is part of a cycle",
                              dependency->value->name, producer->node->origins.items[0]->name);
        if (producer->state == STATE_UNVISITED) {
            producer->dependent = pending;
            pending = producer;
        }
    }
    return true;
}

static bool import_nodes(Importer *importer, ImportScope *scope, Onnx__Node *const *protos,
                         size_t count, Node *next) {
    PendingNode *pending_nodes = NEW_ARRAY(importer->scratch, PendingNode, count);
    for (size_t i = 0; i < count; i++)
        if (!create_node(importer, scope, protos[i], &pending_nodes[i])) return false;
    for (size_t i = 0; i < count; i++) {
        scope->consumer = &pending_nodes[i];
        if (!complete_node(importer, scope, pending_nodes[i].node)) return false;
    }
    scope->consumer = nullptr;
    for (size_t i = 0; i < count; i++)
        if (!insert_in_topological_order(importer, &pending_nodes[i], scope->graph, next))
            return false;
    return true;
}

// Graphs ------------------------------------------------------------------------------------------

// Sets the value's element type and shape from the declaration `info`, where they are still
// unknown.
static void apply_declaration(Importer *importer, const Binding *binding,
                              const Onnx__ValueInfo *info) {
    if (!binding->source || !info->type) return;
    if (!binding->source->declaration) binding->source->declaration = info;

    Value *value = binding->value;
    const Onnx__TensorType *type = info->type->tensor_type;
    if (type && !value->type.element && type->elem_type > 0)
        value->type.element = (DType)type->elem_type;
    if (type && type->shape && type->shape->n_dim <= MAX_RANK && value->type.rank == UNKNOWN_RANK) {
        int64_t *dims = NEW_ARRAY(importer->persistent, int64_t, type->shape->n_dim);
        for (size_t axis = 0; axis < type->shape->n_dim; axis++) {
            const Onnx__Dimension *dim = type->shape->dim[axis];
            dims[axis] = dim->has_dim_value && dim->dim_value >= 0 ? dim->dim_value : -1;
        }
        value->type.rank = (int)type->shape->n_dim;
        value->dims = dims;
    }
    binding->source->element = value->type.element;
    binding->source->dims = value->dims;
}

static bool add_initializer(Importer *importer, ImportScope *scope, const Tensor *tensor) {
    if (!tensor) return false;
    const char *name = default_to_empty(tensor->label);
    Binding *binding = map_get(&scope->bindings, name);
    if (!binding || binding->value->constant) binding = define_value(importer, scope, name);
    if (!binding) return false;
    value_set_constant(binding->value, tensor);
    PUSH(importer->model->arena, scope->graph->initializers, binding->value);
    return true;
}

static bool import_inputs(Importer *importer, ImportScope *scope, const Onnx__Graph *proto) {
    for (size_t i = 0; i < proto->n_input; i++) {
        const Binding *binding = define_value(importer, scope, proto->input[i]->name);
        if (!binding) return false;
        PUSH(importer->model->arena, scope->graph->inputs, binding->value);
        binding->source->declaration = proto->input[i]; // even one without a type
        apply_declaration(importer, binding, proto->input[i]);
        binding->source->input_rank = binding->value->type.rank;
        binding->source->input_dims = binding->value->dims;
    }
    for (size_t i = 0; i < proto->n_initializer; i++)
        if (!add_initializer(importer, scope,
                             import_tensor(importer, proto->initializer[i], nullptr)))
            return false;
    for (size_t i = 0; i < proto->n_sparse_initializer; i++)
        if (!add_initializer(importer, scope,
                             import_sparse_tensor(importer, proto->sparse_initializer[i])))
            return false;
    // Apply the declarations again, since an initializer has replaced the declared type.
    for (size_t i = 0; i < proto->n_input; i++)
        apply_declaration(importer, map_get(&scope->bindings, proto->input[i]->name),
                          proto->input[i]);
    return true;
}

static bool import_outputs(Importer *importer, ImportScope *scope, const Onnx__Graph *proto) {
    for (size_t i = 0; i < proto->n_output; i++) {
        const char *name = default_to_empty(proto->output[i]->name);
        const Binding *binding = resolve_name(importer, scope, name);
        if (!binding || !binding->value)
            return files_fail(importer->files, "the graph output '%s' is undefined", name);
        if (map_get(&scope->bindings, name)) apply_declaration(importer, binding, proto->output[i]);
        graph_add_output(importer->model, scope->graph, binding->value);
    }
    return true;
}

static bool import_graph(Importer *importer, ImportScope *parent, const Onnx__Graph *proto,
                         Graph *graph) {
    ImportScope scope = {.parent = parent, .graph = graph};
    if (!import_inputs(importer, &scope, proto) ||
        !import_nodes(importer, &scope, proto->node, proto->n_node, nullptr) ||
        !import_outputs(importer, &scope, proto))
        return false;

    const ValueSource **value_info_sources =
        NEW_ARRAY(importer->persistent, const ValueSource *, proto->n_value_info);
    for (size_t i = 0; i < proto->n_value_info; i++) {
        Binding *binding = nullptr;
        const ImportScope *defining_scope =
            find_scope(&scope, default_to_empty(proto->value_info[i]->name), &binding);
        if (!defining_scope) continue;
        if (defining_scope == &scope) apply_declaration(importer, binding, proto->value_info[i]);
        value_info_sources[i] = binding->source;
    }
    graph->source = BOX(importer->persistent, GraphSource, .proto = proto,
                        .value_info_sources = value_info_sources);
    return true;
}

static Importer importer_new(Model *model) {
    return (Importer){.model = model,
                      .files = model->source->files,
                      .persistent = model->context->arena,
                      .scratch = arena_new(model->arena)};
}

bool import_main_graph(Model *model) {
    Importer importer = importer_new(model);
    bool imported = import_graph(&importer, nullptr, model->source->proto->graph, model->graph);
    arena_free(importer.scratch);
    return imported;
}

// Function bodies ---------------------------------------------------------------------------------

// For a function that returns one of its inputs, or one value twice.
static void add_identity(Importer *importer, Value *input, Value *output) {
    Node *node = node_new(importer->model, "", "Identity", 1, 1);
    node->origins = importer->call->origins;
    node->origins.capacity = node->origins.count;
    node_set_input(node, 0, input);
    node_set_output(node, 0, output);
    node_insert(node, importer->call->graph, importer->call);
}

static bool import_body(Importer *importer) {
    Node *call = importer->call;
    const Onnx__Function *function = importer->function;
    if (call->input_count > function->n_input || call->output_count > function->n_output)
        return files_fail(importer->files,
                          "node '%s' has more inputs or outputs than the function '%s'",
                          importer->prefix, call->op);

    ImportScope scope = {.parent = nullptr, .graph = call->graph};
    for (size_t slot = 0; slot < function->n_input; slot++)
        if (!bind_name(importer, &scope, function->input[slot], node_get_input(call, slot)))
            return false;
    for (size_t slot = 0; slot < call->output_count; slot++)
        map_put(importer->scratch, &importer->call_outputs, function->output[slot],
                call->outputs[slot]);
    if (!import_nodes(importer, &scope, function->node, function->n_node, call)) return false;

    for (size_t slot = 0; slot < call->output_count; slot++) {
        Value *output = call->outputs[slot];
        if (!output || output->producer != call) continue;
        const Binding *binding = resolve_name(importer, &scope, function->output[slot]);
        if (!binding || !binding->value)
            return files_fail(importer->files, "the output '%s' of function '%s' is undefined",
                              function->output[slot], call->op);
        add_identity(importer, binding->value, output);
    }
    return true;
}

bool import_function_body(Model *model, Node *call, const Onnx__Function *function,
                          Nodes *new_nodes) {
    Importer importer = importer_new(model);
    importer.call = call;
    importer.function = function;
    importer.prefix = call->origins.count ? call->origins.items[0]->name : node_get_op_type(call);
    importer.new_nodes = new_nodes;
    bool imported = import_body(&importer);
    arena_free(importer.scratch);
    return imported;
}

// Converts the use-def graph to protobuf messages. Each message starts as a copy of its source
// message, which preserves the fields that qcc does not interpret.
#include "runtime/ir/symbolic.h"
#include "runtime/onnx/source.h"

typedef struct ExportedGraph {
    const Graph *graph;
    Onnx__Graph *proto;
} ExportedGraph;

typedef struct Exporter {
    const Model *model;
    Arena *arena;
    ExportedModel *export;
    int ir_version; // the minimum that the changes so far require
    Vec(ExportedGraph) graphs;
    bool succeeded;
} Exporter;

// The values that are written, by name.
typedef struct ExportScope {
    struct ExportScope *parent;
    const Graph *graph;
    Map values;
    bool indexed;
} ExportScope;

static Onnx__Graph *export_graph(Exporter *, ExportScope *parent, const Graph *);

static void require_ir_version(Exporter *exporter, int version) {
    if (version > exporter->ir_version) exporter->ir_version = version;
}

static void *create_message(Exporter *exporter, const ProtobufCMessageDescriptor *type) {
    void *message = arena_alloc(exporter->arena, 1, type->sizeof_message);
    protobuf_c_message_init(type, message);
    return message;
}

// A mutable message: a shallow copy of `original`, or a new one if `original` is nullptr.
#define COPY_OR_CREATE(exporter, name, original)                                                   \
    ((original) ? COPY_MESSAGE((exporter)->arena, (original))                                      \
                : create_message((exporter), &onnx__##name##__descriptor))

// Tensors -----------------------------------------------------------------------------------------

static const Onnx__SparseTensor *find_sparse_source(const Model *model, const Tensor *tensor) {
    return model->source ? map_get_by_address(&model->source->tensors->sparse, tensor) : nullptr;
}

static Onnx__Tensor *export_tensor(Exporter *exporter, const Tensor *tensor, Value *initializer) {
    const Model *model = exporter->model;
    const Onnx__Tensor *original =
        model->source ? map_get_by_address(&model->source->tensors->dense, tensor) : nullptr;
    Onnx__Tensor *proto = COPY_OR_CREATE(exporter, tensor, original);
    if (!original) {
        if (tensor_is_opaque(tensor))
            exporter->succeeded =
                fail(model->context, "cannot write tensor '%s', whose elements are unknown",
                     string_escape(exporter->arena, default_to_empty(tensor->label)));
        proto->dims = (int64_t *)tensor->dims;
        proto->n_dims = (size_t)tensor->rank;
        proto->has_data_type = true;
        proto->data_type = (int32_t)tensor->type;
        require_ir_version(exporter, get_type_ir_version(tensor->type));
    }
    PUSH(exporter->arena, exporter->export->payloads,
         (ExportedTensor){
             .proto = proto, .tensor = tensor, .initializer = initializer, .pending = !original});
    return proto;
}

static void export_initializers(Exporter *exporter, const Graph *graph, Onnx__Graph *proto) {
    Arena *arena = exporter->arena;
    proto->initializer = NEW_ARRAY(arena, Onnx__Tensor *, graph->initializers.count);
    proto->sparse_initializer = NEW_ARRAY(arena, Onnx__SparseTensor *, graph->initializers.count);
    proto->n_initializer = proto->n_sparse_initializer = 0;
    EACH (value, graph->initializers) {
        if (value->dropped) continue;
        if (!value->source) require_ir_version(exporter, FIRST_IR_WITH_PLAIN_INITIALIZERS);

        const Tensor *tensor = value->constant ? value->constant : value->default_value;
        const Onnx__SparseTensor *original = find_sparse_source(exporter->model, tensor);
        Onnx__Tensor *tensor_proto;
        if (original) {
            Onnx__SparseTensor *sparse = COPY_MESSAGE(arena, original);
            tensor_proto = sparse->values = COPY_MESSAGE(arena, original->values);
            proto->sparse_initializer[proto->n_sparse_initializer++] = sparse;
        } else {
            tensor_proto =
                export_tensor(exporter, tensor, graph->owner || !value->constant ? nullptr : value);
            proto->initializer[proto->n_initializer++] = tensor_proto;
        }
        tensor_proto->name = (char *)value->name;
    }
}

// Attributes --------------------------------------------------------------------------------------

static int64_t convert_to_integer(Datum datum) {
    switch (datum.kind) {
    case DATUM_BOOL: return datum.boolean;
    case DATUM_TYPE: return datum.type.element;
    case DATUM_FLOAT: return (int64_t)datum.real;
    default: return datum.integer;
    }
}

// Whether `attribute` still matches its source message. Tensors and graphs are not compared.
static bool is_attribute_unchanged(const Attribute *attribute) {
    const AttributeSource *source = attribute->source;
    if (!source || source->kind != attribute->kind) return false;
    Datum current = attribute->datum, loaded = source->datum;
    if (current.kind != loaded.kind) return false;
    switch (current.kind) {
    case DATUM_INT:
    case DATUM_FLOAT: return current.integer == loaded.integer; // bitwise, to handle NaN
    case DATUM_STRING: return current.string == loaded.string;
    case DATUM_LIST:
        return current.list.items == loaded.list.items && current.list.count == loaded.list.count;
    default: return true;
    }
}

static void set_attribute_value(Arena *arena, Onnx__Attribute *proto, AttributeKind kind,
                                Datum datum) {
    proto->has_type = true;
    proto->type = (int32_t)kind;
    switch (kind) {
    case ATTRIBUTE_FLOAT:
        proto->has_f = true;
        proto->f = (float)datum_get_number(datum);
        break;
    case ATTRIBUTE_INT:
        proto->has_i = true;
        proto->i = convert_to_integer(datum);
        break;
    case ATTRIBUTE_STRING:
        proto->has_s = true;
        proto->s = string_to_bytes(datum.string);
        break;
    case ATTRIBUTE_FLOATS:
        proto->floats = NEW_ARRAY(arena, float, datum.list.count);
        EACH (item, datum.list) proto->floats[proto->n_floats++] = (float)datum_get_number(item);
        break;
    case ATTRIBUTE_INTS:
        proto->ints = NEW_ARRAY(arena, int64_t, datum.list.count);
        EACH (item, datum.list) proto->ints[proto->n_ints++] = convert_to_integer(item);
        break;
    case ATTRIBUTE_STRINGS:
        proto->strings = NEW_ARRAY(arena, ProtobufCBinaryData, datum.list.count);
        EACH (item, datum.list) proto->strings[proto->n_strings++] = string_to_bytes(item.string);
        break;
    default: break;
    }
}

static Onnx__Attribute *export_attribute(Exporter *exporter, ExportScope *scope,
                                         const Attribute *attribute) {
    const Onnx__Attribute *original =
        is_attribute_unchanged(attribute) ? attribute->source->proto : nullptr;
    Onnx__Attribute *proto = COPY_OR_CREATE(exporter, attribute, original);
    if (!original) set_attribute_value(exporter->arena, proto, attribute->kind, attribute->datum);
    if (*attribute->name) proto->name = (char *)attribute->name;

    if (attribute->datum.kind == DATUM_TENSOR && attribute->kind == ATTRIBUTE_TENSOR)
        proto->t = export_tensor(exporter, attribute->datum.tensor, nullptr);
    if (attribute->kind == ATTRIBUTE_GRAPH && attribute->graphs.count)
        proto->g = export_graph(exporter, scope, attribute->graphs.items[0]);
    if (attribute->kind == ATTRIBUTE_GRAPHS) {
        proto->graphs = NEW_ARRAY(exporter->arena, Onnx__Graph *, attribute->graphs.count);
        proto->n_graphs = 0;
        EACH (graph, attribute->graphs)
            proto->graphs[proto->n_graphs++] = export_graph(exporter, scope, graph);
    }
    return proto;
}

// Nodes -------------------------------------------------------------------------------------------

static char *get_value_name(const Value *value) {
    return (char *)(value ? value->name : "");
}

// Appends `rule` to the node's doc string, which viewers such as Netron display.
static void record_rule(Arena *arena, Onnx__Node *proto, const char *rule) {
    const char *doc_string = bytes_to_string(arena, proto->doc_string);
    proto->has_doc_string = true;
    proto->doc_string = string_to_bytes(
        format(arena, "%s%sqcc rule: %s", doc_string, *doc_string ? "\n" : "", rule));
}

static Onnx__Node *export_node(Exporter *exporter, ExportScope *scope, const Node *node) {
    Arena *arena = exporter->arena;
    const Onnx__Node *original = node->source ? node->source->proto : nullptr;
    Onnx__Node *proto = COPY_OR_CREATE(exporter, node, original);
    proto->op_type = (char *)node_get_op_type(node);
    proto->overload = (char *)get_node_overload(node);
    if (!string_equal(canonicalize_domain(proto->domain), node->domain))
        proto->domain = (char *)node->domain;
    if (*node->name || proto->name) proto->name = (char *)node->name;
    if (node->rule) record_rule(arena, proto, node->rule);

    proto->n_input = node->input_count;
    proto->input = NEW_ARRAY(arena, char *, node->input_count);
    for (size_t slot = 0; slot < node->input_count; slot++)
        proto->input[slot] = get_value_name(node->inputs[slot].value);
    proto->n_output = node->output_count;
    proto->output = NEW_ARRAY(arena, char *, node->output_count);
    for (size_t slot = 0; slot < node->output_count; slot++)
        proto->output[slot] = get_value_name(node->outputs[slot]);
    proto->n_attribute = node->attributes.count;
    proto->attribute = NEW_ARRAY(arena, Onnx__Attribute *, node->attributes.count);
    for (size_t i = 0; i < node->attributes.count; i++)
        proto->attribute[i] = export_attribute(exporter, scope, &node->attributes.items[i]);
    return proto;
}

// Declarations ------------------------------------------------------------------------------------

// An axis of unknown size keeps the name that `original` gives it, or takes that of its symbol.
static Onnx__Shape *export_shape(Exporter *exporter, const Value *value,
                                 const Onnx__Shape *original) {
    if (value->type.rank == UNKNOWN_RANK) return nullptr;
    Onnx__Shape *shape = create_message(exporter, &onnx__shape__descriptor);
    shape->n_dim = (size_t)value->type.rank;
    shape->dim = NEW_ARRAY(exporter->arena, Onnx__Dimension *, shape->n_dim);
    for (size_t axis = 0; axis < shape->n_dim; axis++) {
        const Onnx__Dimension *original_dim =
            original && original->n_dim == shape->n_dim ? original->dim[axis] : nullptr;
        Onnx__Dimension *dim = shape->dim[axis] = COPY_OR_CREATE(exporter, dimension, original_dim);
        dim->dim_value = value->dims ? value->dims[axis] : -1;
        dim->has_dim_value = dim->dim_value >= 0;
        const char *name =
            value->type.sizes && !original_dim
                ? symbolic_get_name(exporter->model->context, value->type.sizes[axis])
                : nullptr;
        if (name) dim->dim_param = string_to_bytes(name);
        dim->has_dim_param = !dim->has_dim_value && (name || dim->has_dim_param);
    }
    return shape;
}

// Returns a copy of `original`, which may be nullptr, updated with the name, type and shape of
// `value`.
static Onnx__ValueInfo *export_declaration(Exporter *exporter, const Value *value,
                                           const Onnx__ValueInfo *original) {
    Onnx__ValueInfo *info = COPY_OR_CREATE(exporter, value_info, original);
    info->name = (char *)value->name;
    DType element = value->type.element;
    if (!element || (original && !(info->type && info->type->tensor_type))) return info;

    const ValueSource *source =
        value->source && value->source->declaration ? value->source : nullptr;
    bool retyped = !original || !source || element != source->element;
    bool reshaped = !original || (source && value->dims && value->dims != source->dims &&
                                  value->dims != source->input_dims);
    if (!retyped && !reshaped) return info;

    info->type = COPY_OR_CREATE(exporter, type, info->type);
    Onnx__TensorType *type = COPY_OR_CREATE(exporter, tensor_type, info->type->tensor_type);
    info->type->tensor_type = type;
    if (type->elem_type != (int32_t)element)
        require_ir_version(exporter, get_type_ir_version(element));
    type->has_elem_type = true;
    type->elem_type = (int32_t)element;
    if (reshaped) type->shape = export_shape(exporter, value, type->shape);
    return info;
}

static const Onnx__ValueInfo *get_declaration(const Value *value) {
    return value->source ? value->source->declaration : nullptr;
}

// Subgraph outputs are matched to their declarations by position, since rewriting may replace the
// value.
static void export_outputs(Exporter *exporter, const Graph *graph, Onnx__Graph *proto) {
    Onnx__ValueInfo **outputs = NEW_ARRAY(exporter->arena, Onnx__ValueInfo *, graph->outputs.count);
    bool by_position = graph->owner && graph->outputs.count == proto->n_output;
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const Value *value = graph->outputs.items[i]->value;
        bool has_declaration =
            by_position || (i < proto->n_output &&
                            string_equal(default_to_empty(proto->output[i]->name), value->name));
        outputs[i] = export_declaration(
            exporter, value, has_declaration ? proto->output[i] : get_declaration(value));
    }
    proto->output = outputs;
    proto->n_output = graph->outputs.count;
}

static void export_inputs(Exporter *exporter, ExportedGraph exported, bool without_constants) {
    Onnx__Graph *proto = exported.proto;
    proto->input = NEW_ARRAY(exporter->arena, Onnx__ValueInfo *, exported.graph->inputs.count);
    proto->n_input = 0;
    EACH (value, exported.graph->inputs) {
        if (value->dropped || (without_constants && value->constant)) continue;
        proto->input[proto->n_input++] =
            export_declaration(exporter, value, get_declaration(value));
    }
}

static void index_value(Arena *arena, ExportScope *scope, Value *value) {
    if (value && !value->dropped) map_put(arena, &scope->values, value->name, value);
}

static const Value *find_value(Arena *arena, ExportScope *scope, const char *name) {
    if (!scope) return nullptr;
    if (!scope->indexed) {
        scope->indexed = true;
        EACH (value, scope->graph->inputs) index_value(arena, scope, value);
        EACH (value, scope->graph->initializers) index_value(arena, scope, value);
        EACH_NODE (node, scope->graph)
            for (size_t slot = 0; slot < node->output_count; slot++)
                index_value(arena, scope, node->outputs[slot]);
    }
    const Value *value = map_get(&scope->values, name);
    return value ? value : find_value(arena, scope->parent, name);
}

// Keeps a value_info entry if its name resolves to the same value as in the file, or to no value in
// both.
static void export_value_info(Exporter *exporter, ExportScope *scope, const GraphSource *source,
                              Onnx__Graph *proto) {
    Onnx__ValueInfo **entries = NEW_ARRAY(exporter->arena, Onnx__ValueInfo *, proto->n_value_info);
    size_t count = 0;
    for (size_t i = 0; i < proto->n_value_info; i++) {
        Onnx__ValueInfo *entry = proto->value_info[i];
        const ValueSource *value_info_sources = source->value_info_sources[i];
        const Value *value = find_value(exporter->arena, scope, default_to_empty(entry->name));
        if (value && value->source && value->source == value_info_sources)
            entries[count++] = export_declaration(exporter, value, entry);
        else if (!value && !value_info_sources)
            entries[count++] = entry;
    }
    proto->value_info = entries;
    proto->n_value_info = count;
}

// Declares the outputs of rule-created nodes in non-default domains: ONNX's type inference does not
// cover those domains, and its checker requires a type for every input.
static void declare_custom_domain_outputs(Exporter *exporter, const Graph *graph,
                                          Onnx__Graph *proto) {
    Vec(Onnx__ValueInfo *) entries = {
        .items = proto->value_info, .count = proto->n_value_info, .capacity = proto->n_value_info};
    EACH_NODE (node, graph) {
        for (size_t slot = 0; node->rule && *node->domain && slot < node->output_count; slot++) {
            const Value *output = node->outputs[slot];
            if (!output || !output->type.element || get_declaration(output) ||
                value_is_output(output))
                continue;
            Value typed = {.name = output->name,
                           .type = {.element = output->type.element, .rank = UNKNOWN_RANK}};
            PUSH(exporter->arena, entries, export_declaration(exporter, &typed, nullptr));
        }
    }
    proto->value_info = entries.items;
    proto->n_value_info = entries.count;
}

// Graphs and models -------------------------------------------------------------------------------

// Exports everything except the inputs, which depend on the final IR version of the model.
static Onnx__Graph *export_graph(Exporter *exporter, ExportScope *parent, const Graph *graph) {
    const Onnx__Graph *original = graph->source ? graph->source->proto : nullptr;
    Onnx__Graph *proto = COPY_OR_CREATE(exporter, graph, original);
    if (!original) proto->name = graph->owner ? "body" : "main";
    PUSH(exporter->arena, exporter->graphs, (ExportedGraph){.graph = graph, .proto = proto});

    ExportScope scope = {.parent = parent, .graph = graph};
    Vec(Onnx__Node *) nodes = {};
    EACH_NODE (node, graph) PUSH(exporter->arena, nodes, export_node(exporter, &scope, node));
    proto->node = nodes.items;
    proto->n_node = nodes.count;
    export_initializers(exporter, graph, proto);
    export_outputs(exporter, graph, proto);
    if (graph->source) export_value_info(exporter, &scope, graph->source, proto);
    declare_custom_domain_outputs(exporter, graph, proto);
    return proto;
}

bool export_model(const Model *model, Arena *arena, ExportedModel *export) {
    Exporter exporter = {.model = model, .arena = arena, .export = export, .succeeded = true};
    const Onnx__Model *original = model->source ? model->source->proto : nullptr;
    Onnx__Model *proto = COPY_OR_CREATE(&exporter, model, original);
    *export = (ExportedModel){.proto = proto};
    if (!original) require_ir_version(&exporter, FIRST_IR_WITH_PLAIN_INITIALIZERS);
    require_ir_version(&exporter, opsets_export(model, arena, proto));
    functions_export(model, arena, proto);
    proto->graph = export_graph(&exporter, nullptr, model->graph);

    // After an upgrade from IR version 3 or earlier, constants that remained graph inputs would
    // become overridable defaults.
    bool upgrades_legacy_ir = original && proto->ir_version < FIRST_IR_WITH_PLAIN_INITIALIZERS &&
                              exporter.ir_version >= FIRST_IR_WITH_PLAIN_INITIALIZERS;
    EACH (exported, exporter.graphs) export_inputs(&exporter, exported, upgrades_legacy_ir);
    if (exporter.ir_version > proto->ir_version) {
        proto->has_ir_version = true;
        proto->ir_version = exporter.ir_version;
    }
    return exporter.succeeded;
}

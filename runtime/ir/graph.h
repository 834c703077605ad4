// The use-def graph of a model. Subgraphs use outer values directly, so a value's use list is
// complete: it has the consumers in every scope, and graph outputs. Nodes are kept in topological
// order. Everything is allocated in the model's arena.
#pragma once

#include "runtime/ir/datum.h"
#include "runtime/support/map.h"

typedef struct Graph Graph;
typedef struct Node Node;
typedef struct Value Value;

// Each `source` member holds the data that runtime/onnx needs to write the object back without
// loss. It is nullptr in objects that qcc created, and is shared, unchanged, between snapshots.

// An edge: one input of a node, or one output of a graph.
typedef struct Use {
    Value *value; // nullptr for an absent input
    Node *node;   // nullptr for a graph output
    struct Use *previous, *next;
} Use;

enum { MAX_TRACKED_ELEMENTS = 64 }; // of Value.elements

struct Value {
    const char *name;
    bool name_is_hint; // until model_finalize makes it unique
    Type type;
    const int64_t *dims; // as the file declares them, -1 where unknown; or nullptr
    DatumList elements;  // of a small integer tensor, from shape inference; otherwise empty

    Node *producer;         // nullptr for graph inputs and initializers
    Graph *graph;           // nullptr for a new constant, until model_finalize
    const Tensor *constant; // of an initializer or a Constant node
    // Of a graph input that callers may omit. Such an input is not a constant.
    const Tensor *default_value;
    bool dropped; // unused after rewriting: written neither as data nor as an input

    Use *uses;
    size_t use_count;

    struct Statistics *statistics; // nullptr unless it is observed
    Fingerprint *key; // for ranges files, or nullptr; see runtime/statistics/value_keys.h
    const struct ValueSource *source;
};
typedef Vec(Value *) Values;

// Numbered as in ONNX. Attributes of other kinds are preserved but not parsed.
typedef enum AttributeKind {
    ATTRIBUTE_UNDEFINED = 0,
    ATTRIBUTE_FLOAT = 1,
    ATTRIBUTE_INT = 2,
    ATTRIBUTE_STRING = 3,
    ATTRIBUTE_TENSOR = 4,
    ATTRIBUTE_GRAPH = 5,
    ATTRIBUTE_FLOATS = 6,
    ATTRIBUTE_INTS = 7,
    ATTRIBUTE_STRINGS = 8,
    ATTRIBUTE_GRAPHS = 10,
} AttributeKind;

typedef struct Attribute {
    const char *name;
    AttributeKind kind;
    Datum datum; // a float, integer, string, tensor or list, as `kind` says; otherwise none
    Vec(Graph *) graphs;
    const struct AttributeSource *source;
} Attribute;

typedef struct Attributes {
    Attribute *items;
    size_t count, capacity;
} Attributes;

// A node of the input model. It outlives rewriting, so that flags and reports can name it.
typedef struct Origin {
    const char *name; // for an unnamed node, the name of its first output
    const char *op;
} Origin;
typedef Vec(const Origin *) Origins;

struct Node {
    const char *op;     // "Add" in the default domain, otherwise "domain.Name"
    const char *domain; // "" for the default domain, however the file spells it
    const char *name;   // "" if it has none
    bool name_is_hint;

    Use *inputs;
    size_t input_count;
    Value **outputs; // nullptr where absent
    size_t output_count;
    Attributes attributes;

    Graph *graph; // nullptr before it is inserted and after it is removed
    Node *previous, *next;

    Origins origins;                // the input model's nodes that it derives from
    bool has_borrowed_origins;      // a rule added it beside the node that it derives from
    const char *rule;               // the rule that created it, or nullptr
    const struct Setting *settings; // options that differ for this node
    int generation;                 // length of the chain of rewrites that created it
    bool is_inferred;               // shape inference has seen its current inputs
    bool is_too_large_to_fold; // its inputs are constants, but its result would enlarge the file
    bool distinct;             // never merged with an equal node

    // A node that a rule rebuilt inherits this, for its doc string, metadata and unknown fields.
    const struct NodeSource *source;
};
typedef Vec(Node *) Nodes;

struct Graph {
    Node *owner; // nullptr for the main graph
    Node *first, *last;
    Values inputs;       // some may be initializers as well
    Values initializers; // sparse ones too, as opaque tensors
    Vec(Use *) outputs;
    const struct GraphSource *source;
};

typedef struct Opset {
    const char *domain;
    int version;
} Opset;

typedef struct Model {
    Context *context;
    Arena *arena;
    Graph *graph;
    Vec(Opset) opsets;
    Values new_constants;           // not yet assigned to a graph
    Map constants_by_tensor;        // index of `new_constants`
    Strings inlined;                // operator names of local functions with an inlined call
    struct AnalysisState *analyses; // see runtime/engine/analysis.h; or nullptr
    const struct ModelSource *source;
} Model;

// Models and graphs -------------------------------------------------------------------------------

// An empty model in an arena of its own, which arena_free releases early.
Model *model_new(Context *context);
// An independent copy that shares tensors, statistics and names with `model`, which must outlive
// it.
Model *model_snapshot(const Model *model);

int model_get_opset(const Model *model, const char *domain); // 0 if it is not imported
void model_set_opset(Model *model, const char *domain, int version);

// Returns the unique new constant that holds `tensor`, creating it if necessary. `name` is a hint;
// if it is nullptr, the tensor's label is used.
Value *model_intern_constant(Model *model, const Tensor *tensor, const char *name);

// Every node, in order; those of a subgraph follow its owner.
Nodes model_collect_nodes(const Model *model, Arena *arena);
// The inputs of every graph and the outputs of its nodes, in the order in which they are computed.
Values model_collect_values(const Model *model, Arena *arena);

// Prepares the model for serialization: each new constant that has uses becomes an initializer of
// the innermost graph that contains all its consumers, and name hints become unique names.
void model_finalize(Model *model);

Graph *graph_new(Model *model);
Graph *graph_get_parent(const Graph *graph);
void graph_add_output(Model *model, Graph *graph, Value *value);
// Moves the nodes and initializers of the subgraph `body` before its owner. Their names become
// hints.
void graph_hoist_contents(Model *model, Graph *body);

#define EACH_NODE(node, graph) for (Node *node = (graph)->first; node; node = node->next)
#define EACH_USE(use, value) for (Use *use = (value)->uses; use; use = use->next)
#define EACH_SUBGRAPH(body, node)                                                                  \
    EACH_REF (body##_holder, (node)->attributes)                                                   \
        EACH (body, body##_holder->graphs)

// Values ------------------------------------------------------------------------------------------

// Creates a value of unknown type that belongs to no graph yet.
Value *value_new(Model *model, const char *name, bool name_is_hint);
void value_set_constant(Value *value, const Tensor *tensor);
// Marks every dimension as unknown, also in the serialized declaration.
void value_clear_dims(const Model *model, Value *value);
// Makes a value of the main graph one of its inputs. A former producer keeps an unused output.
void value_turn_into_input(Model *model, Value *value);
bool value_is_output(const Value *value); // of any graph
void value_replace_uses(Value *value, Value *replacement);
void use_set(Use *use, Value *value);

// Nodes -------------------------------------------------------------------------------------------

// A node outside any graph, with every input and output absent. Until it is inserted, its inputs
// do not count as uses, so it can be abandoned at no cost.
Node *node_new(Model *model, const char *domain, const char *op_type, size_t input_count,
               size_t output_count);
const char *node_get_op_type(const Node *node); // without the domain

Value *node_get_input(const Node *node, size_t slot);  // nullptr if absent or out of range
Value *node_get_output(const Node *node, size_t slot); // likewise
void node_set_input(Node *node, size_t slot, Value *value);
void node_set_output(Node *node, size_t slot, Value *value);
const Attribute *node_find_attribute(const Node *node, const char *name);
const Attribute *attributes_find(const Attributes *attributes, const char *name);
bool node_has_uses(const Node *node);
bool node_has_subgraph(const Node *node);
// False if `node` is nullptr, as the producer of a graph input is.
bool node_has_op_type(const Node *node, const char *op_type);

// Inserts `node` before `next`, or at the end of `graph` if `next` is nullptr, and makes it the
// owner of its attributes' graphs.
void node_insert(Node *node, Graph *graph, Node *next);
// Moves `node` before `next`, or to the end of `graph` if `next` is nullptr.
void node_move(Node *node, Graph *graph, Node *next);
// Removes `node` and every producer that becomes dead as a result. An output that still has uses
// must already have been assigned to another producer.
void node_remove(Model *model, Node *node);

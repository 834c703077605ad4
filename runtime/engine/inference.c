#include "runtime/engine/inference.h"

#include "runtime/ir/symbolic.h"
#include "runtime/onnx/values.h"

enum {
    MAX_NESTED_ASSUMPTIONS = 3, // each level multiplies the passes over the innermost body
    NODES_PER_SCRATCH_ARENA = 256,
};

typedef struct ShapeInferrer {
    Engine *engine;
    Arena *arena, *scratch; // `scratch` holds the temporaries of the last few nodes
    size_t node_count;
    int assumption_depth;
} ShapeInferrer;

static bool infer_graph(ShapeInferrer *inferrer, const Graph *graph);

// Inputs ------------------------------------------------------------------------------------------

static Type make_opaque_type(Type type) {
    static const Datum unknown_sizes[MAX_RANK] = {};
    return (Type){.element = type.element, .rank = type.rank, .sizes = unknown_sizes};
}

// A runtime enforces the declared sizes of the model's inputs, but not those of a subgraph's.
void infer_input_sizes(Engine *engine, const Graph *graph) {
    Context *context = engine->context;
    EACH (input, graph->inputs) {
        if (input->type.sizes || input->constant || input->type.rank == UNKNOWN_RANK) continue;
        Datum sizes[MAX_RANK];
        Type type = make_opaque_type(input->type);
        if (!graph->owner) {
            DeclaredType declared = onnx_get_declared_type(context->arena, input);
            bool shares_names = get_bool_option(engine, OPTION_TRUST_AXIS_NAMES);
            for (int axis = 0; axis < type.rank; axis++) {
                const char *name = declared.symbols[axis];
                sizes[axis] = declared.shape.dims[axis] >= 0 ? datum_int(declared.shape.dims[axis])
                              : name && shares_names         ? symbolic_intern_size(context, name)
                                                             : symbolic_new_size(context, name);
            }
            type.sizes = sizes;
        }
        refine_value(engine->model, input, type);
    }
}

// Loop bodies -------------------------------------------------------------------------------------

// What is known of a value, to restore it after an assumption has failed.
typedef struct SavedFacts {
    Value *value;
    Type type;
    DatumList elements;
} SavedFacts;
typedef Vec(SavedFacts) SavedFactsList;

static void save_facts(Arena *arena, const Graph *graph, SavedFactsList *saved) {
    EACH (input, graph->inputs)
        PUSH(arena, *saved, (SavedFacts){.value = input, .type = input->type});
    EACH_NODE (node, graph) {
        EACH_SUBGRAPH (body, node) save_facts(arena, body, saved);
        for (size_t slot = 0; slot < node->output_count; slot++) {
            Value *output = node->outputs[slot];
            if (output)
                PUSH(arena, *saved,
                     (SavedFacts){
                         .value = output, .type = output->type, .elements = output->elements});
        }
    }
}

static void restore_facts(SavedFactsList saved) {
    EACH (facts, saved) {
        facts.value->type = facts.type;
        facts.value->elements = facts.elements;
        if (facts.value->producer) facts.value->producer->is_inferred = false;
    }
}

// Removes from `assumed` what `actual` contradicts or does not confirm. Returns whether it changed.
static bool widen_type(Arena *arena, Type *assumed, Type actual) {
    if (assumed->rank == UNKNOWN_RANK) return false;
    if (assumed->rank != actual.rank) {
        assumed->rank = UNKNOWN_RANK;
        return true;
    }
    bool has_changed = false;
    Datum *sizes = arena_copy(arena, assumed->sizes, (size_t)assumed->rank * sizeof *sizes);
    for (int axis = 0; axis < assumed->rank; axis++) {
        Datum size = actual.sizes[axis];
        if (!is_symbolic_integer(sizes[axis]) ||
            (is_symbolic_integer(size) && size.unknown == sizes[axis].unknown &&
             size.integer == sizes[axis].integer))
            continue;
        sizes[axis] = NONE;
        has_changed = true;
    }
    assumed->sizes = sizes;
    return has_changed;
}

// Evaluates the `binds` clause of `node` to one type for each input of `body`. In the first
// iteration, the outputs of `body` are `none`.
static bool evaluate_bound_types(Engine *engine, Arena *arena, Node *node, const Graph *body,
                                 bool is_first_iteration, Type *types) {
    const Declaration *declaration = engine_find_declaration(engine, node);
    EvalContext eval = eval_context_new(engine, node, BUILD_NOTHING);
    eval.arena = arena;
    Frame frame;
    declaration_bind(arena, declaration, node, frame);
    for (size_t i = 0; is_first_iteration && i < declaration->attributes.count; i++)
        if (declaration->attributes.items[i].kind == ATTRIBUTE_GRAPH)
            frame[declaration->inputs.count + i] = NONE;
    Datum bound = evaluate(&eval, frame, find_clause(declaration->clauses, CLAUSE_BINDS)->value);
    for (size_t i = 0; i < body->inputs.count; i++) {
        bool is_bound = bound.kind == DATUM_LIST && bound.list.count == body->inputs.count;
        types[i] = is_bound ? convert_declared_type(bound.list.items[i]) : UNKNOWN_TYPE;
        if (!types[i].sizes) types[i] = make_opaque_type(types[i]);
    }
    return ensure_no_rule_error(&eval);
}

// Assumes that each input of `body` keeps the shape that it has in the first iteration, and
// weakens that assumption until the outputs of `body` confirm it.
static bool infer_to_fixed_point(ShapeInferrer *inferrer, Node *node, const Graph *body) {
    Engine *engine = inferrer->engine;
    Arena *arena = arena_new(inferrer->arena);
    Type *assumed = NEW_ARRAY(arena, Type, body->inputs.count),
         *actual = NEW_ARRAY(arena, Type, body->inputs.count);
    SavedFactsList saved = {};
    save_facts(arena, body, &saved);
    bool succeeded = evaluate_bound_types(engine, arena, node, body, true, assumed);
    if (++inferrer->assumption_depth > MAX_NESTED_ASSUMPTIONS)
        for (size_t i = 0; i < body->inputs.count; i++) assumed[i].rank = UNKNOWN_RANK;
    for (bool has_changed = true; succeeded && has_changed;) {
        restore_facts(saved);
        for (size_t i = 0; i < body->inputs.count; i++)
            refine_value(engine->model, body->inputs.items[i], assumed[i]);
        succeeded = infer_graph(inferrer, body) &&
                    evaluate_bound_types(engine, arena, node, body, false, actual);
        has_changed = false;
        for (size_t i = 0; succeeded && i < body->inputs.count; i++)
            has_changed |= widen_type(arena, &assumed[i], actual[i]);
    }
    inferrer->assumption_depth--;
    arena_free(arena);
    return succeeded;
}

// Nodes and graphs --------------------------------------------------------------------------------

bool inferrer_update_node(ShapeInferrer *inferrer, Node *node) {
    Engine *engine = inferrer->engine;
    if (node->is_inferred && !node_has_subgraph(node)) return true;

    const Declaration *declaration = engine_find_declaration(engine, node);
    bool binds_inputs =
        declaration && !node->is_inferred && find_clause(declaration->clauses, CLAUSE_BINDS);
    EACH_SUBGRAPH (body, node)
        if (!(binds_inputs ? infer_to_fixed_point(inferrer, node, body)
                           : infer_graph(inferrer, body)))
            return false;
    if (!declaration) {
        for (size_t slot = 0; slot < node->output_count; slot++)
            if (node->outputs[slot]) refine_value(engine->model, node->outputs[slot], UNKNOWN_TYPE);
        return node->is_inferred = true;
    }
    if (inferrer->node_count++ % NODES_PER_SCRATCH_ARENA == 0) {
        arena_free(inferrer->scratch);
        inferrer->scratch = arena_new(inferrer->arena);
    }
    EvalContext eval = eval_context_new(engine, node, BUILD_NOTHING);
    eval.arena = inferrer->scratch;
    infer_node(&eval, declaration, node);
    return ensure_no_rule_error(&eval);
}

// Facts flow forward, except that a consumer can determine the element type of its input.
static bool infer_graph(ShapeInferrer *inferrer, const Graph *graph) {
    infer_input_sizes(inferrer->engine, graph);
    for (bool is_complete = false; !is_complete;) {
        EACH_NODE (node, graph)
            if (!inferrer_update_node(inferrer, node)) return false;
        is_complete = true;
        EACH_NODE (node, graph) is_complete &= node->is_inferred;
    }
    return true;
}

ShapeInferrer *inferrer_new(Engine *engine, Arena *arena) {
    return BOX(arena, ShapeInferrer, .engine = engine, .arena = arena);
}

bool infer_model(Engine *engine) {
    Arena *arena = arena_new(engine->model->arena);
    bool succeeded = infer_graph(inferrer_new(engine, arena), engine->model->graph);
    arena_free(arena);
    return succeeded;
}

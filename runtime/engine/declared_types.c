// Corrects the types that a model file declares for its tensors, where inference contradicts them.
#include "runtime/engine/inference.h"

#include <inttypes.h>

typedef struct TypeChecker {
    Engine *engine;
    Arena *arena;
    Map tainted; // the values with a wrong declared rank, and those computed from them
    size_t correction_count;
    const char *first_correction;
} TypeChecker;

static const char *format_type(Arena *arena, Type type) {
    const char *element = type.element ? dtype_get_name(type.element) : "a tensor";
    return type.rank == UNKNOWN_RANK ? element : format(arena, "%s of rank %d", element, type.rank);
}

static void correct_output(TypeChecker *checker, Value *output, Type inferred, bool is_tainted) {
    Type declared = output->type;
    bool is_wrong_element =
        inferred.element && declared.element && inferred.element != declared.element;
    bool is_wrong_rank = inferred.rank != UNKNOWN_RANK && declared.rank != UNKNOWN_RANK &&
                         inferred.rank != declared.rank;
    if ((is_wrong_element || is_wrong_rank) && !checker->correction_count++)
        checker->first_correction =
            format(checker->arena, "'%s' is declared as %s, but is %s", output->name,
                   format_type(checker->arena, declared), format_type(checker->arena, inferred));
    if (is_wrong_element) output->type.element = inferred.element;
    if (!is_wrong_rank && !is_tainted) return;

    map_put_by_address(checker->arena, &checker->tainted, output, output);
    output->type = (Type){.element = output->type.element, .rank = inferred.rank};
    output->dims = nullptr;
    if (is_wrong_rank) value_clear_dims(checker->engine->model, output);
}

static bool check_graph(TypeChecker *checker, const Graph *graph) {
    infer_input_sizes(checker->engine, graph);
    EACH_NODE (node, graph) {
        bool is_tainted = false;
        for (size_t slot = 0; slot < node->input_count; slot++)
            is_tainted |=
                map_get_by_address(&checker->tainted, node_get_input(node, slot)) != nullptr;
        EACH_SUBGRAPH (body, node) {
            if (!check_graph(checker, body)) return false;
            EACH (output, body->outputs)
                is_tainted |= map_get_by_address(&checker->tainted, output->value) != nullptr;
        }
        const Declaration *declaration = engine_find_declaration(checker->engine, node);
        EvalContext eval = eval_context_new(checker->engine, node, BUILD_NOTHING);
        Frame frame;
        DeclaredTypes outputs = {.parameters =
                                     declaration ? declaration->outputs : (ParameterList){}};
        if (declaration) declaration_bind(eval.arena, declaration, node, frame);
        for (size_t slot = 0; slot < node->output_count; slot++) {
            Value *output = node->outputs[slot];
            if (!output || output->constant) continue;
            bool is_declared = output->type.element || output->type.rank != UNKNOWN_RANK;
            outputs.type = UNKNOWN_TYPE;
            if (declaration && is_declared && !eval_has_failed(&eval))
                declared_types_evaluate(&outputs, &eval, frame, slot);
            correct_output(checker, output, outputs.type, is_tainted);
        }
        if (declaration) infer_node(&eval, declaration, node);
        if (node_has_subgraph(node)) node->is_inferred = false; // its inputs are not yet bound
        if (!ensure_no_rule_error(&eval)) return false;
    }
    return true;
}

static bool has_dynamic_axis(const Value *value) {
    for (int axis = 0; value->dims && axis < value->type.rank; axis++)
        if (value->dims[axis] < 0) return true;
    return false;
}

// If an input has a dynamic axis and no value_info entry has one, the entries predate that axis. A
// runtime would fold their sizes into any node that a rewrite adds to read a shape.
static void clear_stale_sizes(Engine *engine, Arena *arena) {
    Map dynamic = {}; // the inputs with a dynamic axis, and the values computed from them
    EACH (input, engine->model->graph->inputs)
        if (has_dynamic_axis(input)) map_put_by_address(arena, &dynamic, input, input);
    Values stale = {};
    Nodes nodes = dynamic.count ? model_collect_nodes(engine->model, arena) : (Nodes){};
    EACH (node, nodes) {
        bool is_dynamic = false;
        for (size_t slot = 0; slot < node->input_count; slot++)
            is_dynamic |= map_get_by_address(&dynamic, node_get_input(node, slot)) != nullptr;
        for (size_t slot = 0; is_dynamic && slot < node->output_count; slot++) {
            Value *output = node->outputs[slot];
            if (!output) continue;
            map_put_by_address(arena, &dynamic, output, output);
            if (!output->dims || !output->type.rank || value_is_output(output)) continue;
            if (has_dynamic_axis(output)) return;
            // No runtime could infer the sizes of an unknown operator's output again.
            if (engine_find_declaration(engine, node)) PUSH(arena, stale, output);
        }
    }
    EACH (value, stale) value_clear_dims(engine->model, value);
}

static void correct_sizes(TypeChecker *checker, Value *value) {
    for (int axis = 0; value->dims && value->type.sizes && axis < value->type.rank; axis++) {
        Datum size = value->type.sizes[axis];
        if (value->dims[axis] < 0 || size.kind != DATUM_INT || size.integer == value->dims[axis])
            continue;
        if (!checker->correction_count++)
            checker->first_correction =
                format(checker->arena,
                       "'%s' is declared with size %" PRId64 " on axis %d, but has %" PRId64,
                       value->name, value->dims[axis], axis, size.integer);
        value_clear_dims(checker->engine->model, value);
    }
}

static bool check_declared_types(Engine *engine) {
    TypeChecker checker = {.engine = engine, .arena = arena_new(engine->model->arena)};
    clear_stale_sizes(engine, checker.arena);
    bool is_checked = check_graph(&checker, engine->model->graph) && infer_model(engine);
    Values values = is_checked ? model_collect_values(engine->model, checker.arena) : (Values){};
    EACH (value, values) correct_sizes(&checker, value);
    if (checker.correction_count)
        warn_user(engine->context,
                  "corrected %zu declared type%s that inference contradicts; tensor %s",
                  checker.correction_count, get_plural_suffix(checker.correction_count),
                  checker.first_correction);
    arena_free(checker.arena);
    return is_checked;
}

bool infer_loaded_model(Engine *engine) {
    return get_bool_option(engine, OPTION_CHECK_DECLARED_TYPES) ? check_declared_types(engine)
                                                                : infer_model(engine);
}

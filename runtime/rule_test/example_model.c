#include "runtime/rule_test/example_model.h"

#include "runtime/ir/symbolic.h"
#include "runtime/passes/canonicalize/interface.h"

enum { DEFAULT_EXAMPLE_OPSET = 17, CALIBRATION_SAMPLE_COUNT = 56, EVALUATION_SAMPLE_COUNT = 8 };

typedef struct ExampleBuilder {
    Model *model;
    EvalContext eval;
    Datum *frame;
    Map intervals;       // the value range of each input
    Strings axis_names;  // of the dynamic axes
    Values named_values; // the values that `graph` clauses name
} ExampleBuilder;

static int get_example_opset(const Modifiers *modifiers) {
    if (modifiers->until != INT_MAX) return modifiers->until;
    return modifiers->since ? modifiers->since : DEFAULT_EXAMPLE_OPSET;
}

// Formats `value` in the syntax of a command-line flag.
static const char *format_flag_value(Context *context, Datum value) {
    if (value.kind == DATUM_STRING) return format(context->arena, "%s", value.string);
    if (value.kind != DATUM_LIST) return datum_format(context, value);
    Text text = {.arena = context->arena};
    EACH (item, value.list)
        text_add(&text, "%s%s", text.length ? "," : "", format_flag_value(context, item));
    return text_get_string(&text);
}

static bool add_flag(ExampleBuilder *builder, const Clause *clause) {
    EvalContext *eval = &builder->eval;
    Context *context = eval->context;
    const char *name = clause->option->header.name.text;
    const char *value = format_flag_value(context, evaluate(eval, builder->frame, clause->value));
    if (eval_has_failed(eval)) return true;
    PUSH(context->arena, eval->engine->configuration.flags,
         (Flag){.option = name,
                .value = value,
                .spelling = format(context->arena, "`set %s = %s`", name, value)});
    return options_configure(eval->engine);
}

static Interval evaluate_interval(ExampleBuilder *builder, const Clause *clause, DType type) {
    if (!clause->detail) return get_default_interval(type);
    EvalContext *eval = &builder->eval;
    DatumList bounds = evaluate(eval, builder->frame, clause->detail).list;
    if (eval_has_failed(eval)) return (Interval){};
    bool are_numbers = datum_is_number(bounds.items[0]) && datum_is_number(bounds.items[1]);
    Interval interval = {};
    if (are_numbers)
        interval = (Interval){.low = datum_get_number(bounds.items[0]),
                              .high = datum_get_number(bounds.items[1])};
    bool is_valid = are_numbers && dtype_get_min(type) <= interval.low &&
                    interval.low <= interval.high && interval.high <= dtype_get_max(type);
    if (!is_valid)
        raise_rule_error(eval, "a range must be two numbers that %s can represent, with min <= max",
                         dtype_get_name(type));
    return interval;
}

// The size of a dynamic axis in the samples: 3 for the first name, 5 for the second, and so on.
static int64_t choose_dynamic_size(ExampleBuilder *builder, const char *name) {
    size_t index = 0;
    Strings *names = &builder->axis_names;
    while (index < names->count && !string_equal(names->items[index], name)) index++;
    if (index == names->count) PUSH(builder->model->arena, *names, name);
    return 3 + 2 * (int64_t)index;
}

static void add_input(ExampleBuilder *builder, const Clause *clause) {
    Model *model = builder->model;
    const Pattern *pattern = clause->pattern;
    int64_t *dims = NEW_ARRAY(model->arena, int64_t, pattern->shape.count);
    Datum *sizes = NEW_ARRAY(model->arena, Datum, pattern->shape.count);
    for (size_t axis = 0; axis < pattern->shape.count; axis++) {
        const Pattern *size = pattern->shape.items[axis];
        bool is_dynamic = size->kind == PATTERN_ANY;
        sizes[axis] =
            is_dynamic ? symbolic_intern_size(model->context, size->name.text) : size->literal;
        dims[axis] =
            is_dynamic ? choose_dynamic_size(builder, size->name.text) : size->literal.integer;
    }

    Value *input = value_new(model, pattern->name.text, false);
    input->type = (Type){.element = pattern->literal.type.element,
                         .rank = (int)pattern->shape.count,
                         .sizes = sizes};
    input->dims = dims;
    input->graph = model->graph;
    PUSH(model->arena, model->graph->inputs, input);
    Interval interval = evaluate_interval(builder, clause, input->type.element);
    map_put_by_address(model->arena, &builder->intervals, input,
                       arena_copy(model->arena, &interval, sizeof interval));
    builder->frame[pattern->slot] = datum_value(input);
}

// Names constants and nodes after their variables, so that `pin` and `named` can select them.
static void bind_names(ExampleBuilder *builder, const Clause *clause) {
    bind_clause(&builder->eval, builder->frame, clause);
    EACH (target, clause->targets) {
        Datum bound = builder->frame[target->slot];
        const char *name = target->name.text;
        if (bound.kind == DATUM_TENSOR) model_intern_constant(builder->model, bound.tensor, name);
        if (clause->kind != CLAUSE_GRAPH || *name == '_') continue;
        if (bound.kind != DATUM_VALUE || !bound.value->producer || !bound.value->name_is_hint) {
            raise_rule_error(&builder->eval,
                             "`%s` is not the output of a new node; use `let` for other values",
                             name);
            continue;
        }
        bound.value->name = name;
        bound.value->name_is_hint = false;
        PUSH(builder->model->arena, builder->named_values, bound.value);
    }
}

static bool run_clauses(ExampleBuilder *builder, Clauses clauses) {
    EvalContext *eval = &builder->eval;
    EACH_REF (clause, clauses) {
        if (clause->kind == CLAUSE_SET && !add_flag(builder, clause)) return false;
        if (clause->kind == CLAUSE_INPUT) add_input(builder, clause);
        if (clause->kind == CLAUSE_LET || clause->kind == CLAUSE_GRAPH) bind_names(builder, clause);
        if (!eval_has_failed(eval)) continue;
        EvalFailure stop = eval->failure;
        return fail_at(eval->context, stop.span.source ? stop.span : clause->span, stop.message);
    }
    return true;
}

static void assemble_graph(ExampleBuilder *builder) {
    Model *model = builder->model;
    EACH (node, builder->eval.built) {
        node_insert(node, model->graph, nullptr);
        engine_import_domain(builder->eval.engine, node);
    }
    EACH (value, builder->named_values)
        if (!value->use_count) graph_add_output(model, model->graph, value);
    model_finalize(model);
    EACH_NODE (node, model->graph) {
        node->name = node->outputs[0]->name;
        PUSH(model->arena, node->origins,
             BOX(model->arena, Origin, .name = node->name, .op = node->op));
    }
}

// The model's inputs declare the sizes of the samples only while those are generated.
static Samples *generate_samples(const ExampleBuilder *builder) {
    Model *model = builder->model;
    Values inputs = model->graph->inputs;
    Interval *intervals = NEW_ARRAY(model->arena, Interval, inputs.count);
    for (size_t i = 0; i < inputs.count; i++) {
        const Interval *declared = map_get_by_address(&builder->intervals, inputs.items[i]);
        intervals[i] = declared ? *declared : get_default_interval(inputs.items[i]->type.element);
    }
    Samples *samples = samples_generate_random(model, intervals,
                                               CALIBRATION_SAMPLE_COUNT + EVALUATION_SAMPLE_COUNT);
    EACH (input, inputs) {
        input->dims = nullptr;
        declare_inferred_sizes(model, input);
    }
    return samples;
}

bool build_example_model(const Tester *tester, TestCase test_case, RuleMonitor *monitor,
                         ExampleModel *example_model) {
    Context *context = tester->context;
    const Header *header = &test_case.example->header;
    Model *model = model_new(context);
    model_set_opset(model, "", get_example_opset(&header->modifiers));

    // Skips engine_new's checks, since a mode's requirements may hold only after the flags are set.
    example_model->engine = engine_new_unchecked(
        tester->rules, model, (Configuration){.mode = test_case.mode, .target = test_case.target});
    example_model->engine->observer.monitor = monitor;
    example_model->frame =
        NEW_ARRAY(model->arena, Datum, MAX_VARIABLES + test_case.example->variable_count);
    options_configure(example_model->engine);
    ExampleBuilder builder = {.model = model,
                              .eval = eval_context_new(example_model->engine, nullptr, BUILD_NODES),
                              .frame = example_model->frame};
    builder.eval.no_fold = true;
    if (!run_clauses(&builder, test_case.example->clauses)) return false;
    assemble_graph(&builder);
    if (!model->graph->outputs.count)
        return fail_at(context, header->name.span, "an example needs a `graph` with an output");

    Samples *samples =
        rewrite_interface(example_model->engine) ? generate_samples(&builder) : nullptr;
    if (!samples) return false;
    example_model->calibration = samples_slice(samples, 0, CALIBRATION_SAMPLE_COUNT);
    example_model->evaluation =
        samples_slice(samples, CALIBRATION_SAMPLE_COUNT, EVALUATION_SAMPLE_COUNT);
    return true;
}

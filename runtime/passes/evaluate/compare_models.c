#include "runtime/passes/evaluate/compare_models.h"

#include "runtime/engine/inference.h"
#include "runtime/execute/legalize.h"

// Interfaces --------------------------------------------------------------------------------------

static const Value *find_runtime_input(const Model *model, const char *name) {
    EACH (input, model->graph->inputs)
        if (!input->constant && string_equal(input->name, name)) return input;
    return nullptr;
}

static const Value *find_output(const Model *model, const char *name) {
    EACH (output, model->graph->outputs)
        if (string_equal(output->value->name, name)) return output->value;
    return nullptr;
}

static bool have_conflicting_shapes(const Value *a, const Value *b) {
    if (!a->dims || !b->dims) return false;
    bool conflict = a->type.rank != b->type.rank;
    for (int axis = 0; axis < a->type.rank && !conflict; axis++)
        conflict = a->dims[axis] >= 0 && b->dims[axis] >= 0 && a->dims[axis] != b->dims[axis];
    return conflict;
}

// Outputs may differ in their float types, but each sample must be a valid input for both models.
static bool check_values_compatible(const ModelComparison *models, bool is_input, const Value *a,
                                    const Value *b) {
    const char *kind = is_input ? "input" : "output";
    if (!b)
        return fail(models->context, "%s lacks the %s '%s' that %s has", models->quantized_path,
                    kind, a->name, models->float_path);
    DType expected = a->type.element, actual = b->type.element;
    if (expected && actual && expected != actual &&
        (is_input || !dtype_is_float(expected) || !dtype_is_float(actual)))
        return fail(models->context, "%s '%s' is %s in %s, but %s in %s", kind, a->name,
                    dtype_get_name(expected), models->float_path, dtype_get_name(actual),
                    models->quantized_path);
    return !is_input || !have_conflicting_shapes(a, b) ||
           fail(models->context, "input '%s' has a different shape in %s than in %s", a->name,
                models->quantized_path, models->float_path);
}

bool check_interfaces(const ModelComparison *models) {
    EACH (input, models->original->graph->inputs)
        if (!input->constant &&
            !check_values_compatible(models, true, input,
                                     find_runtime_input(models->quantized, input->name)))
            return false;
    EACH (input, models->quantized->graph->inputs)
        if (!input->constant && !find_runtime_input(models->original, input->name))
            return fail(models->context, "%s needs the input '%s', which %s lacks",
                        models->quantized_path, input->name, models->float_path);
    EACH (output, models->original->graph->outputs)
        if (!check_values_compatible(models, false, output->value,
                                     find_output(models->quantized, output->value->name)))
            return false;
    return true;
}

// Measuring ---------------------------------------------------------------------------------------

// Whether the quantized model changed the weight of a node downstream of a selection operator.
static bool has_changed_weight_after_selection(const ModelComparison *models) {
    Arena *arena = models->original->arena;
    ValueIndex index = value_index_new(models->quantized, arena);
    Nodes nodes = model_collect_nodes(models->original, arena);
    EACH (node, nodes)
        if (map_get_by_address(&models->selection.post_selection_values,
                               node_get_output(node, 0)) &&
            weight_is_changed(models->context, &index, node))
            return true;
    return false;
}

static bool select_values(ModelComparison *models, Strings globs) {
    if (!select_outputs(models->original, &models->traits, globs, &models->selection)) return false;
    if (has_changed_weight_after_selection(models))
        evaluate_post_selection_floats(&models->selection);
    models->accuracy.unmeasurable = models->selection.unmeasurable;
    return true;
}

static bool measure_outputs(ModelComparison *models, Segmentation segmentation) {
    Context *context = models->context;
    Samples *samples = models->accuracy.samples;
    Comparison *comparison = &models->accuracy.evaluation.comparison;
    Scores outputs = models->selection.scores;
    outputs.count = models->original->graph->outputs.count;
    Model *model = model_snapshot(models->original);
    expose_padding_mask(model, &models->selection);
    Baseline *baseline = baseline_new((BaselineOptions){.model = model,
                                                        .selection = &models->selection,
                                                        .segmentation = segmentation,
                                                        .frees_activations = true},
                                      samples, model->arena);
    bool succeeded = baseline_compare(baseline, models->quantized, outputs,
                                      samples_get_count(samples), context->arena, comparison) &&
                     (!comparison->run_error || fail(context, "%s", comparison->run_error));
    arena_free(model->arena);
    return succeeded;
}

static void add_inner_scores(ModelComparison *models) {
    Context *context = models->context;
    Accuracy *accuracy = &models->accuracy;
    Scores measured = {}, selected = models->selection.scores;
    EACH_REF (layer, models->layers)
        if (layer->score.proxy_for) PUSH(context->arena, measured, layer->score);
    EACH_REF (proxy, selected) {
        if (!proxy->proxy_for || proxy->role != SCORE_EVALUATED) continue;
        const Score *score = scores_find(measured, proxy->name);
        if (score) {
            PUSH(context->arena, accuracy->evaluation.comparison.scores, *score);
            continue;
        }
        warn_user(context, "output '%s' is evaluated without '%s', which %s lacks",
                  proxy->proxy_for, proxy->name, models->quantized_path);
        const Score *output = scores_find(accuracy->evaluation.comparison.scores, proxy->proxy_for);
        if (output->role != SCORE_EVALUATED || !output->is_float)
            PUSH(context->arena, accuracy->unmeasurable, proxy->proxy_for);
    }
    summarize_comparison(context->arena, &accuracy->evaluation);
    accuracy_add_blank_outputs(context->arena, accuracy);
}

static bool legalize_models(ModelComparison *models, Engine *engine) {
    Engine *original = engine_fork(engine, models->original),
           *quantized = engine_fork(engine, models->quantized);
    models->original = original->model;
    models->quantized = quantized->model;
    return infer_loaded_model(original) && infer_loaded_model(quantized) &&
           legalize_model(original) && legalize_model(quantized);
}

bool compare_models(ModelComparison *models, Engine *engine, Strings globs,
                    size_t distribution_count) {
    models->traits = get_operator_traits(engine);
    Segmentation segmentation = get_segmentation(engine);
    if (!legalize_models(models, engine) || !select_values(models, globs) ||
        !measure_outputs(models, segmentation) ||
        !measure_speed(engine, models->original, models->quantized, models->accuracy.samples,
                       &models->accuracy.speed) ||
        !layers_compare(models->original, models->quantized, models->accuracy.samples,
                        (LayerOptions){.clamping_operators = models->traits.clipping,
                                       .segmentation = segmentation,
                                       .selected = models->selection.scores,
                                       .distributions = distribution_count},
                        &models->layers))
        return false;
    add_inner_scores(models);
    report_accuracy_warnings(models->context, &models->accuracy);
    return true;
}

#include "runtime/passes/evaluate/evaluator_setup.h"

#include "runtime/execute/legalize.h"

#include <math.h>

// The baseline ------------------------------------------------------------------------------------

static Evaluator *try_create_evaluator(Compilation *compilation, const Model *model,
                                       const OutputSelection *selection, Arena *arena) {
    const Accuracy *accuracy = &compilation->accuracy;
    Engine *fork = engine_fork(compilation->engine, model);
    expose_inner_values(fork->model, selection);
    expose_padding_mask(fork->model, selection);
    BaselineOptions baseline = {.model = fork->model,
                                .selection = selection,
                                .segmentation = get_segmentation(compilation->engine),
                                .stops_at_mismatch = accuracy->min_sqnr > -INFINITY};
    if (!legalize_model(fork)) return nullptr;
    return evaluator_new((EvaluatorOptions){.baseline = baseline,
                                            .validation = accuracy->samples,
                                            .calibration = accuracy->calibration_subset,
                                            .max_error = decibels_to_error(accuracy->min_sqnr)},
                         arena);
}

Evaluator *create_evaluator(Compilation *compilation, const OutputSelection *selection,
                            Arena *arena) {
    Context *context = compilation->engine->context;
    Evaluator *evaluator =
        try_create_evaluator(compilation, compilation->input_model, selection, arena);
    if (evaluator) return evaluator;

    const char *cause = context->error;
    clear_error(context);
    if ((evaluator =
             try_create_evaluator(compilation, compilation->unprepared_model, selection, arena))) {
        add_note(context, "accuracy is measured against the model at opset %d. For the input, %s",
                 model_get_opset(compilation->unprepared_model, ""), cause);
        return evaluator;
    }
    clear_error(context);
    if ((evaluator =
             try_create_evaluator(compilation, compilation->engine->model, selection, arena)))
        warn_user(context,
                  "accuracy is measured against the model after `prepare`, so those rewrites are "
                  "not checked. For the input, %s",
                  cause);
    return evaluator;
}

// Float rewrites ----------------------------------------------------------------------------------

// Rounding differences between equivalent float graphs can still flip a near tie.
static constexpr double min_rewrite_agreement = 0.9;

// The names of the float rewrites that fired, with or without the standard ones.
static const char *list_float_rewrites(const Engine *engine, bool include_standard) {
    Text names = {.arena = engine->context->arena};
    EACH (rule, engine->rules->rules)
        if (rule->stage <= STAGE_BALANCE && engine->fired[rule->index] &&
            (include_standard || !rule->header.layer->is_standard))
            text_add(&names, "%s`%s`", names.length ? ", " : "", rule->header.name.text);
    return names.length ? text_get_string(&names) : nullptr;
}

// Describes the first output that differs by more than `max_error`, or returns nullptr. It includes
// the outputs downstream of a selection operator, which quantizing may change but a float rewrite
// must not.
static const char *find_changed_output(Arena *arena, const Evaluation *evaluation, double max_error,
                                       double min_agreement) {
    EACH_REF (score, evaluation->comparison.scores) {
        if (score->role != SCORE_EVALUATED && score->role != SCORE_PROXIED) continue;
        double error = estimate_error(arena, score, nullptr).mean;
        if (score->is_float && error > max_error)
            return format(arena, "'%s' has an SQNR of only %.1f dB", score->name,
                          error_to_decibels(error));
        if (!score->is_float && score_get_agreement(score) < min_agreement)
            return format(arena, "only %.1f%% of the elements of '%s' match",
                          100 * score_get_agreement(score), score->name);
    }
    return nullptr;
}

bool check_float_rewrites(Compilation *compilation, Evaluator *evaluator, const Evaluation *first) {
    Engine *engine = compilation->engine;
    Arena *arena = engine->context->arena;
    double max_error = decibels_to_error(compilation->accuracy.min_sqnr);
    const char *rule_names = list_float_rewrites(engine, false);
    bool exceeds_error = rule_names ? find_changed_output(arena, first, max_error, 1) != nullptr
                                    : first->error.mean > max_error;
    bool has_user_rules = rule_names;
    if (!rule_names) rule_names = list_float_rewrites(engine, true);
    if (!rule_names || !exceeds_error || max_error == INFINITY) return true;

    Evaluation prepared;
    if (!evaluate_validation(evaluator, compilation->accuracy.prepared_model, &prepared))
        return false;
    const char *change = find_changed_output(arena, &prepared, max_error, min_rewrite_agreement);
    return !change ||
           fail_limit(
               engine->context,
               "the float rewrites change the model before it is quantized: %s. Check the "
               "rules that fired (%s) with `qcc test --verify`, or `disable` them%s",
               change, rule_names,
               has_user_rules
                   ? ""
                   : ". If the model amplifies any rounding difference, as the phase of a vocoder "
                     "does, pass a task metric with --metric-command, or --min-sqnr off");
}

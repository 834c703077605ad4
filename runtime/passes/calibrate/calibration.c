#include "runtime/passes/calibrate/calibration.h"

#include "runtime/passes/calibrate/collect.h"
#include "runtime/passes/calibrate/instrumentation.h"
#include "runtime/statistics/value_keys.h"

// Selecting values --------------------------------------------------------------------------------

static bool is_float_activation(const Value *value) {
    return value && !value->constant && dtype_is_float(value->type.element);
}

// Whether the rule is enabled, or is for a mode that the option `calibrates` is declared for.
static bool may_read_ranges(const Engine *engine, const Rule *rule) {
    const Option *calibrates = engine->rules->known_options[OPTION_CALIBRATES];
    const Modifiers *modifiers = &rule->header.modifiers;
    EACH (mode, modifiers->modes)
        EACH (calibrating_mode, calibrates->header.modifiers.modes)
            if (string_equal(mode.text, calibrating_mode.text)) return true;
    return !modifiers->modes.count || engine_enables(engine, modifiers);
}

Values find_calibration_candidates(const Engine *engine) {
    Arena *arena = engine->model->arena;
    Map operators = {};
    EACH (rule, engine->rules->rules)
        if (rule->stage == STAGE_QUANTIZE && may_read_ranges(engine, rule))
            EACH (op, get_root_pattern(rule)->operators.members)
                map_put(arena, &operators, op->name, rule);

    Values candidates = {};
    Nodes nodes = model_collect_nodes(engine->model, arena);
    EACH (node, nodes) {
        if (!map_get(&operators, node->op)) continue;
        for (size_t slot = 0; slot < node->input_count; slot++)
            if (is_float_activation(node_get_input(node, slot)))
                PUSH(arena, candidates, node_get_input(node, slot));
        for (size_t slot = 0; slot < node->output_count; slot++)
            if (is_float_activation(node->outputs[slot]))
                PUSH(arena, candidates, node->outputs[slot]);
    }
    return candidates;
}

static void allocate_statistics(const Compilation *compilation, Value *value) {
    if (value->statistics) return;
    value->statistics =
        statistics_new(compilation->engine->context, compilation->solve_options.range_choice,
                       compilation->job.saves_statistics);
}

void select_calibrated_values(const Compilation *compilation) {
    Values candidates = find_calibration_candidates(compilation->engine);
    EACH (value, candidates) allocate_statistics(compilation, value);
}

// Calibrating -------------------------------------------------------------------------------------

// Without samples, a value that a file lacks stays uncalibrated, so no rule quantizes it.
static void apply_ranges_files(const Compilation *compilation) {
    Model *model = compilation->engine->model;
    Values values = collect_observed_values(model, model->arena), missing = {};
    EACH (value, values) {
        if (compilation->job.calibration || ranges_contain(compilation->ranges, value)) {
            ranges_apply(compilation->ranges, value);
            continue;
        }
        value->statistics = nullptr;
        PUSH(model->arena, missing, value);
    }
    if (missing.count)
        warn_user(model->context,
                  "--ranges has no statistics for %zu of %zu activations, first '%s', so they stay "
                  "in float; run `qcc calibrate` again to include them",
                  missing.count, values.count, missing.items[0]->name);
}

static void store_statistics(const Compilation *compilation, const Model *model) {
    Values values = collect_observed_values(model, model->arena);
    EACH (value, values) ranges_store(compilation->ranges, value);
}

// The float values that depend on an input of the model or of a subgraph.
static Values find_activations(const Model *model) {
    Map is_activation = {};
    Values values = model_collect_values(model, model->arena), activations = {};
    EACH (value, values) {
        const Node *node = value->producer;
        bool depends_on_input = !node || !node->input_count;
        for (size_t slot = 0; node && slot < node->input_count; slot++)
            depends_on_input |=
                map_get_by_address(&is_activation, node_get_input(node, slot)) != nullptr;
        if (node)
            EACH_REF (attribute, node->attributes) depends_on_input |= attribute->graphs.count;
        if (value->constant || !depends_on_input) continue;
        map_put_by_address(model->arena, &is_activation, value, value);
        if (is_float_activation(value)) PUSH(model->arena, activations, value);
    }
    return activations;
}

// A ranges file contains every activation of the input model, so that it is valid for rules that
// prepare the model differently. This calibrates the activations that `prepare` removed, in a
// second pass over the samples.
static bool calibrate_removed_values(const Compilation *compilation) {
    Engine *fork = engine_fork(compilation->engine, compilation->unprepared_model);
    Model *model = fork->model;
    Values activations = find_activations(model);
    Values prepared_values = collect_observed_values(compilation->engine->model, model->arena);
    Map measured_keys = {};
    EACH (value, prepared_values)
        *map_find_or_insert(model->arena, &measured_keys, value->key, sizeof *value->key) = value;
    EACH (value, activations) {
        if (!value->key || map_find(&measured_keys, value->key, sizeof *value->key)) continue;
        allocate_statistics(compilation, value);
        ranges_apply(compilation->ranges, value);
    }
    if (!observe_samples(fork, compilation->job.calibration)) return false;
    store_statistics(compilation, model);
    arena_free(model->arena);
    return true;
}

static bool is_calibrated(const Compilation *compilation) {
    return get_bool_option(compilation->engine, OPTION_CALIBRATES) &&
           (compilation->job.calibration || compilation->job.ranges.count);
}

bool calibrate_model(Compilation *compilation) {
    const Job *job = &compilation->job;
    Model *model = compilation->engine->model;
    if (!is_calibrated(compilation)) return true;
    select_calibrated_values(compilation);
    if (job->saves_statistics && job->calibration) {
        Values activations = find_activations(model);
        EACH (value, activations) allocate_statistics(compilation, value);
    }
    if (compilation->ranges) {
        if (!assign_value_keys(model, nullptr)) return false;
        apply_ranges_files(compilation);
        compilation->provenance = compilation->ranges->provenance;
    }
    if (job->calibration) {
        if (!observe_samples(compilation->engine, job->calibration)) return false;
        compilation->provenance.sample_count += samples_get_count(job->calibration);
        compilation->provenance.random |= samples_are_random(job->calibration);
    }
    report_calibration_coverage(model);
    if (compilation->provenance.random)
        warn_user(model->context, "the model was calibrated on random data; do not deploy it");
    if (!compilation->ranges || !job->saves_statistics) return true;
    if (job->calibration && !calibrate_removed_values(compilation)) return false;
    store_statistics(compilation, model);
    compilation->ranges->provenance = compilation->provenance;
    return true;
}

bool measure_float_ranges(Compilation *compilation) {
    Samples *validation = compilation->accuracy.samples,
            *calibration = compilation->job.calibration;
    if (is_calibrated(compilation) || !validation ||
        !get_bool_option(compilation->engine, OPTION_CHECKS_OVERFLOW))
        return true;
    select_calibrated_values(compilation);
    return observe_samples(compilation->engine, calibration ? calibration : validation);
}

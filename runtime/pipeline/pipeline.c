#include "runtime/pipeline/pipeline.h"

#include "runtime/passes/calibrate/calibration.h"
#include "runtime/passes/canonicalize/canonicalize.h"
#include "runtime/passes/check/acceptance.h"
#include "runtime/passes/check/rewrite_verification.h"
#include "runtime/passes/mixed_precision/precision_search.h"
#include "runtime/passes/mixed_precision/size_budget.h"
#include "runtime/passes/quantize/quantize_model.h"
#include "runtime/passes/task_metric/task_metric.h"
#include "runtime/pipeline/data_split.h"
#include "runtime/statistics/value_keys.h"

enum { ALL = ~0, RESULTS = GOAL_MODEL | GOAL_STATISTICS };

// clang-format off
static const struct {
    Pass *run;
    unsigned goals;
} passes[] = {
    {split_samples,               RESULTS},
    {configure_solver,            RESULTS},
    {check_input_limits,          RESULTS},

    {inline_functions,            ALL},
    {check_node_selection,        ALL},
    {load_ranges_files,           ALL},
    {infer_types,                 ALL},
    {upgrade_opset,               ALL},
    {freeze_invalid_branches,     ALL},
    {score_float_model,           GOAL_MODEL},
    {reconcile_with_ranges_files, ALL},
    {canonicalize_graph,          ALL},
    {add_io_ports,                ALL & ~GOAL_TRANSFORM},
    {report_upgrade_failure,      RESULTS | GOAL_TRANSFORM},

    {finalize_float_model,        GOAL_TRANSFORM},
    {verify_rewrites,             GOAL_TRANSFORM},

    {smooth_activations,          GOAL_MODEL},
    {calibrate_model,             RESULTS},
    {measure_float_ranges,        GOAL_MODEL},

    {fit_size_budget,             GOAL_MODEL},
    {search_precisions,           GOAL_MODEL},
    {quantize_model,              GOAL_MODEL},

    {check_accuracy,              GOAL_MODEL},
    {check_task_metric,           GOAL_MODEL},
    {check_size_budget,           GOAL_MODEL},
    {check_size_limit,            GOAL_MODEL},
    {check_target_support,        GOAL_MODEL},
    {check_integer_kernels,       GOAL_MODEL},
};
// clang-format on

Goal get_model_goal(const Configuration *configuration) {
    return string_equal(configuration->mode, MODE_TRANSFORM) ? GOAL_TRANSFORM : GOAL_MODEL;
}

bool pipeline_run(Compilation *compilation, Goal goal, const Rules *rules, Model *model, Job job) {
    job.saves_statistics = goal & (GOAL_STATISTICS | GOAL_VALUE_KEYS);
    *compilation = (Compilation){.job = job, .engine = engine_new(rules, model, job.configuration)};
    if (!compilation->engine) return false;
    compilation->engine->observer = job.observer;
    if (job.earlier_firings)
        memcpy(compilation->engine->fired, job.earlier_firings,
               rules->rules.count * sizeof(size_t));
    for (size_t i = 0; i < COUNT_OF(passes); i++)
        if ((passes[i].goals & goal) && !passes[i].run(compilation)) return false;
    return true;
}

const Map *pipeline_index_format1_keys(const Rules *rules, Model *model,
                                       Configuration configuration) {
    Arena *arena = model->context->arena;
    Job job = {.configuration = configuration};
    job.configuration.flags = (typeof(configuration.flags)){};
    EACH (flag, configuration.flags)
        if (rules_find_option(rules, flag.option)) PUSH(arena, job.configuration.flags, flag);

    Compilation compilation;
    if (!pipeline_run(&compilation, GOAL_VALUE_KEYS, rules, model, job)) return nullptr;
    compilation.job.saves_statistics = false; // so that the values get no histograms
    select_calibrated_values(&compilation);
    Map *index = NEW(arena, Map);
    return assign_value_keys(compilation.engine->model, nullptr) &&
                   index_by_format1_key(compilation.engine->model, arena, index)
               ? index
               : nullptr;
}

#include "runtime/dataset/sampling.h"
#include "runtime/engine/rewrite.h"
#include "runtime/passes/calibrate/calibration.h"
#include "runtime/passes/calibrate/instrumentation.h"

// A dry run of the `balance` rules finds the values whose statistics they read.
static bool collect_queried_statistics(Engine *engine, Samples *all_samples, Values *values) {
    enum { DEFAULT_SAMPLE_COUNT = 32 };
    double sample_count = get_number_option(engine, OPTION_BALANCE_SAMPLES, DEFAULT_SAMPLE_COUNT);
    Samples *samples = select_spread_samples(engine->context->arena, all_samples,
                                             sample_count < 1 ? 1 : (size_t)sample_count);
    engine->statistics_requests = values;
    bool succeeded = dry_run_stage(engine, STAGE_BALANCE);
    engine->statistics_requests = nullptr;
    return succeeded && (!values->count || observe_samples(engine, samples));
}

// The statistics are discarded after use, since the rules rescale the values.
bool smooth_activations(Compilation *compilation) {
    const Job *job = &compilation->job;
    Engine *engine = compilation->engine;
    // Saved statistics must be of a graph that does not depend on the samples.
    if (job->ranges.count || job->saves_statistics) return true;
    if (!job->calibration && !get_bool_option(engine, OPTION_ALWAYS_BALANCES)) return true;

    Values queried_values = {};
    if ((job->calibration &&
         !collect_queried_statistics(engine, job->calibration, &queried_values)) ||
        !rewrite_stage(engine, STAGE_BALANCE))
        return false;
    EACH (value, queried_values) value->statistics = nullptr;
    merge_equal_nodes(engine, false);
    return true;
}

#include "runtime/passes/quantize/solver.h"
#include "runtime/passes/quantize/weight_coverage.h"

bool solve_quantization(Engine *engine, const SolveOptions *options, Decisions *decisions,
                        WeightCoverage *coverage) {
    Solver solver = {.engine = engine,
                     .context = engine->context,
                     .arena = engine->model->arena,
                     .options = options};
    if (!annotate_nodes(&solver)) return false;
    if (!options->force) prune_unprofitable_regions(&solver);
    if (!apply_weight_only_fallback(&solver)) return false;
    solve_activations(&solver);
    if (!solve_constants(&solver)) return false;
    *coverage = measure_weight_coverage(engine->context, solver.arena, solver.decisions);
    insert_conversions(&solver);

    EACH_QUANTIZED (decision, &solver) engine->fired[decision->rule->index]++;
    *decisions = solver.decisions;
    engine_end_stage(engine, STAGE_QUANTIZE);
    return true;
}

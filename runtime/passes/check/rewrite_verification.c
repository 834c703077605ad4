// A wrong rewrite is found by bisection: the rewrites are repeated from the start, and the model is
// run as it was after some number of them.
#include "runtime/passes/check/rewrite_verification.h"

#include "runtime/engine/rewrite.h"
#include "runtime/execute/executor.h"
#include "runtime/execute/legalize.h"

#include <math.h>

enum {
    MAX_SAMPLE_COUNT = 4,
    DEFAULT_MIN_SQNR = 60, // in dB, if the rules declare no `rewrite_sqnr`
    F16_MIN_SQNR = 40,
};

typedef struct RewriteVerifier {
    const Compilation *compilation;
    Context *context;
    Arena *arena;
    size_t sample_count;
    Arrays expected[MAX_SAMPLE_COUNT];
    double min_sqnr;
} RewriteVerifier;

// Comparing outputs -------------------------------------------------------------------------------

// Returns false after `fail`.
static bool run_model(const RewriteVerifier *verifier, const Model *model, Arena *arena,
                      Arrays *outputs) {
    Model *legal = legalize_copy(verifier->compilation->engine, model);
    Executor *executor = legal ? executor_new(legal, arena, (ExecutorOptions){}) : nullptr;
    for (size_t i = 0; executor && i < verifier->sample_count; i++) {
        Arrays inputs;
        if (!samples_read(verifier->compilation->job.verification, i, arena, &inputs) ||
            !executor_run(executor, arena, inputs, &outputs[i]))
            return false;
    }
    return executor;
}

typedef struct Difference {
    const char *description; // nullptr if the outputs agree
    double sqnr;
} Difference;

static Difference compare_outputs(const RewriteVerifier *verifier, const Arrays *actual) {
    Arena *arena = verifier->context->arena;
    Difference worst = {.sqnr = INFINITY};
    for (size_t output = 0; output < verifier->expected->count; output++) {
        const Array *first = &verifier->expected->items[output];
        if (first->container || !array_type_is_numeric(first->type)) continue;
        Score score = {.class_axis = -1};
        for (size_t i = 0; i < verifier->sample_count; i++)
            score_add(&score, &verifier->expected[i].items[output], &actual[i].items[output],
                      nullptr);
        const char *name = string_escape(arena, first->name);
        if (score.shape_mismatch_count)
            return (Difference){.description =
                                    format(arena, "output '%s' has another shape", name)};
        double sqnr = score_get_sqnr(&score);
        if (sqnr >= worst.sqnr) continue;
        worst.sqnr = sqnr;
        if (!(sqnr >= verifier->min_sqnr))
            return (Difference){
                .description = format(arena, "output '%s' agrees to %.1f dB, but %g is required",
                                      name, sqnr, verifier->min_sqnr)};
    }
    return worst;
}

// A model that does not run differs too.
static Difference measure_difference(const RewriteVerifier *verifier, const Model *model) {
    Context *context = verifier->context;
    Arena *arena = arena_new(verifier->arena);
    Arrays actual[MAX_SAMPLE_COUNT];
    Difference difference;
    if (run_model(verifier, model, arena, actual)) {
        difference = compare_outputs(verifier, actual);
    } else {
        difference = (Difference){.description = context->error};
        clear_error(context);
    }
    arena_free(arena);
    return difference;
}

// Bisection ---------------------------------------------------------------------------------------

// The state of the model just before one rewrite.
typedef struct Checkpoint {
    size_t index, rewrite_count;
    Model *model; // nullptr if there are not that many rewrites
    const Rule *rule;
    const Declaration *folded; // if `rule` is nullptr
    const char *node_label;
} Checkpoint;

static void count_rewrite(void *user, const Engine *engine, const Rewrite *rewrite) {
    Checkpoint *checkpoint = user;
    if (checkpoint->rewrite_count++ != checkpoint->index) return;
    const Node *root = rewrite->matched.items[0];
    checkpoint->model = model_snapshot(engine->model);
    checkpoint->rule = rewrite->rule;
    checkpoint->folded = engine_find_declaration(engine, root);
    checkpoint->node_label = format_node_label(engine->context->arena, root);
}

// Repeats the `prepare` stage, and measures the model before the rewrite number `index`.
static Checkpoint replay_rewrites(const RewriteVerifier *verifier, size_t index,
                                  Difference *difference) {
    const Compilation *compilation = verifier->compilation;
    Checkpoint checkpoint = {.index = index};
    Engine *engine = engine_fork(compilation->engine, compilation->unprepared_model);
    engine->observer = (Observer){.before_rewrite = count_rewrite, .user = &checkpoint};
    if (rewrite_stage(engine, STAGE_PREPARE) && checkpoint.model) {
        *difference = measure_difference(verifier, checkpoint.model);
        arena_free(checkpoint.model->arena);
    }
    arena_free(engine->model->arena);
    return checkpoint;
}

static bool fail_with_first_wrong_rewrite(const RewriteVerifier *verifier, Difference difference) {
    Context *context = verifier->context;
    Difference measured = {};
    Checkpoint correct = replay_rewrites(verifier, 0, &measured);
    if (measured.description || !correct.rewrite_count)
        return fail(context,
                    "the opset upgrade, or the merging of equal nodes, changes the result: %s",
                    difference.description);
    for (size_t wrong_index = correct.rewrite_count;
         correct.index + 1 < wrong_index && context->status == STATUS_OK;) {
        Checkpoint middle = replay_rewrites(verifier, (correct.index + wrong_index) / 2, &measured);
        if (measured.description) {
            wrong_index = middle.index;
            difference = measured;
        } else {
            correct = middle;
        }
    }
    Name name = (correct.rule ? correct.rule->header : correct.folded->header).name;
    return fail_at(context, name.span,
                   format(context->arena, "%s `%s` changes the result, at %s: %s",
                          correct.rule ? "rule" : "the `fold` of", name.text, correct.node_label,
                          difference.description));
}

bool verify_rewrites(Compilation *compilation) {
    Engine *engine = compilation->engine;
    const Samples *samples = compilation->job.verification;
    if (!samples) return true;
    size_t sample_count = samples_get_count(samples);
    RewriteVerifier verifier = {
        .compilation = compilation,
        .context = engine->context,
        .arena = arena_new(engine->context->arena),
        .sample_count = sample_count < MAX_SAMPLE_COUNT ? sample_count : MAX_SAMPLE_COUNT,
        .min_sqnr = fmin(get_number_option(engine, OPTION_REWRITE_SQNR, DEFAULT_MIN_SQNR),
                         has_float16_activations(engine->model) ? F16_MIN_SQNR : INFINITY)};
    if (run_model(&verifier, compilation->input_model, verifier.arena, verifier.expected)) {
        Difference difference = measure_difference(&verifier, engine->model);
        compilation->verified_sqnr = difference.sqnr;
        if (difference.description) fail_with_first_wrong_rewrite(&verifier, difference);
    }
    arena_free(verifier.arena);
    return engine->context->status == STATUS_OK;
}

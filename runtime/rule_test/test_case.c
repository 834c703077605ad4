// Running one test case: build the example's model, quantize it, run the result, and check the
// expectations.
#include "runtime/execute/executor.h"
#include "runtime/execute/legalize.h"
#include "runtime/passes/check/target_check.h"
#include "runtime/passes/evaluate/score.h"
#include "runtime/rule_test/expectations.h"
#include "runtime/rule_test/verify.h"

#include <math.h>

typedef struct TestCaseRun {
    Tester *tester;
    TestCase test_case;
    Arena *arena; // freed when the test case ends
    ExampleModel example_model;
    Expectations expectations;
    Compilation compilation;
    Interpreter interpreter;
    TestCaseResult result;
} TestCaseRun;

Tester tester_new(Context *context, const Rules *rules, bool verify) {
    return (Tester){.context = context,
                    .rules = rules,
                    .verify = verify,
                    .covered = NEW_ARRAY(context->arena, unsigned char, rules->rules.count)};
}

// If the rules fail to give a default mode, the test case hits the same error and reports it.
static const char *get_default_mode(const Tester *tester, const char *target) {
    Model *model = model_new(tester->context);
    const char *mode =
        target_get_default_mode(tester->rules, model, (Configuration){.target = target});
    if (!mode) clear_error(tester->context);
    mode = format(tester->context->arena, "%s", mode ? mode : "dynamic");
    arena_free(model->arena);
    return mode;
}

TestCases list_test_cases(const Tester *tester, const ConfigItem *example) {
    Arena *arena = tester->context->arena;
    Names modes = example->header.modifiers.modes, targets = example->header.modifiers.targets;
    if (!targets.count) PUSH(arena, targets, (Name){.text = "cpu"});
    TestCases test_cases = {};
    if (!modes.count)
        EACH (target, targets)
            PUSH(arena, test_cases,
                 (TestCase){.example = example,
                            .mode = get_default_mode(tester, target.text),
                            .target = target.text});
    EACH (mode, modes)
        EACH (target, targets)
            PUSH(arena, test_cases,
                 (TestCase){.example = example, .mode = mode.text, .target = target.text});
    return test_cases;
}

// If the context has an error, moves it to the failures of `run`, with `prefix` before its message,
// and returns false.
static bool record_failure(TestCaseRun *run, const char *prefix) {
    Context *context = run->tester->context;
    if (context->status == STATUS_OK) return true;
    const char *location =
        span_format_location(context->arena, run->test_case.example->header.name.span);
    PUSH(context->arena, run->result.failures,
         context->error_is_diagnostic
             ? context->error
             : format(context->arena, "%s: %s%s", location, prefix, context->error));
    clear_error(context);
    return false;
}

// Quantizing --------------------------------------------------------------------------------------

static void handle_rewrite(void *user, const Engine *, const Rewrite *rewrite) {
    TestCaseRun *run = user;
    expectations_observe_nodes(run->expectations, rewrite->matched);
    if (!run->tester->verify || run->tester->context->status != STATUS_OK) return;
    verify_rewrite(&run->interpreter, run->compilation.engine, rewrite, &run->result.notes);
    record_failure(run, "");
}

static void handle_stage_end(void *user, const Engine *engine, Stage) {
    TestCaseRun *run = user;
    expectations_observe_model(run->expectations, engine->model);
    run->interpreter.value_cache = (Map){}; // quantization invalidates the cached tensors
}

static bool quantize_example(TestCaseRun *run) {
    Engine *builder = run->example_model.engine;
    Job job = {.configuration = builder->configuration,
               .observer = {.before_rewrite = handle_rewrite,
                            .after_stage = handle_stage_end,
                            .user = run,
                            .monitor = builder->observer.monitor},
               .earlier_firings = builder->fired};
    job.configuration.has_samples = get_bool_option(builder, OPTION_CALIBRATES) ||
                                    get_bool_option(builder, OPTION_USES_SAMPLES);
    if (job.configuration.has_samples) job.calibration = run->example_model.calibration;
    run->interpreter = (Interpreter){.arena = run->arena, .samples = run->example_model.evaluation};
    expectations_observe_model(run->expectations, builder->model);
    return pipeline_run(&run->compilation, get_model_goal(&job.configuration), run->tester->rules,
                        model_snapshot(builder->model), job);
}

// `forbid` and `warn` rules apply to the example's original model.
static bool lint_example(TestCaseRun *run) {
    Engine *linter = engine_for_model(run->compilation.engine, run->example_model.engine->model);
    Findings findings;
    return target_lint(linter, STAGE_WARN, &findings);
}

// Measuring ---------------------------------------------------------------------------------------

// Returns the outputs for each evaluation sample. nullptr after `fail`.
static const Arrays *run_model(TestCaseRun *run, Engine *engine, bool optimize) {
    Samples *samples = run->example_model.evaluation;
    Model *model = legalize_copy(engine, engine->model);
    if (!model) return nullptr;
    Executor *executor = executor_new(
        model, run->arena, (ExecutorOptions){.optimize = optimize, .rounds_float16 = true});
    arena_free(model->arena);
    Arrays *outputs = NEW_ARRAY(run->arena, Arrays, samples_get_count(samples));
    for (size_t i = 0; i < samples_get_count(samples); i++) {
        Arrays inputs;
        if (!executor || !samples_read(samples, i, run->arena, &inputs) ||
            !executor_run(executor, run->arena, inputs, &outputs[i]))
            return nullptr;
    }
    return outputs;
}

// Lowers `*sqnr` to the minimum SQNR over the outputs of the quantized model. False after `fail`.
static bool measure_result(TestCaseRun *run, const Arrays *expected, bool optimize, double *sqnr) {
    const Arrays *actual = run_model(run, run->compilation.engine, optimize);
    for (size_t output = 0; actual && expected && output < expected->count; output++) {
        const Array *first = &expected->items[output];
        if (!array_type_is_numeric(first->type)) continue;
        Score score = {.class_axis = -1};
        for (size_t i = 0; i < samples_get_count(run->example_model.evaluation); i++)
            score_add(&score, &expected[i].items[output], &actual[i].items[output], nullptr);
        if (score.shape_mismatch_count)
            return fail(run->tester->context, "`%s` has a different shape", first->name);
        *sqnr = fmin(*sqnr, score_get_sqnr(&score));
    }
    return actual;
}

static bool measure_sqnr(TestCaseRun *run) {
    double sqnr = INFINITY;
    const Arrays *expected = run_model(run, run->example_model.engine, false);
    bool is_upgraded = model_get_opset(run->compilation.engine->model, "") >
                       model_get_opset(run->example_model.engine->model, "");
    if (!expected && !(is_upgraded && clear_missing_kernel_error(run->tester->context)))
        return record_failure(run, "before any rule, ");
    if (!measure_result(run, expected, false, &sqnr))
        return record_failure(run, "after the rules, ");
    if (!measure_result(run, expected, true, &sqnr))
        return record_failure(run, "after the rules, with the runtime's optimizer on, ");
    if (expected)
        run->example_model.frame[SQNR_SLOT] = datum_float(round(sqnr * 10) / 10);
    else
        PUSH(run->tester->context->arena, run->result.notes,
             "there is no sqnr: ONNX Runtime can run only the upgraded model");
    return true;
}

// Checking expectations ---------------------------------------------------------------------------

// Rebinds each value in `frame` to the value of the same name in `model`, if there is one, since
// expectations refer to the quantized model.
static void rebind_values(Datum *frame, size_t count, const Model *model) {
    for (Datum *variable = frame; variable < frame + count; variable++)
        EACH_NODE (node, model->graph)
            for (size_t slot = 0; slot < node->output_count + node->input_count; slot++) {
                Value *value = slot < node->output_count
                                   ? node->outputs[slot]
                                   : node_get_input(node, slot - node->output_count);
                if (value && variable->kind == DATUM_VALUE &&
                    string_equal(value->name, variable->value->name))
                    variable->value = value;
            }
}

static void check_expectation(TestCaseRun *run, const Expectation *expectation) {
    Arena *arena = run->tester->context->arena;
    Span span = expectation->expr->span;
    const char *actual =
        expectation_check(expectation, &run->compilation, run->example_model.frame);
    if (actual)
        PUSH(arena, run->result.failures,
             format(arena, "%s: expected `%s`, but %s", span_format_location(arena, span),
                    span_format_text(arena, span), actual));
    record_failure(run, "");
}

static bool expects_inference(const Expectation *expectation) {
    return expectation->rule && expectation->rule->stage == STAGE_INFER;
}

static void check_expectations(TestCaseRun *run) {
    rebind_values(run->example_model.frame, run->test_case.example->variable_count,
                  run->compilation.engine->model);
    // An `infer` rule fires when another expectation queries its analysis, so it is checked last.
    EACH_REF (expectation, run->expectations)
        if (!expects_inference(expectation)) check_expectation(run, expectation);
    EACH_REF (expectation, run->expectations)
        if (expects_inference(expectation)) check_expectation(run, expectation);
}

TestCaseResult test_case_run(Tester *tester, TestCase test_case) {
    Context *context = tester->context;
    size_t warning_count = context->warnings.count, note_count = context->notes.count;
    TestCaseRun run = {
        .tester = tester, .test_case = test_case, .arena = arena_new(context->arena)};
    run.expectations = collect_expectations(run.arena, test_case.example);
    RuleMonitor *monitor = watch_expected_rules(run.arena, tester->rules, run.expectations);
    if (build_example_model(tester, test_case, monitor, &run.example_model) &&
        quantize_example(&run) && lint_example(&run) && measure_sqnr(&run))
        check_expectations(&run);
    record_failure(&run, "");
    EACH_REF (expectation, run.expectations)
        expectation_record_coverage(tester, expectation, run.example_model.engine);

    // Discard the warnings and notes: for a small test model they are noise, such as that a `pin`
    // matched no value.
    context->warnings.count = warning_count;
    context->notes.count = note_count;
    arena_free(run.arena);
    return run.result;
}

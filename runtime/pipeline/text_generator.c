#include "runtime/pipeline/text_generator.h"

#include "runtime/execute/legalize.h"
#include "runtime/execute/segmentation.h"
#include "runtime/pipeline/pipeline.h"

// The weights are lazy, and so take no memory until the text is generated. nullptr after `fail`.
static const Model *quantize_generator(const Engine *engine) {
    Job job = {.configuration = {.mode = "weights", .target = "cpu"}};
    // The int8 kernel is the fastest for a batch of tokens.
    PUSH(engine->context->arena, job.configuration.flags,
         (Flag){.option = "accuracy_level", .value = "4", .spelling = "-D accuracy_level"});
    Compilation compilation;
    return pipeline_run(&compilation, GOAL_MODEL, engine->rules, model_snapshot(engine->model), job)
               ? legalize_copy(compilation.engine, compilation.engine->model)
               : nullptr;
}

const TextModel *shrink_text_generator(Engine *engine, const TextModel *text_model) {
    if (!text_model || !text_model->logits ||
        compute_weight_bytes(text_model->runnable) <= get_segmentation(engine).weight_budget)
        return text_model;
    // The copy's messages do not concern the result.
    Context *context = engine->context;
    Strings warnings = context->warnings, notes = context->notes;
    const Model *generator = quantize_generator(engine);
    context->warnings = warnings;
    context->notes = notes;
    clear_error(context);
    if (!generator) return text_model;
    TextModel *copy = arena_copy(context->arena, text_model, sizeof *text_model);
    copy->generator = generator;
    return copy;
}

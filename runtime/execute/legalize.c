#include "runtime/execute/legalize.h"

#include "runtime/engine/inference.h"
#include "runtime/engine/rewrite.h"
#include "runtime/onnx/onnx.h"

// The runtime would inline the calls too, but then their f16 tensors could not be found.
static bool inline_remaining_calls(Engine *engine) {
    size_t call_count;
    return onnx_inline_all_calls(engine->model, &call_count) &&
           (!call_count || infer_model(engine));
}

bool legalize_model(Engine *engine) {
    if (!decompose_operators(engine) || !inline_remaining_calls(engine) ||
        !rewrite_stage(engine, STAGE_MEASURE))
        return false;
    model_finalize(engine->model);
    return true;
}

Model *legalize_copy(const Engine *engine, const Model *model) {
    Engine *copy = engine_for_model(engine, model_snapshot(model));
    return legalize_model(copy) ? copy->model : nullptr;
}

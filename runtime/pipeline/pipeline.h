// Runs the passes in order, from a loaded model to a result that is ready to write.
#pragma once

#include "runtime/passes/compilation.h"

// What a run produces. Bit flags, so that each pass can list the goals that need it.
typedef enum Goal {
    GOAL_MODEL = 1 << 0,      // the quantized model
    GOAL_STATISTICS = 1 << 1, // `Compilation.ranges`, to be saved as a ranges file
    GOAL_VALUE_KEYS = 1 << 2, // the prepared model, with a key for each value
    GOAL_TRANSFORM = 1 << 3,  // the prepared model, as a float model to be written
} Goal;

// The goal of a run that writes a model: GOAL_TRANSFORM in MODE_TRANSFORM, otherwise GOAL_MODEL.
Goal get_model_goal(const Configuration *configuration);

// May change `model`. The result is `compilation->engine->model`. False after `fail`.
bool pipeline_run(Compilation *compilation, Goal goal, const Rules *rules, Model *model, Job job);

// Prepares the model with the rules of ranges format 1, for RangesMigration. nullptr after `fail`.
const Map *pipeline_index_format1_keys(const Rules *rules, Model *model,
                                       Configuration configuration);

// The kinds of task metric. Private to this directory. Each function returns false after `fail`.
#pragma once

#include "runtime/passes/task_metric/task_metric.h"

// metric_command.c

// Scores the model at `path`, or if that is nullptr, a temporary file with the finished `model`.
bool run_metric_command(Context *context, const TaskMetric *metric, const Model *model,
                        const char *path, double *score);

// top1_accuracy.c

// Scores the engine's model. For the float model, an accuracy at chance level is an error.
bool measure_top1_accuracy(const LabeledImages *images, Engine *engine, bool is_float_model,
                           double *accuracy);

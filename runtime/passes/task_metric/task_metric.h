// The user's own measure of a model, such as word error rate, and the limit on its drop from the
// float model's score. Functions return false after `fail`.
#pragma once

#include "runtime/dataset/labeled_images.h"
#include "runtime/passes/compilation.h"

enum { MAX_METRIC_CALLS = 10 }; // including the call for the float model

typedef struct TaskMetric {
    // Exactly one of these two is set.
    const char *command;         // prints the score of a model file
    const LabeledImages *images; // for top-1 accuracy
    double max_drop;             // in the units of the score
    bool is_lower_better;
    const char *input_path; // of the float model; nullptr if the run has changed its interface
    bool uses_external_data;

    double float_score, score; // the latter is that of the result
    size_t call_count;

    // The command scores a whole model directory, so no pass calls it.
    bool scores_directory;
    double shared_min_sqnr; // the threshold of each graph that has validation samples
    double worst_sqnr;      // the minimum over those of them that have a quantized node
} TaskMetric;

// Returns the job's metric if the passes call it, and otherwise nullptr.
TaskMetric *get_graph_metric(const Job *job);

// Sets `min_sqnr` and `goal` of the compilation's accuracy. A metric replaces the default
// threshold, but not one from a flag or a top-level `set`.
void set_accuracy_goal(Compilation *compilation);

// Passes, which do nothing without `job.metric`.

bool score_float_model(Compilation *compilation);
// Scores the result unless the precision search has, and checks its drop.
bool check_task_metric(Compilation *compilation);

// `candidate` is quantized, and has only the outputs of the input model. `score` may not be finite.
bool score_candidate(const Compilation *candidate, double *score);
// Calls the command on the directory at `path`. For `input_path`, a score must be finite.
bool score_directory(Context *context, TaskMetric *metric, const char *path, double *score);

// How much worse `score` is than the float model's; infinity if it is not finite.
double compute_drop(const TaskMetric *metric, double score);
bool is_within_max_drop(const TaskMetric *metric, double score);
// Estimates the fraction of the error that may remain in a model that has the failing `score`.
double estimate_error_fraction(const TaskMetric *metric, double score);
// Warns if the result's score suggests that --lower-is-better is missing.
void check_score_direction(Context *context, const TaskMetric *metric);

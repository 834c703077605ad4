// The candidates of the mixed-precision search, and their costs. Private to this directory.
//
// The result of `quantize` and the later stages depends only on the prepared model, its statistics
// and each node's settings. So a candidate is a snapshot with other settings, quantized and run.
#pragma once

#include "runtime/passes/compilation.h"
#include "runtime/passes/mixed_precision/search.h"

enum { MAX_SUBSET_RUNS = 40 };

typedef struct SearchState {
    Compilation *compilation;
    Context *context;
    Arena *arena;
    Model *prepared;
    OutputSelection selection;
    Vec(const Option *) level_options; // element i puts a node at level i + 1
    // Node indices: those that the search may promote, and all quantized nodes.
    Vec(size_t) layers, quantized_nodes;
    bool *quantizes_activations; // indexed by node index, in the initial candidate
    size_t subset_size;
    struct {
        size_t round_count;
        const char *task;
        size_t done, total; // evaluations in the current round
    } progress;

    const int *passing_levels; // levels of the latest passing candidate, or nullptr
    Evaluation passing_evaluation;
} SearchState;

// candidates.c. `levels` has one element per layer; if it is nullptr, every layer is at level 0.

void apply_levels(const SearchState *state, const int *levels, Model *model);
// Does not modify `state->compilation`. The caller frees the arena of the candidate's model.
bool quantize_candidate(const SearchState *state, const int *levels, Compilation *candidate);
bool evaluate_model(const SearchState *state, const Compilation *candidate, bool is_full,
                    Evaluation *evaluation);
// Sets up a search over the layers of `state`, with their costs.
bool prepare_search(SearchState *state, double max_error, PrecisionSearch *search);
// The EvaluateCandidate of such a search; `user` is the SearchState.
bool evaluate_candidate(void *user, const int *levels, bool is_full, double *error);

// metric_search.c

// If the job has a task metric, promotes layers from `levels` until it is within its maximum drop.
bool meet_task_metric(SearchState *state, int *levels, bool *has_changed);

// cost_model.c

// Fills in the layers of `state` from the `decisions` of the initial candidate.
void find_layers(SearchState *state, Decisions decisions);
// Quantizes the model once per level, without running it. `speed_weight` is the cost of the whole
// model's run time relative to that of its size.
bool compute_level_costs(SearchState *state, PrecisionSearch *search, double speed_weight);

// Mixed-precision search: finds the cheapest layers to promote to a higher precision until the
// error meets a limit, in few runs. It is independent of the model representation: each layer has a
// precision level, and a callback returns the error of a candidate assignment of levels.
//
// The errors of different layers are approximately additive. So the sensitivity analysis quantizes
// groups of layers in isolation, and ranks the promotions by error reduction per cost. It
// repeatedly bisects the worst of the groups that this ranking would promote. A few full
// evaluations then determine how many promotions are needed.
//
// Subset evaluations use few samples, and can miss an error that only some samples have. If the
// error of a full evaluation far exceeds the prediction, the search continues from that candidate
// with a new sensitivity analysis, on the samples that failed. If that happened, or if the result
// is far below the limit, a last round tries to undo promotions.
#pragma once

#include "runtime/support/vec.h"

enum { MAX_PRECISION_LEVELS = 6 };

// The precision levels of one layer, lowest first. At level `level_count` it is float, and exact.
typedef struct LayerLevels {
    double cost[MAX_PRECISION_LEVELS + 1]; // indexed by level
    bool is_exact[MAX_PRECISION_LEVELS];
    bool is_duplicate[MAX_PRECISION_LEVELS]; // equivalent to the previous level
} LayerLevels;

// Stores the error of a candidate in `error`. `levels` has one element per layer. Unless `is_full`
// is set, it may use a subset of the samples. Returns false to abort the search.
typedef bool EvaluateCandidate(void *user, const int *levels, bool is_full, double *error);

typedef struct PrecisionSearch {
    Arena *arena;
    LayerLevels *layer_levels;
    size_t layer_count;
    int level_count;
    double max_error;
    size_t max_subset_runs; // the budget of subset evaluations in the first round
    EvaluateCandidate *evaluate;
    // Makes later subset evaluations use the samples with the largest error in the last full one.
    void (*select_worst_samples)(void *user);
    // Announces a round, and about how many evaluations it takes at most.
    void (*start_round)(void *user, size_t evaluation_count);
    void *user;

    // Private
    int *initial_levels;                             // from which the current round starts
    double (*sensitivity)[MAX_PRECISION_LEVELS + 1]; // the error attributed to each layer, by level
} PrecisionSearch;

// Stores in `levels` a candidate whose full evaluation meets `max_error`; if necessary, every layer
// is float. `initial_error` is the result of a full evaluation with every layer at level 0. Returns
// false if `evaluate` did.
bool precision_search_run(PrecisionSearch *search, double initial_error, int *levels);

// A search in which `test` decides whether a candidate passes. The errors only rank the promotions,
// and `max_error` only selects the first candidate.
typedef struct Bisection {
    double initial_error; // of the candidate that the search starts from, which fails
    size_t max_test_count;
    bool (*test)(void *user, const int *levels, bool *passes); // returns false to abort the search
    bool has_passed;                                           // set by the search
} Bisection;

// Promotes layers from `levels`. If `has_passed` is set, `levels` is then the last candidate that
// passed, which is the cheapest one. Returns false if a callback did.
bool precision_search_bisect(PrecisionSearch *search, Bisection *bisection, int *levels);

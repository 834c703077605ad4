// Selecting the values on which a model's accuracy is evaluated, and classifying them. An output is
// not always the right one: it may hide a small signal beside a large one, follow from a discrete
// decision that any error can flip, or be a cache.
#pragma once

#include "runtime/ir/graph.h"
#include "runtime/passes/evaluate/score.h"

// What the rules state about operators and names; rules/config/accuracy.qrule describes each list.
typedef struct OperatorTraits {
    Strings selection, shape_only, concatenating, pass_through, clipping, container, stochastic;
    Strings probability, distribution, log_distribution, classification, projection,
        logit_adjustment;
    Strings logit_names, cache_names, padding_mask_names; // globs

    int (*get_class_axis)(void *user, const Node *node);
    void *user;
} OperatorTraits;

// `node` may be nullptr.
bool node_has_trait(const Node *node, Strings operators);

// The logits that an evaluated distribution or probabilities are computed from.
typedef struct LogitSource {
    Score score;
    size_t score_index; // index of the evaluated value
} LogitSource;

typedef struct OutputSelection {
    Scores scores;        // one per output, then one per proxy tensor
    Strings unmeasurable; // outputs that should be evaluated, but have no float value for it
    Vec(LogitSource) logit_sources;
    const char *padding_mask; // the name of an input, or nullptr
    bool is_stochastic;

    Map post_selection_values;         // the values that depend on a discrete decision
    Vec(size_t) post_selection_floats; // the scores of such outputs and proxies that are floats
} OutputSelection;

// `globs` select outputs, each perhaps with ":kl" or ":sqnr" after it; none selects all but caches.
// Inner values are selected only if their names are final, so that the input model has them too.
// False after `fail`.
bool select_outputs(const Model *model, const OperatorTraits *traits, Strings globs,
                    OutputSelection *selection);

// Evaluates the float outputs after a decision too, for a model that was changed after it.
void evaluate_post_selection_floats(OutputSelection *selection);

// Makes outputs of the selection's inner values. The model must have all of their names.
void expose_inner_values(Model *model, const OutputSelection *selection);
// Makes an output of the padding mask, if there is one.
void expose_padding_mask(Model *model, const OutputSelection *selection);
// Removes all but the first `count` outputs, and the nodes that only the others need.
void truncate_outputs(Model *model, size_t count);

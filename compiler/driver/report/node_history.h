// The rewrites and decisions that a run applied to each node of the input model.
#pragma once

#include "compiler/driver/driver.h"

typedef struct NodeHistory {
    const Origin *origin;
    RuleList rewrites; // the rules that replaced the node or its replacements, in order
    bool folded;
    bool is_constant;                // a rule replaced it with a constant
    const char *merged_into;         // the name of an equal node that replaced it, or nullptr
    struct NodeHistory *consumer;    // of one of its outputs in the input model, or nullptr
    Vec(const Decision *) decisions; // for the prepared nodes derived from it
    Nodes results;                   // the nodes derived from it in the final model
} NodeHistory;

typedef struct NodeHistories {
    Arena *arena;
    Vec(NodeHistory *) all; // in the order of the input, then of inlined functions
    Map by_origin;
} NodeHistories;

// Call before the run, and set the job's observer to the result.
Observer node_histories_begin(NodeHistories *histories, const Model *model);
void node_histories_finish(NodeHistories *histories, const Compilation *compilation);

// Returns the nearest consumer downstream of `history` that was rewritten, folded or merged; or
// nullptr.
const NodeHistory *find_replaced_consumer(const NodeHistory *history);

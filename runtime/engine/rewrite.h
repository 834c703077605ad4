// Rewriting the model with rules and declarations. Functions that return a status return false
// after `fail`.
#pragma once

#include "runtime/engine/match.h"

// Applies the rules of `stage` until a fixed point. `prepare` also infers shapes and folds
// constants, and both it and `tidy` merge equal nodes. A rule is tried only when no rule of a
// higher rank or priority applies anywhere.
bool rewrite_stage(Engine *engine, Stage stage);
// Matches each rule of `stage` against each node, without changing the model.
bool dry_run_stage(Engine *engine, Stage stage);

// Upgrades the default domain to `opset`, and replaces `engine->model` with the result. If a node
// cannot be upgraded, the model is unchanged and `failure_reason` receives the reason.
bool upgrade_model(Engine *engine, int opset, const char **failure_reason);
// Whether the semantics or signature of `op` may differ between opsets `from` and `to`, according
// to the declarations.
bool is_changed_by_upgrade(Engine *engine, const char *op, int from, int to);

// Replaces each node whose declaration has a `means` clause with that decomposition.
bool decompose_operators(Engine *engine);

// commit.c

// Applies the replacement that `match` describes, and appends the new nodes to `inserted`. Returns
// false, with the model unchanged, if `match->eval` fails.
bool commit_match(Match *match, Nodes *inserted);

// cse.c

// Merges nodes that have the same operator, inputs and attributes, and returns how many it removed.
// Unless `merges_input_nodes` is set, it merges only nodes that rules created.
size_t merge_equal_nodes(Engine *engine, bool merges_input_nodes);
// Removes the nodes and initializers that no output depends on.
void remove_dead_nodes(Engine *engine);

// Constant folding in the `prepare` stage, within a limit on the growth of the model.
#pragma once

#include "runtime/engine/match.h"

typedef struct ConstantFolder {
    Engine *engine;
    uint64_t source_size; // 0 for a model that was built in memory
    bool keeps_size;      // the option `folding_keeps_size`
    bool looks_ahead;     // the option `simplify`
    int64_t saved_bytes;  // by the folds so far; later ones may use them up
    Map deferred;         // by value: the constants that were too large to fold by themselves
} ConstantFolder;

ConstantFolder folder_new(Engine *engine);

// Replaces the outputs of `node` with constants, if its declaration folds it and that does not
// enlarge the model. Visit nodes in order, and clear `deferred` before each traversal. Returns
// whether the model changed.
bool fold_constants(ConstantFolder *folder, Node *node, Nodes *inserted);

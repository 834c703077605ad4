// Where the nodes of a rewrite go, if it replaces more than its root. Private to runtime/engine.
#pragma once

#include "runtime/engine/evaluate.h"

typedef struct Placement {
    Node *next;  // the new nodes are inserted before this node, or last if it is nullptr
    Nodes moved; // in order; they depend on a replaced node, and must follow the new nodes
} Placement;

// Finds a position after each operand of `rewrite` and before each consumer of a value that it
// replaces. Records a match failure if an operand depends on such a value.
Placement plan_placement(EvalContext *eval, const Rewrite *rewrite);

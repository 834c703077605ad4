// Checks a model against the constraints that the rules declare for a target.
#pragma once

#include "runtime/engine/engine.h"

// One diagnostic, for all affected nodes of one operator or for the whole model.
typedef struct Finding {
    bool is_error;    // the model fails to load or gives wrong results; otherwise it is only slow
    const char *text; // safe to print
    const Rule *rule; // nullptr if an option implies the finding
    Nodes nodes;
    bool is_certain; // no plugin, other device or newer release could resolve it
} Finding;
typedef Vec(Finding *) Findings;

// Returns the mode that the target uses if --mode is not given. nullptr after `fail`.
const char *target_get_default_mode(const Rules *rules, Model *model, Configuration configuration);

// The highest opset that the target loads; 0 if there is no limit.
int target_get_max_opset(Engine *engine);

// Returns the violations of the target's limits on the opset and on input shapes.
Findings target_check_model(Engine *engine);
// Sets `findings` to those of target_check_model, the nodes that the target does not support, and
// the matches of the rules in the stages from `forbid` to `last`. False after `fail`.
bool target_lint(Engine *engine, Stage last, Findings *findings);

// Names the first node of the finding, and counts the others.
const char *format_finding(Arena *arena, const Finding *finding);
// Likewise, but names up to five nodes.
const char *format_finding_in_detail(Arena *arena, const Finding *finding);

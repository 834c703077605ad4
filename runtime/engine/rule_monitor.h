// Records where selected rules fire, and how far they match elsewhere. It does not change the
// result of a run. runtime/pipeline/rule_diagnosis.h interprets the records.
#pragma once

#include "runtime/engine/match.h"

// Values of `RuleAttempt.progress` outside the range of `MatchFailure.progress`.
enum {
    PROGRESS_NODE_REPLACED = -2, // by an earlier stage
    PROGRESS_NOT_TRIED = -1,
    PROGRESS_MATCHED = INT_MAX - 1, // every clause held, but another rule took precedence
    PROGRESS_ACTION = INT_MAX,      // every clause held, but the result was rejected
};

// The deepest match of a rule with one node as its root.
typedef struct RuleAttempt {
    const Origin *origin; // nullptr if the node derives from no node of the input model
    const char *node_label;
    bool has_fired;
    int progress;
    Span span;          // the part of the rule that failed, or the name of the other rule
    const char *reason; // nullptr if it is not known yet
    const char *detail; // the values that the failed part saw, or nullptr
} RuleAttempt;
typedef Vec(RuleAttempt *) RuleAttempts;

typedef struct RuleRecord {
    const Rule *rule;
    RuleAttempts attempts;
    Map attempts_by_node;
    Strings globs; // that the rule has passed to `named`
    Map glob_set;
} RuleRecord;

typedef struct RuleMonitor {
    Arena *arena;
    RuleRecord **records_by_rule; // by Rule.index; nullptr unless the rule is watched
    Vec(RuleRecord *) records;
    bool stops_at_first_firing; // of each rule
    bool has_run[STAGE_COUNT];
    Strings node_names; // of the input model
    Map node_name_set;
} RuleMonitor;

// Set `Observer.monitor` to the result.
RuleMonitor *monitor_new(Arena *arena, const Rules *rules);
void monitor_watch_rule(RuleMonitor *monitor, const Rule *rule);
// Adds the origins of the nodes of `model` to `node_names`.
void monitor_collect_node_names(RuleMonitor *monitor, const Model *model);
// Returns the attempt for `node`, which is created if necessary; or nullptr if the root of the rule
// has another operator.
RuleAttempt *monitor_get_attempt(RuleMonitor *monitor, RuleRecord *record, const Node *node);

// Formats the values of the operands of the builtin call `expr`, except for literals,
// booleans and tensors of the graph. Returns
// nullptr if there are none.
const char *format_operand_values(const EvalContext *eval, Frame frame, const Expr *expr);

// Events. The engine reports them if its observer has a monitor.

// `subject` is what the failed pattern was matched against.
void monitor_record_mismatch(const EvalContext *eval, Frame frame, const MatchFailure *failure,
                             Datum subject);
void monitor_record_match(const EvalContext *eval);
void monitor_record_rejected_rewrite(const EvalContext *eval);
void monitor_record_rewrite(Engine *engine, const Rewrite *rewrite);
void monitor_record_stage_end(const Engine *engine, Stage stage);
void monitor_record_glob(const EvalContext *eval, const char *glob);

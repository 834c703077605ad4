// Matching rules against nodes.
#pragma once

#include "runtime/engine/evaluate.h"

// The enabled rules of one stage, indexed by root operator. Each list is in the order in which its
// rules are tried.
typedef struct RuleIndex {
    Map by_operator, by_operand_signature;
    RuleList all;
} RuleIndex;

// For STAGE_UPGRADE, `opset` is the target opset of the rules.
bool is_rule_active(const Engine *engine, const Rule *rule, int opset);
RuleIndex build_rule_index(const Engine *engine, Stage stage, int opset);
void index_add(Arena *arena, RuleIndex *index, const Rule *rule);
RuleList get_operator_rules(const RuleIndex *index, const Node *node);
// Like get_operator_rules, without the rules that the operand signature of `node` excludes.
RuleList get_candidate_rules(const Engine *engine, RuleIndex *index, const Node *node);

// What a `rewrite` clause, or the `set` clause of an `infer` rule, gives for one value.
typedef struct MatchResult {
    Value *original;
    Datum datum;
} MatchResult;

// The result of matching a rule against a node.
typedef struct Match {
    EvalContext eval;
    Nodes matched, shared;
    Vec(MatchResult) results;
    bool has_several_statements; // so its operands need not precede its root
    bool follows;                // the rule has a `saves` clause: it propagates quantization
    double saves;
    const char *reason;
    Vec(Setting) settings;
} Match;

// A match of only `node`, for a replacement that no rule defines.
Match match_single_node(Engine *engine, Node *node, BuildMode build_mode);
// Does nothing if `original` is nullptr, as an absent output is.
void match_add_replacement(Match *match, Value *original, Datum datum);

// Why a rule did not apply.
typedef struct MatchFailure {
    const Rule *rule; // nullptr until a rule has failed to match
    int progress;     // increases with each matched pattern and clause
    Span span;
    const char *reason;   // nullptr if the pattern at `span` did not match
    const Clause *clause; // nullptr if the rule was not tried
    Type found;           // the type of the value that violated `constraint`, if any
    const Expr *constraint;
} MatchFailure;
typedef Vec(MatchFailure) MatchFailures;

// Runs the clauses of `rule` on `node`. `opset` is the opset of new nodes. Returns false if the
// rule does not apply, or after `fail`. If `nearest` is not nullptr, it keeps the failure with the
// highest `progress`.
bool match_rule(Engine *engine, const Rule *rule, Node *node, int opset, Match *match,
                MatchFailure *nearest);

const char *format_match_failure(Arena *arena, const MatchFailure *miss);

// The state of matching one rule. Private to runtime/engine.
//
// The choice points are the operand order of a commutative operator, the alternative of a named
// pattern, and the node of a later `match` clause. Each pass is a plain recursion that reads its
// choices from `Choices`, and the caller enumerates them in depth-first order.
#pragma once

#include "runtime/engine/match.h"

enum { MAX_CHOICE_POINTS = 32, MAX_MATCH_PASSES = 4096 };

typedef struct Choices {
    int count; // of the choice points that this pass has reached
    int pass_count;
    int selected[MAX_CHOICE_POINTS], option_counts[MAX_CHOICE_POINTS];
} Choices;

typedef struct Matcher {
    Match *match;
    EvalContext *eval;
    Datum *frame;
    Choices *choices;
    bool exclusive; // the rule removes the matched nodes, so it must match them completely
    bool is_shared; // within a `shared` pattern
    Nodes roots;    // matched nodes whose outputs are replaced, so they may have other consumers
    int progress;
    Span failure_span;
    const char *reason;
    Datum subject; // of the pattern that failed, if that is known
    Type found;
    const Expr *constraint;
} Matcher;

// Prepares the next pass. Returns false if every combination has been tried.
bool choices_advance(Choices *choices);

// Records a pattern mismatch and returns false. Only the first (innermost) one is kept.
bool record_mismatch(Matcher *matcher, Span span, const char *reason);

// Matches a `match` or `each` clause. The first clause of a rule matches the root.
bool match_statement(Matcher *matcher, const Clause *clause, bool is_first);
// Whether the matched nodes are in the root's graph and, except for the roots, have no consumer
// outside the match. Otherwise a rewrite would compute them twice.
bool is_self_contained(Matcher *matcher);

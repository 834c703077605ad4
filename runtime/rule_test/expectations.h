// Checking an example's `expect` clauses, and explaining failures. Private to runtime/rule_test.
#pragma once

#include "runtime/pipeline/pipeline.h"
#include "runtime/pipeline/rule_diagnosis.h"
#include "runtime/rule_test/example_model.h"

typedef struct Expectation {
    const Expr *expr;
    const Rule *rule; // if `expr` is `rule` or `not rule`; otherwise nullptr
    bool negated;
    bool has_seen_root; // the model contained the rule's root operator at some stage
} Expectation;
typedef Vec(Expectation) Expectations;

// Returns the expectations of `example`. Each operand of an `and` is a separate expectation.
Expectations collect_expectations(Arena *arena, const ConfigItem *example);

// Returns the monitor that the compilation's observer needs for expectation_check.
RuleMonitor *watch_expected_rules(Arena *arena, const Rules *rules, Expectations expectations);

// Call these from the compilation's callbacks: before each rewrite, and after each stage.
void expectations_observe_nodes(Expectations expectations, Nodes nodes);
void expectations_observe_model(Expectations expectations, const Model *model);

// Returns nullptr if `expectation` holds for the finished `compilation`, or after `fail`; otherwise
// a description of the actual result.
const char *expectation_check(const Expectation *expectation, const Compilation *compilation,
                              Frame frame);

// Records in `tester->covered` whether `expectation` covers its rule firing or declining.
void expectation_record_coverage(Tester *tester, const Expectation *expectation,
                                 const Engine *engine);

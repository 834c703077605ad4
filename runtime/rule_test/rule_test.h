// Running the `example` blocks of rule files.
#pragma once

#include "runtime/engine/ast.h"

typedef struct Tester {
    Context *context;
    const Rules *rules;
    bool verify;            // also run both sides of every rewrite
    unsigned char *covered; // coverage bits from the test cases run so far, by Rule.index
} Tester;

Tester tester_new(Context *context, const Rules *rules, bool verify);

// An example with one mode and one target.
typedef struct TestCase {
    const ConfigItem *example;
    const char *mode, *target;
} TestCase;
typedef Vec(TestCase) TestCases;

TestCases list_test_cases(const Tester *tester, const ConfigItem *example);

typedef struct TestCaseResult {
    Strings failures; // each begins with its source location; empty if the test case passed
    Strings notes;    // about checks that were skipped
} TestCaseResult;

// Runs `test_case`. Even if it fails, the context remains usable for the next test case.
TestCaseResult test_case_run(Tester *tester, TestCase test_case);

// Returns a message that names the example that `rule` lacks among those run so far, or nullptr. An
// example cannot build a subgraph, so a rule for an operator that has one needs no example.
const char *find_missing_example(const Tester *tester, const Rule *rule);

// The model that an example describes. Private to runtime/rule_test.
#pragma once

#include "runtime/dataset/samples.h"
#include "runtime/engine/rule_monitor.h"
#include "runtime/rule_test/rule_test.h"

// The checker assigns `sqnr` the first variable slot of an example.
enum { SQNR_SLOT = 0 };

typedef struct ExampleModel {
    Engine *engine; // holds the finished model, and the example's settings as flags
    Samples *calibration, *evaluation;
    Datum *frame; // at least as large as a Frame
} ExampleModel;

// False after `fail`.
bool build_example_model(const Tester *tester, TestCase test_case, RuleMonitor *monitor,
                         ExampleModel *example_model);

// Computes the values of a model that is being rewritten, one node at a time, so that the model may
// mix opsets and contain qcc's internal operators. Private to runtime/rule_test.
#pragma once

#include "runtime/dataset/samples.h"
#include "runtime/engine/engine.h"

enum { INTERPRETED_SAMPLE_COUNT = 4 };

// The tensor of one value for each sample.
typedef struct SampleTensors {
    const Tensor *tensors[INTERPRETED_SAMPLE_COUNT];
} SampleTensors;

// False for a sequence or strings, which are not stored, and which each consumer computes again.
bool is_numeric(const SampleTensors *sample_tensors);
bool has_same_shape(const Tensor *a, const Tensor *b);

typedef struct Interpreter {
    Arena *arena;
    Samples *samples;
    Map value_cache; // maps a Value to its SampleTensors
} Interpreter;

// Runs `node` at `opset`, even if its outputs are cached. Computes uncached inputs at
// `upstream_opset`. False after `fail`.
bool interpret_node(Interpreter *interpreter, const Engine *engine, const Node *node, int opset,
                    int upstream_opset);
// nullptr after `fail`.
const SampleTensors *interpret_value(Interpreter *interpreter, const Engine *engine,
                                     const Value *value, int opset);

// Changes to a model's graph inputs and outputs, for --shape and --integer-io.
#pragma once

#include "runtime/ir/graph.h"

// Each of `shapes` is like "x=1x3x224x224". False after `fail`.
bool graph_io_fix_shapes(Model *model, Strings shapes);

// Removes from `shapes`, and returns, those that name no input of `model` as it is now.
Strings graph_io_defer_shapes(const Model *model, Strings *shapes);

// A quantized graph input or output.
typedef struct Port {
    const char *name;
    bool is_input;
    DType type;
    double scale, zero_point;
} Port;
typedef Vec(Port) Ports;

// Inserts a `Port` node at each f32 input and output, for rules to quantize, and returns the list.
Ports graph_io_add_ports(Model *model);
// Removes the QuantizeLinear nodes at the inputs of a lowered model and the DequantizeLinear nodes
// at its outputs, and stores their parameters in `ports`. False after `fail`.
bool graph_io_strip_conversions(Model *model, Ports ports);

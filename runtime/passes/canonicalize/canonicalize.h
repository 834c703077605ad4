// The passes that bring the float model to the form that `quantize` rules expect.
#pragma once

#include "runtime/passes/compilation.h"

// Inlines the calls to local functions that contain a node to quantize or to upgrade.
bool inline_functions(Compilation *compilation);
// Infers the types of the input model, and takes the snapshot `input_model`.
bool infer_types(Compilation *compilation);
// Runs the `upgrade` stage, up to the opset that the mode needs and the target allows.
bool upgrade_opset(Compilation *compilation);
bool report_upgrade_failure(Compilation *compilation);
// Excludes from the `prepare` stage each subgraph in which that stage would expose an invalid node.
bool freeze_invalid_branches(Compilation *compilation);
// Takes the snapshot `unprepared_model`, and runs the `prepare` stage.
bool canonicalize_graph(Compilation *compilation);
// For --integer-io: adds a `Port` node at each f32 input and output.
bool add_io_ports(Compilation *compilation);
// Declares the inferred sizes of the graph outputs, and makes the model ready to be written.
bool finalize_float_model(Compilation *compilation);

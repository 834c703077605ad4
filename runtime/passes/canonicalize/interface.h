// Edits of the model's inputs and outputs. They run before any sample is read, so samples and
// accuracy refer to the edited model. Functions return false after `fail`.
#pragma once

#include "runtime/engine/engine.h"

// Cuts the model: the tensors in `input_names` become graph inputs, and those in `output_names`, if
// there are any, replace the graph outputs. Each string is a list of names with commas.
bool cut_model(Engine *engine, Strings input_names, Strings output_names);

// Runs the `interface` stage, if it has any rule.
bool rewrite_interface(Engine *engine);

// Makes the declaration of `value` in the file state the sizes that were inferred for it.
void declare_inferred_sizes(const Model *model, Value *value);

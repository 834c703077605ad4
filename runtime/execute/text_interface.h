// Recognizes the inputs and outputs of a model that reads tokens, by the options of
// rules/config/text_inputs.qrule.
#pragma once

#include "runtime/dataset/text_model.h"
#include "runtime/engine/engine.h"

// Sets `text_model` to a description of the engine's model that has the lifetime of the context, or
// to nullptr if the model has no token input. A model with logits but no cache is run, to see
// whether it is causal. False after `fail`.
bool describe_text_model(Engine *engine, const TextModel **text_model);

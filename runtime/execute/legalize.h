// Making a model loadable by the host's runtime: operators that a declaration defines are
// decomposed, local functions are inlined, and the `measure` rules are applied.
#pragma once

#include "runtime/engine/engine.h"

// Legalizes the engine's model in place, and finalizes it. False after `fail`.
bool legalize_model(Engine *engine);

// Returns a legalized copy of `model`, whose arena the caller may free. nullptr after `fail`.
Model *legalize_copy(const Engine *engine, const Model *model);

// The model that generates synthetic text. Each token needs the whole model, so it cannot run in
// segments.
#pragma once

#include "runtime/dataset/text_model.h"
#include "runtime/engine/engine.h"

// Returns `text_model`, or, if the engine's model exceeds the segment size and the rules can
// quantize it, a copy whose generator has 4-bit weights.
const TextModel *shrink_text_generator(Engine *engine, const TextModel *text_model);

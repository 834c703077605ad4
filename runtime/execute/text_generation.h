// Samples text from a causal language model, for `--calib synthetic`.
#pragma once

#include "runtime/dataset/text_model.h"

// Implements TextModel.generate_text. The model is loaded only during the call.
bool generate_text(const TextModel *model, uint64_t seed, TokenRows rows);

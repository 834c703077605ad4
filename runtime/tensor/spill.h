// Evaluated tensors that must outlive the computation of many others. They are kept in memory up to
// a budget, and then in a mapped temporary file, so that resident memory does not grow with them.
#pragma once

#include "runtime/tensor/tensor.h"

typedef struct SpillStore SpillStore;

// The store and its tensors live as long as the context.
SpillStore *spill_store_new(Context *context, size_t memory_budget);

// Returns a tensor that equals `tensor` and no longer depends on its operands. An outermost
// transpose or widening cast is kept. If the file cannot be written, the elements stay in memory.
const Tensor *spill_tensor(SpillStore *store, const Tensor *tensor);

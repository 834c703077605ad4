// State inputs: those that --carry feeds from the previous run. Private to runtime/execute.
#pragma once

#include "runtime/backend/session.h"
#include "runtime/dataset/dataset.h"

// Appends the initial value of each state input that `inputs` lacks: zeros, with no elements along
// the sequence-length axis of a cache. If other axes are dynamic too, the first call runs the
// model, with its probes disabled, to find their sizes. False after `fail`.
bool add_initial_state(Dataset *dataset, Session *session, Arena *arena, Arrays *inputs);

// Appends each state input, copied from the `outputs` of the previous run. False after `fail`.
bool add_previous_state(const Dataset *dataset, Arrays outputs, Arena *arena, Arrays *inputs);

// Probes pass a running model's intermediate values, in any subgraph, to a callback, without
// copying them or extending their lifetime. A probe is a node of a custom operator that has no
// outputs.
#pragma once

#include "runtime/ir/graph.h"
#include "runtime/support/parallel.h"
#include "runtime/tensor/array.h"

typedef struct Probes {
    // Called each time a probed value is computed; `index` identifies the probe. Calls within one
    // run are sequential, but concurrent runs may call it in parallel. It runs inside the runtime,
    // and so must not use an arena.
    void (*callback)(void *user, size_t index, const Array *array, const Workers *workers);
    void *user;
} Probes;

// Adds a probe on each of `values`, identified by its index in the list. Within a graph, the values
// must be listed in execution order. Returns the probe nodes in the same order.
Nodes probes_insert(Model *model, Values values);

// Only tensors can be probed. If `error`, from session_open, names a probe on any other value,
// stores the probe's index in `index` and returns true.
bool probe_parse_error_index(const char *error, size_t *index);

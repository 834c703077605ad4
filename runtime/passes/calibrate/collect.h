// Calibration: running samples through the float model to fill its values' statistics.
#pragma once

#include "runtime/dataset/samples.h"
#include "runtime/engine/engine.h"

// `value` holds a permutation of the elements of `source`, possibly with all elements of one sign
// replaced by zeros. Its histogram can therefore be derived from that of `source`.
typedef struct ValueAlias {
    const Value *value, *source;
} ValueAlias;
typedef Vec(ValueAlias) ValueAliases;

typedef struct CollectOptions {
    bool overlap;               // whether two samples may run concurrently
    ValueAliases value_aliases; // in the order of their nodes
} CollectOptions;

// Runs `samples` and accumulates into the statistics of every value that has them, in any graph.
// The statistics of a value that no sample computes, or that is not a float tensor at run time, are
// unchanged. The engine's model must be legalized.
bool collect_calibration_statistics(Engine *engine, Samples *samples, CollectOptions options);

// Reports the NaNs and infinities that the statistics exclude, and subgraphs without statistics.
void report_calibration_coverage(const Model *model);

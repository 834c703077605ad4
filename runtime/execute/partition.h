// Where a model can be cut into segments, and the model of each segment. See segment_runner.h.
#pragma once

#include "runtime/execute/segmentation.h"

// A range of the main graph's nodes, with their subgraphs.
typedef struct Segment {
    size_t first, end; // node indices
} Segment;

typedef struct Partition {
    const Model *model;
    Nodes nodes; // of the main graph
    Map indices; // see partition_get_index
    double weight_budget;
    struct Liveness *liveness;
} Partition;

// Every value that is live at a cut is a numeric tensor. A value that is computed only from
// constants, by no stochastic operator, is never live. With `keeps_integer_kernels`, no cut
// separates a node from the Q/DQ nodes that the runtime's optimizer may fuse with it.
Partition partition_model(const Model *model, Arena *arena, Segmentation segmentation,
                          bool keeps_integer_kernels);

// Returns the end of a segment that starts at node `first`, and ends at `limit` or before it. The
// segment holds between half of the weight budget and all of it, if the graph allows that, and ends
// at the minimum number of live values.
size_t partition_find_cut(const Partition *partition, size_t first, size_t limit);
// Whether a segment may start at node `index`.
bool partition_can_cut(const Partition *partition, size_t index);
// Returns the values that are computed before node `index`, and used from there on.
Values partition_get_live_values(const Partition *partition, size_t index, Arena *arena);

// Returns the index of the first node of the main graph that uses `value`, also in a subgraph; the
// node count if there is none.
size_t partition_get_first_use(const Partition *partition, const Value *value);
// Returns the index of the main graph's node that computes `value`, or in whose subgraph it is. For
// an input of the main graph, returns 0.
size_t partition_get_index(const Partition *partition, const Value *value);

bool segment_is_whole_model(const Partition *partition, Segment segment);
bool segment_contains(const Partition *partition, Segment segment, const Value *value);
// Returns the values of `segment` that later nodes use, and with `includes_model_outputs` also
// those that the model outputs.
Values segment_get_outputs(const Partition *partition, Segment segment, bool includes_model_outputs,
                           Arena *arena);

// Returns a model with only the nodes of `segment`, in an arena of its own. Its inputs are the live
// values and model inputs that those nodes or `values` need. Its outputs are `outputs`, which the
// segment must contain; if there are none, they are the outputs of the last node. Replaces each of
// `values` by its copy.
Model *extract_segment(const Partition *partition, Segment segment, Values outputs, Values values);

// The time that the runtime's profiler measures for each node of a model.
#pragma once

#include "runtime/dataset/samples.h"
#include "runtime/execute/segmentation.h"

typedef struct NodeTime {
    const Node *node;
    double seconds;
} NodeTime;
typedef Vec(NodeTime) NodeTimes;

// Runs the optimized `model` on one thread, `run_count` times on the first of `samples`. `times`
// receives every node in the order of model_collect_nodes, in `arena`. A fused kernel counts for
// one of its nodes, and a kernel that the optimizer inserted counts for the next node that runs.
// False after `fail`.
bool profile_nodes(const Model *model, Segmentation segmentation, Samples *samples,
                   size_t run_count, Arena *arena, NodeTimes *times);

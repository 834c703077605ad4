// Inferring how many samples a file's arrays hold. Private to runtime/dataset.
#pragma once

#include "runtime/dataset/feeds.h"

typedef enum StackedOption { STACKED_UNSPECIFIED, STACKED_YES, STACKED_NO } StackedOption;

typedef struct Stacking {
    size_t count;         // number of samples
    bool splits_batch;    // the arrays are also valid as one sample with a large batch
    bool pads_last_batch; // the row count is not a multiple of the static batch size
} Stacking;

// Sets `stacked`, `count`, `row_count` and `shape` of each feed. `path` is for messages.
// `is_whole_dataset` is true if `path` holds all samples of the dataset. False after `fail`.
bool infer_stacking(Context *context, Arena *arena, const char *path, InputFeeds feeds,
                    StackedOption stacked, bool is_whole_dataset, Stacking *stacking);

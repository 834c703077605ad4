// The files and arrays that a dataset does not use, reported once for each reason. Private to
// runtime/dataset.
#pragma once

#include "runtime/dataset/dataset.h"

#define SUPPORTED_SAMPLES                                                                          \
    ".npy or .npz files; JPEG, PNG, BMP, WebP or GIF images; test_data_set_* directories; or "     \
    "one .txt or .jsonl file"

typedef enum SkipSeverity { SKIP_NOTE, SKIP_WARNING } SkipSeverity;

// `item` is a path or a description.
void skip_item(Dataset *dataset, SkipSeverity severity, const char *item, const char *reason);

// Clears the context's error, and skips `item` with that error as the reason. With --carry, where a
// missing sample would change the state of the following ones, keeps the error and returns false.
bool skip_failed_item(Dataset *dataset, const char *item);

// Adds the notes and warnings to the context.
void report_skipped_items(Dataset *dataset);

// Reports the error for a dataset without samples. Returns false.
bool fail_without_samples(Dataset *dataset);

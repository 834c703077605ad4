// Limits the resident size of mapped files by releasing the pages that a reader has finished with.
#pragma once

#include "runtime/tensor/tensor.h"

enum { MAX_RESIDENT_RANGES = 8, MAX_SMALL_TENSORS = 4 };

// The byte ranges that one thread has read and not yet released. A zeroed value is empty.
typedef struct ResidentPages {
    struct ResidentRange {
        const Storage *storage;
        uint64_t begin, end;
    } ranges[MAX_RESIDENT_RANGES];
    int count;
    const char *small_tensors[MAX_SMALL_TENSORS]; // recent small tensors, in distinct huge pages
    unsigned small_tensor_count;
} ResidentPages;

// Records that the bytes [`begin`, `end`) of `storage` are about to be read.
void resident_pages_track(ResidentPages *resident_pages, const Storage *storage, uint64_t begin,
                          uint64_t end);
void resident_pages_release(ResidentPages *resident_pages);

// Releases the pages of a tensor that was read through tensor_get_raw_bytes.
void tensor_release_pages(const Tensor *tensor);

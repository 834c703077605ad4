#include "runtime/tensor/pages.h"

#include "runtime/tensor/lazy_tensor.h"

#include <sys/mman.h>
#include <unistd.h>

enum {
    SMALL_TENSOR_SIZE = 16 << 10, // storage up to this size is not worth a system call each
    MAX_RESIDENT_SIZE = 2 << 20,  // maximum resident bytes when switching to another tensor
    MAX_RANGE_SIZE = 16 << 20,    // a weight up to this size stays resident between passes
    FAULT_AROUND_SIZE = 2 << 20,  // how far around a page fault the kernel may map pages
};

static void release_bytes(const char *bytes, size_t size) {
    uintptr_t page_offset = (uintptr_t)bytes % (uintptr_t)sysconf(_SC_PAGESIZE);
    madvise((void *)(bytes - page_offset), size + page_offset, MADV_DONTNEED);
}

static void release_range(const struct ResidentRange *range) {
    uint64_t begin = range->begin > FAULT_AROUND_SIZE ? range->begin - FAULT_AROUND_SIZE : 0;
    release_bytes((const char *)range->storage->bytes + begin, range->end - begin);
}

// Reading a small tensor can map the entire enclosing huge page; releasing any part unmaps it.
static void track_small_tensor(ResidentPages *resident_pages, const char *bytes) {
    for (int i = 0; i < MAX_SMALL_TENSORS; i++)
        if ((uintptr_t)resident_pages->small_tensors[i] / FAULT_AROUND_SIZE ==
            (uintptr_t)bytes / FAULT_AROUND_SIZE)
            return;
    const char **oldest =
        &resident_pages->small_tensors[resident_pages->small_tensor_count++ % MAX_SMALL_TENSORS];
    if (*oldest) release_bytes(*oldest, 1);
    *oldest = bytes;
}

void resident_pages_release(ResidentPages *resident_pages) {
    while (resident_pages->count) release_range(&resident_pages->ranges[--resident_pages->count]);
}

static void extend_range(struct ResidentRange *range, uint64_t begin, uint64_t end) {
    struct ResidentRange merged = {.storage = range->storage,
                                   .begin = begin < range->begin ? begin : range->begin,
                                   .end = end > range->end ? end : range->end};
    // A column-wise read spans a large range at once, and will access the same pages again.
    if (merged.end - merged.begin <= MAX_RANGE_SIZE + (end - begin)) {
        *range = merged;
    } else {
        release_range(range);
        range->begin = begin;
        range->end = end;
    }
}

void resident_pages_track(ResidentPages *resident_pages, const Storage *storage, uint64_t begin,
                          uint64_t end) {
    if (!storage->mapped || !storage->size) return;
    if (storage->size <= SMALL_TENSOR_SIZE) {
        track_small_tensor(resident_pages, storage->bytes);
        return;
    }
    uint64_t resident = 0;
    for (int i = 0; i < resident_pages->count; i++) {
        struct ResidentRange *range = &resident_pages->ranges[i];
        if (range->storage == storage) {
            extend_range(range, begin, end);
            return;
        }
        resident += range->end - range->begin;
    }
    if (resident_pages->count == MAX_RESIDENT_RANGES || resident > MAX_RESIDENT_SIZE)
        resident_pages_release(resident_pages);
    resident_pages->ranges[resident_pages->count++] =
        (struct ResidentRange){.storage = storage, .begin = begin, .end = end};
}

void tensor_release_pages(const Tensor *tensor) {
    const Storage *storage = tensor_get_storage(tensor_strip_reshape(tensor));
    if (storage && storage->mapped && storage->size) release_bytes(storage->bytes, storage->size);
}

#include "runtime/tensor/spill.h"

#include "runtime/support/temporary_file.h"
#include "runtime/tensor/kernel.h"

#include <sys/mman.h>
#include <unistd.h>

struct SpillStore {
    Context *context;
    size_t free_memory;
    int descriptor; // -1 until a tensor exceeds the budget
    off_t file_size;
};

static void close_file(void *resource) {
    const SpillStore *store = resource;
    if (store->descriptor >= 0) close(store->descriptor);
}

SpillStore *spill_store_new(Context *context, size_t memory_budget) {
    SpillStore *store = BOX(context->arena, SpillStore, .context = context,
                            .free_memory = memory_budget, .descriptor = -1);
    arena_defer(context->arena, close_file, store);
    return store;
}

static bool copy_to_memory(void *destination, size_t, uint64_t offset, const void *bytes,
                           size_t size) {
    memcpy((char *)destination + offset, bytes, size);
    return true;
}

static bool append_to_file(void *user, size_t, uint64_t offset, const void *bytes, size_t size) {
    const SpillStore *store = user;
    return !file_write_at(store->descriptor, bytes, size, store->file_size + (off_t)offset);
}

static void unmap_storage(void *resource) {
    const Storage *storage = resource;
    munmap((void *)storage->bytes, storage->size);
}

static bool write_to_file(SpillStore *store, const Tensor *tensor, Storage *storage) {
    Arena *arena = store->context->arena;
    if (store->descriptor < 0) store->descriptor = file_open_unlinked();
    if (store->descriptor < 0 ||
        !tensor_stream(store->context, nullptr, &tensor, 1, append_to_file, store))
        return false;
    storage->bytes =
        mmap(nullptr, storage->size, PROT_READ, MAP_PRIVATE, store->descriptor, store->file_size);
    if (storage->bytes == MAP_FAILED) return false;
    storage->mapped = true;
    arena_defer(arena, unmap_storage, arena_copy(arena, storage, sizeof *storage));
    int64_t page_size = sysconf(_SC_PAGESIZE);
    store->file_size += divide_round_up((int64_t)storage->size, page_size) * page_size;
    return true;
}

const Tensor *spill_tensor(SpillStore *store, const Tensor *tensor) {
    Context *context = store->context;
    int permutation[MAX_RANK];
    const Tensor *operand = tensor_match_transpose(tensor, permutation);
    if (operand) return tensor_transpose(context, spill_tensor(store, operand), permutation);
    if ((operand = tensor_match_widening(context, tensor)))
        return tensor_cast(context, spill_tensor(store, operand), tensor->type);

    Storage storage = {.size = tensor_get_byte_size(tensor)};
    if (storage.size <= store->free_memory || !write_to_file(store, tensor, &storage)) {
        void *bytes = arena_alloc(context->arena, 1, storage.size);
        tensor_stream(context, nullptr, &tensor, 1, copy_to_memory, bytes);
        storage.bytes = bytes;
        store->free_memory -= storage.size < store->free_memory ? storage.size : store->free_memory;
    }
    return tensor_new_stored(context, tensor->label, tensor->type, tensor_get_shape(tensor),
                             storage);
}

#include "runtime/execute/array_store.h"

#include "runtime/support/temporary_file.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct StoredArray {
    bool is_present;
    Array array;  // `data` is from malloc, or nullptr if the elements are in the file
    off_t offset; // in the file
    int error;    // errno of a failed write
} StoredArray;

struct ArrayStore {
    Context *context;
    StoredArray *entries; // indexed by key
    size_t key_count, memory_budget;
    pthread_mutex_t lock; // guards the fields below
    size_t memory_size;
    off_t file_size;
    int descriptor; // -1 until a tensor exceeds the budget
};

void array_store_clear(ArrayStore *store) {
    for (size_t key = 0; key < store->key_count; key++) {
        free(store->entries[key].array.data);
        store->entries[key] = (StoredArray){};
    }
    store->memory_size = 0;
    store->file_size = 0;
}

static void release_store(void *resource) {
    ArrayStore *store = resource;
    array_store_clear(store);
    if (store->descriptor >= 0) close(store->descriptor);
}

ArrayStore *array_store_new(Context *context, Arena *arena, size_t key_count,
                            size_t memory_budget) {
    ArrayStore *store =
        BOX(arena, ArrayStore, .context = context,
            .entries = NEW_ARRAY(arena, StoredArray, key_count), .key_count = key_count,
            .memory_budget = memory_budget, .lock = PTHREAD_MUTEX_INITIALIZER, .descriptor = -1);
    arena_defer(arena, release_store, store);
    return store;
}

// Reserves `size` bytes in memory if the budget allows it, and otherwise in the file.
static void reserve_space(ArrayStore *store, StoredArray *entry, size_t size) {
    pthread_mutex_lock(&store->lock);
    if (size <= store->memory_budget - store->memory_size) entry->array.data = malloc(size + 1);
    if (entry->array.data) {
        store->memory_size += size;
    } else {
        if (store->descriptor < 0) store->descriptor = file_open_unlinked();
        if (store->descriptor < 0) entry->error = errno;
        entry->offset = store->file_size;
        store->file_size += (off_t)size;
    }
    pthread_mutex_unlock(&store->lock);
}

void array_store_put(ArrayStore *store, size_t key, const Array *array) {
    StoredArray *entry = &store->entries[key];
    size_t size = array_get_byte_size(array);
    free(entry->array.data);
    *entry =
        (StoredArray){.is_present = true, .array = {.type = array->type, .shape = array->shape}};
    reserve_space(store, entry, size);
    if (!size || entry->error) return;
    if (entry->array.data)
        memcpy(entry->array.data, array->data, size);
    else
        entry->error = file_write_at(store->descriptor, array->data, size, entry->offset);
}

bool array_store_contains(const ArrayStore *store, size_t key) {
    return store->entries[key].is_present;
}

Shape array_store_get_shape(const ArrayStore *store, size_t key) {
    return store->entries[key].array.shape;
}

bool array_store_get(const ArrayStore *store, size_t key, Arena *arena, Array *array) {
    const StoredArray *entry = &store->entries[key];
    *array = entry->array;
    if (array->data) return true;
    *array = array_new(arena, nullptr, array->type, array->shape);
    int error = entry->error ? entry->error
                             : file_read_at(store->descriptor, array->data,
                                            array_get_byte_size(array), entry->offset);
    return !error || array_store_fail(store, error);
}

int array_store_read_floats(const ArrayStore *store, size_t key, size_t first, size_t count,
                            float *values) {
    const StoredArray *entry = &store->entries[key];
    if (entry->array.data) {
        array_read_floats(&entry->array, first, count, values);
        return 0;
    }
    uint64_t buffer[4096];
    size_t element_size = array_get_element_size(entry->array.type);
    int error = entry->error;
    for (size_t done = 0, length = sizeof buffer / element_size; done < count && !error;
         done += length) {
        if (length > count - done) length = count - done;
        Array block = {.type = entry->array.type,
                       .shape = {.rank = 1, .dims = {(int64_t)length}},
                       .data = buffer};
        error = file_read_at(store->descriptor, buffer, length * element_size,
                             entry->offset + (off_t)((first + done) * element_size));
        if (!error) array_read_floats(&block, 0, length, values + done);
    }
    return error;
}

bool array_store_fail(const ArrayStore *store, int error) {
    return fail(store->context,
                "cannot keep activations in a temporary file in %s (set TMPDIR): %s",
                string_escape(store->context->arena, get_temporary_directory()), strerror(error));
}

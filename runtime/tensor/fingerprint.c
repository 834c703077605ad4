#include "runtime/tensor/lazy_tensor.h"
#include "runtime/tensor/stream.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

static Fingerprint hash_bytes(const void *bytes, size_t size) {
    XXH128_hash_t value = XXH3_128bits(bytes, size);
    return (Fingerprint){.low = value.low64, .high = value.high64};
}

static void update_hash(Fingerprint *state, const void *bytes, size_t size) {
    const Fingerprint both[] = {*state, hash_bytes(bytes, size)};
    *state = hash_bytes(both, sizeof both);
}

static_assert(CHUNK_SIZE == 1 << 18, "the keys in ranges files depend on this size");

typedef struct ChunkHashes {
    Fingerprint *hashes;
    uint64_t size; // size of each chunk, in bytes
} ChunkHashes;

static bool hash_chunk(void *user, size_t, uint64_t offset, const void *bytes, size_t size) {
    const ChunkHashes *chunks = user;
    chunks->hashes[offset / chunks->size] = hash_bytes(bytes, size);
    return true;
}

// Hashes the raw data, so that the result is independent of the storage encoding.
static void update_hash_with_elements(Context *context, const Tensor *tensor, Fingerprint *state) {
    Arena *temporary = arena_new(context->arena);
    size_t count = divide_round_up(tensor->count, CHUNK_SIZE);
    ChunkHashes chunks = {.hashes = NEW_ARRAY(temporary, Fingerprint, count),
                          .size = (uint64_t)CHUNK_SIZE * dtype_get_bit_width(tensor->type) / 8};
    tensor_stream(context, nullptr, &tensor, 1, hash_chunk, &chunks);
    update_hash(state, chunks.hashes, count * sizeof *chunks.hashes);
    arena_free(temporary);
}

static void compute_node_fingerprint(Context *context, const Tensor *tensor) {
    TensorExpression *expression = tensor->expression;
    Fingerprint state = {.low = tensor->type};
    update_hash(&state, tensor->dims, tensor->rank * sizeof *tensor->dims);
    if (tensor_is_opaque(tensor)) {
        if (tensor->label) update_hash(&state, tensor->label, strlen(tensor->label));
    } else if (tensor_get_storage(tensor)) {
        update_hash_with_elements(context, tensor, &state);
    } else {
        update_hash(&state, expression->vtable->name, strlen(expression->vtable->name));
        update_hash(&state, expression->attributes, expression->attributes_size);
        for (size_t i = 0; i < expression->operand_count; i++)
            update_hash(&state, &expression->operands[i]->expression->fingerprint,
                        sizeof(Fingerprint));
    }
    expression->fingerprint = state;
}

Fingerprint tensor_compute_fingerprint(Context *context, const Tensor *tensor) {
    expression_visit_postorder(context, tensor, PASS_FINGERPRINT, compute_node_fingerprint);
    return tensor->expression->fingerprint;
}

Fingerprint tensor_hash_elements(Context *context, const Tensor *tensor) {
    if (tensor_is_opaque(tensor) || tensor_get_storage(tensor))
        return tensor_compute_fingerprint(context, tensor);
    Fingerprint state = {.low = tensor->type};
    update_hash(&state, tensor->dims, tensor->rank * sizeof *tensor->dims);
    Arena *scratch = arena_new(context->arena);
    double *values = NEW_ARRAY(scratch, double, min_int64(tensor->count, CHUNK_SIZE));
    for (int64_t first = 0; first < tensor->count; first += CHUNK_SIZE) {
        int64_t count = min_int64(tensor->count - first, CHUNK_SIZE);
        tensor_read_doubles(context, tensor, first, count, values);
        update_hash(&state, values, (size_t)count * sizeof *values);
    }
    arena_free(scratch);
    return state;
}

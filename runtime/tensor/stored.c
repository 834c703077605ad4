// Tensors without operands.
#include "runtime/tensor/copy.h"
#include "runtime/tensor/lazy_tensor.h"

enum { MAX_VARINT_SIZE = 10, VARINTS_PER_INDEX_ENTRY = 128, SCAN_SIZE = 1 << 20 };

typedef struct StoredAttributes {
    Storage storage;
    const uint64_t *varint_offsets; // byte offset of every VARINTS_PER_INDEX_ENTRY-th varint
} StoredAttributes;

// Varints ----------------------------------------------------------------------------------------

// Varints are decoded one 64-bit word at a time. Their lengths are unpredictable, so a branch per
// byte would often be mispredicted.

static constexpr uint64_t byte_low_bits = 0x0101010101010101;

// Bytes past the end of `storage` read as 0xff, which does not terminate a varint.
INLINE uint64_t load_word(const Storage *storage, uint64_t offset) {
    const uint8_t *bytes = storage->bytes;
    uint64_t word = UINT64_MAX;
    if (offset + sizeof word <= storage->size)
        memcpy(&word, bytes + offset, sizeof word);
    else
        for (uint64_t i = storage->size; i-- > offset;) word = word << 8 | bytes[i];
    return word;
}

// Returns a mask with the top bit of each byte that terminates a varint.
static uint64_t find_terminators(uint64_t word) {
    return ~word & 0x80 * byte_low_bits;
}

static uint64_t count_bytes_through_terminator(uint64_t terminators) {
    return (uint64_t)__builtin_ctzll(terminators) / 8 + 1;
}

// Concatenates the low 7 bits of each byte of `word`.
static uint64_t extract_payload(uint64_t word) {
    word = (word & 0x007f007f007f007f) | (word & 0x7f007f007f007f00) >> 1;
    word = (word & 0x00003fff00003fff) | (word & 0x3fff00003fff0000) >> 2;
    return (word & 0x000000000fffffff) | (word & 0x0fffffff00000000) >> 4;
}

// Builds the offset index. Returns nullptr unless `storage` contains exactly `count` varints.
static const uint64_t *index_varints(Context *context, const Storage *storage, uint64_t count) {
    if (count > storage->size) return nullptr;
    uint64_t *varint_offsets =
        NEW_ARRAY(context->arena, uint64_t, count / VARINTS_PER_INDEX_ENTRY + 1);
    uint64_t scanned_count = 0, begin = 0; // `begin` is the offset of the next varint
    ResidentPages resident_pages = {};
    for (uint64_t offset = 0; offset < storage->size; offset += sizeof(uint64_t)) {
        if (offset % SCAN_SIZE == 0)
            resident_pages_track(&resident_pages, storage, offset,
                                 min_int64((int64_t)offset + SCAN_SIZE, (int64_t)storage->size));
        uint64_t terminators = find_terminators(load_word(storage, offset));
        if (!terminators) continue;
        uint64_t terminator_count = (terminators >> 7) * byte_low_bits >> 56;
        if (offset + count_bytes_through_terminator(terminators) - begin > MAX_VARINT_SIZE ||
            scanned_count + terminator_count > count)
            break;
        begin = offset + sizeof terminators - (uint64_t)__builtin_clzll(terminators) / 8;

        uint64_t until_next_entry =
            VARINTS_PER_INDEX_ENTRY - scanned_count % VARINTS_PER_INDEX_ENTRY;
        scanned_count += terminator_count;
        if (terminator_count < until_next_entry) continue;
        while (--until_next_entry) terminators &= terminators - 1;
        varint_offsets[scanned_count / VARINTS_PER_INDEX_ENTRY] =
            offset + count_bytes_through_terminator(terminators);
    }
    resident_pages_release(&resident_pages);
    return scanned_count == count && begin == storage->size ? varint_offsets : nullptr;
}

INLINE uint64_t decode_next_varint(const Storage *storage, uint64_t *offset) {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 56) {
        uint64_t word = load_word(storage, *offset), terminators = find_terminators(word);
        value |= extract_payload(word & (terminators ^ (terminators - 1))) << shift;
        *offset += terminators ? count_bytes_through_terminator(terminators) : sizeof word;
        if (terminators) break;
    }
    return value;
}

// Writes the low `size` bytes of `count` varints, starting at index `first`, to `out`.
INLINE void decode_varints(const StoredAttributes *stored, int64_t first, int64_t count, int size,
                           char *out, ResidentPages *resident_pages) {
    const Storage storage = stored->storage;
    const uint8_t *bytes = storage.bytes;
    uint64_t begin = stored->varint_offsets[first / VARINTS_PER_INDEX_ENTRY], offset = begin;
    for (int64_t skipped = 0; skipped < first % VARINTS_PER_INDEX_ENTRY;)
        skipped += bytes[offset++] < 0x80;
    for (int64_t i = 0; i < count; i++) {
        uint64_t value = decode_next_varint(&storage, &offset);
        memcpy(out + i * size, &value, (size_t)size);
    }
    resident_pages_track(resident_pages, &stored->storage, begin, offset);
}

static void read_varints(const Tensor *tensor, int64_t first, int64_t count, char *out,
                         ResidentPages *resident_pages) {
    const StoredAttributes *stored = tensor->expression->attributes;
    int per_byte = 8 / dtype_get_bit_width(tensor->type);
    if (per_byte > 1) {
        char packed[TILE_SIZE / 2 + 1];
        int64_t skipped = first % per_byte;
        decode_varints(stored, first / per_byte, divide_round_up(skipped + count, per_byte), 1,
                       packed, resident_pages);
        unpack_elements(tensor->type, out, packed, skipped, count);
    } else if (get_element_size(tensor->type) == 2) {
        // Entire f16 models use this encoding. A constant size makes each store one instruction.
        decode_varints(stored, first, count, 2, out, resident_pages);
    } else {
        decode_varints(stored, first, count, get_element_size(tensor->type), out, resident_pages);
    }
}

// Stored tensors ---------------------------------------------------------------------------------

static void track_raw_window(const Storage *storage, Window window, int bits,
                             ResidentPages *resident_pages) {
    int64_t last_row = window.first + (window.rows - 1) * window.pitch;
    resident_pages_track(
        resident_pages, storage, min_int64(window.first, last_row) * bits / 8,
        divide_round_up((max_int64(window.first, last_row) + window.columns) * bits, 8));
}

static void read_stored(const Tensor *tensor, Window window, void *out, TileReader reader) {
    const Storage *storage = tensor_get_storage(tensor);
    int bits = dtype_get_bit_width(tensor->type), size = get_element_size(tensor->type);
    bool raw = storage->encoding == ENCODING_RAW;
    if (raw) track_raw_window(storage, window, bits, reader.resident_pages);
    if (raw && bits >= 8) {
        StridedMatrix in = {.start = (const char *)storage->bytes + window.first * size,
                            .row_stride = window.pitch,
                            .column_stride = 1};
        copy_rectangle(out, window.columns, in, window.rows, window.columns, size);
        return;
    }
    for (int64_t row = 0; row < window.rows; row++) {
        int64_t first = window.first + row * window.pitch;
        char *row_out = (char *)out + row * window.columns * size;
        if (raw)
            unpack_elements(tensor->type, row_out, storage->bytes, first, window.columns);
        else
            read_varints(tensor, first, window.columns, row_out, reader.resident_pages);
    }
}

static const TensorOpVTable STORED = {.is_stored = true, .name = "stored", .read = read_stored};

const Storage *tensor_get_storage(const Tensor *tensor) {
    const StoredAttributes *stored = tensor->expression->attributes;
    return tensor->expression->vtable == &STORED ? &stored->storage : nullptr;
}

const void *tensor_find_stored_window(const Tensor *tensor, Window window,
                                      ResidentPages *resident_pages) {
    const Storage *storage = tensor_get_storage(tensor);
    if (!storage || storage->encoding != ENCODING_RAW) return nullptr;
    int bits = dtype_get_bit_width(tensor->type);
    if (bits < 8 || (uintptr_t)storage->bytes % (bits / 8)) return nullptr;
    track_raw_window(storage, window, bits, resident_pages);
    return (const char *)storage->bytes + window.first * (bits / 8);
}

const Tensor *tensor_new_opaque(Context *context, const char *label, DType type, Shape shape) {
    Tensor *tensor = tensor_new(context, type, &shape);
    if (tensor) tensor->label = label;
    return tensor;
}

bool tensor_is_opaque(const Tensor *tensor) {
    return !tensor->expression->vtable;
}

const Tensor *tensor_new_stored(Context *context, const char *label, DType type, Shape shape,
                                Storage storage) {
    const Tensor *tensor = tensor_new_opaque(context, label, type, shape);
    if (!tensor || !dtype_get_bit_width(type)) return nullptr;
    StoredAttributes *stored = BOX(context->arena, StoredAttributes, .storage = storage);
    if (storage.encoding == ENCODING_VARINTS) {
        uint64_t count =
            dtype_get_bit_width(type) < 8 ? tensor_get_byte_size(tensor) : (uint64_t)tensor->count;
        stored->varint_offsets = index_varints(context, &stored->storage, count);
        if (!stored->varint_offsets) return nullptr;
    } else if (storage.size != tensor_get_byte_size(tensor)) {
        return nullptr;
    }
    *tensor->expression = (TensorExpression){
        .vtable = &STORED, .attributes = stored, .cost = 1, .label_element_count = tensor->count};
    return tensor;
}

// Tensors from values ----------------------------------------------------------------------------

static const Tensor *intern_values(Context *context, DType type, Shape shape, DType from,
                                   const void *values) {
    int64_t count = shape_count_elements(&shape);
    if (count < 0 || !dtype_get_bit_width(type)) return nullptr;

    // The key is a header, distinct from that of every expression key, followed by the raw data.
    int64_t header[3 + MAX_RANK] = {0, type, shape.rank};
    memcpy(header + 3, shape.dims, shape.rank * sizeof *shape.dims);
    size_t header_size = (3 + shape.rank) * sizeof *header;
    int64_t short_key[64];
    size_t key_capacity = header_size + count * get_element_size(type);
    Arena *temporary = key_capacity > sizeof short_key ? arena_new(context->arena) : nullptr;
    char *key = temporary ? arena_alloc(temporary, 1, key_capacity) : (char *)short_key;
    char *raw = key + header_size;
    memcpy(key, header, header_size);
    convert_elements(type, raw, from, values, count);
    pack_in_place(type, raw, count);
    uint64_t size = divide_round_up(count * dtype_get_bit_width(type), 8);

    void **slot = map_find_or_insert(context->arena, &get_tensor_store(context)->interned, key,
                                     header_size + size);
    if (!*slot) {
        Storage storage = {
            .bytes = arena_copy(context->arena, raw, size), .size = size, .encoding = ENCODING_RAW};
        *slot = (void *)tensor_new_stored(context, nullptr, type, shape, storage);
    }
    arena_free(temporary);
    return *slot;
}

const Tensor *tensor_from_doubles(Context *context, DType type, Shape shape, const double *values) {
    return intern_values(context, type, shape, DTYPE_F64, values);
}

const Tensor *tensor_from_ints(Context *context, DType type, Shape shape, const int64_t *values) {
    return intern_values(context, type, shape, DTYPE_S64, values);
}

// Serializes protobuf messages. protobuf-c packs everything except the weights, whose offsets its
// append callback records. tensor_stream then evaluates each weight directly to its destination.
#include "runtime/onnx/source.h"
#include "runtime/support/output.h"

#include <inttypes.h>

enum {
    PROTOBUF_LIMIT = INT32_MAX,
    // Smaller tensors stay in the model itself, where shape inference can read them.
    MIN_EXTERNAL_SIZE = 1024,
    // In bytes. A longer vector of integers is data, and must not fill the model's 2 GiB.
    MAX_SHAPE_OPERAND_SIZE = 64 << 20,
    // Smaller tensors are buffered in memory, to avoid one system call per tensor.
    MIN_STREAMED_SIZE = 16 * 1024,
    // External data is aligned for vector loads and, where the padding is relatively small, for
    // mmap.
    SMALL_ALIGNMENT = 64,
    PAGE_ALIGNMENT = 4096,
    LARGE_ALIGNMENT = 64 * 1024,
    MIN_PAGES_TO_ALIGN = 16,
};

// The destination of a tensor's raw data: `memory`, or a file offset if `memory` is nullptr.
typedef struct TensorDestination {
    uint8_t *memory;
    bool external;
    uint64_t offset;
} TensorDestination;

// A range of packed bytes that is contiguous in the file.
typedef struct FileSegment {
    uint64_t offset;
    size_t begin, end; // in the packer's memory
} FileSegment;

typedef struct Packer {
    ProtobufCBuffer buffer; // must be first: append_bytes casts its address to Packer
    const Model *model;
    Arena *arena;
    ExportedModel export;

    uint8_t *memory;
    size_t memory_size;
    uint64_t offset; // in the whole message
    Vec(FileSegment) segments;

    Vec(const Tensor *) tensors;
    Vec(TensorDestination) destinations; // one for each tensor
    Output *file, *data_file;            // nullptr to pack into memory only
} Packer;

static void enqueue_tensor(Packer *packer, const Tensor *tensor, TensorDestination destination) {
    PUSH(packer->arena, packer->tensors, tensor);
    PUSH(packer->arena, packer->destinations, destination);
}

// Tensor layout -----------------------------------------------------------------------------------

// Exports the model, and points the raw_data of each pending tensor at its ExportedTensor, which
// append_bytes recognizes and does not copy. Raw data from the input file is handled the same way,
// since streaming drops the pages that it has read.
static bool prepare_export(Packer *packer) {
    if (!export_model(packer->model, packer->arena, &packer->export)) return false;
    EACH_REF (payload, packer->export.payloads) {
        bool is_raw = payload->proto->has_raw_data && tensor_get_raw_bytes(payload->tensor);
        if (!payload->pending && !is_raw) continue;
        payload->proto->has_raw_data = true;
        payload->proto->raw_data = (ProtobufCBinaryData){
            .len = tensor_get_byte_size(payload->tensor), .data = (uint8_t *)payload};
    }
    return true;
}

static bool is_payload(const Packer *packer, const void *bytes) {
    uintptr_t offset = (uintptr_t)bytes - (uintptr_t)packer->export.payloads.items;
    return offset < packer->export.payloads.count * sizeof(ExportedTensor);
}

static const Tensor *create_byte_tensor(const Model *model, const void *bytes, size_t size) {
    bool mapped = model->source && files_contain_address(model->source->files, bytes);
    return tensor_new_stored(
        model->context, nullptr, DTYPE_U8, (Shape){.rank = 1, .dims = {(int64_t)size}},
        (Storage){.bytes = bytes, .size = size, .encoding = ENCODING_RAW, .mapped = mapped});
}

static Onnx__Entry *entry_new(Arena *arena, const char *key, const char *value) {
    Onnx__Entry entry = ONNX__ENTRY__INIT;
    entry.key = (char *)key;
    entry.has_value = true;
    entry.value = string_to_bytes(value);
    return COPY_MESSAGE(arena, &entry);
}

static void make_external(Arena *arena, Onnx__Tensor *proto, const char *location, uint64_t offset,
                          uint64_t size) {
    proto->has_raw_data = proto->has_float_data = proto->has_double_data = false;
    proto->has_int32_data = proto->has_int64_data = proto->has_uint64_data = false;
    Onnx__Entry *entries[] = {
        entry_new(arena, "location", location),
        entry_new(arena, "offset", format(arena, "%" PRIu64, offset)),
        entry_new(arena, "length", format(arena, "%" PRIu64, size)),
    };
    proto->external_data = arena_copy(arena, entries, sizeof entries);
    proto->n_external_data = COUNT_OF(entries);
    proto->has_data_location = true;
    proto->data_location = DATA_IS_EXTERNAL;
}

static uint64_t choose_alignment(uint64_t size) {
    if (size >= MIN_PAGES_TO_ALIGN * LARGE_ALIGNMENT) return LARGE_ALIGNMENT;
    return size >= MIN_PAGES_TO_ALIGN * PAGE_ALIGNMENT ? PAGE_ALIGNMENT : SMALL_ALIGNMENT;
}

// Shape inference reads operands of this form at any length, and cannot read external data.
static bool may_be_shape_operand(const Tensor *tensor) {
    return tensor->rank <= 1 && (tensor->type == DTYPE_S64 || tensor->type == DTYPE_S32) &&
           tensor_get_byte_size(tensor) <= MAX_SHAPE_OPERAND_SIZE;
}

// Returns the size of the data file.
static uint64_t move_to_data_file(Packer *packer, const char *location) {
    uint64_t end = 0;
    EACH (payload, packer->export.payloads) {
        const Tensor *tensor = payload.tensor;
        ProtobufCBinaryData raw = payload.proto->raw_data;
        bool opaque = tensor_is_opaque(tensor);
        uint64_t size = opaque ? raw.len : tensor_get_byte_size(tensor);
        if (size < MIN_EXTERNAL_SIZE || may_be_shape_operand(tensor)) continue;
        if (opaque) tensor = create_byte_tensor(packer->model, raw.data, raw.len);

        uint64_t alignment = choose_alignment(size);
        uint64_t offset = (end + alignment - 1) / alignment * alignment;
        make_external(packer->arena, payload.proto, location, offset, size);
        enqueue_tensor(packer, tensor, (TensorDestination){.external = true, .offset = offset});
        end = offset + size;
    }
    return end;
}

// Packing -----------------------------------------------------------------------------------------

typedef struct ByteCounter {
    ProtobufCBuffer buffer;
    size_t size;
} ByteCounter;

static void count_buffered_bytes(ProtobufCBuffer *buffer, size_t size, const uint8_t *) {
    if (size < MIN_STREAMED_SIZE) ((ByteCounter *)buffer)->size += size;
}

// The number of packed bytes that are buffered in memory when writing `proto` to a file.
static size_t compute_buffered_size(const Onnx__Model *proto) {
    ByteCounter counter = {.buffer = {.append = count_buffered_bytes}};
    onnx__model__pack_to_buffer(proto, &counter.buffer);
    return counter.size;
}

static void append_bytes(ProtobufCBuffer *buffer, size_t size, const uint8_t *bytes) {
    Packer *packer = (Packer *)buffer;
    if (size == 0) return;
    const Tensor *pending =
        is_payload(packer, bytes) ? ((const ExportedTensor *)(const void *)bytes)->tensor : nullptr;
    uint64_t offset = packer->offset;
    packer->offset += size;

    if (packer->file && size >= MIN_STREAMED_SIZE) {
        enqueue_tensor(packer, pending ? pending : create_byte_tensor(packer->model, bytes, size),
                       (TensorDestination){.offset = offset});
        PUSH(packer->arena, packer->segments,
             (FileSegment){.offset = packer->offset,
                           .begin = packer->memory_size,
                           .end = packer->memory_size});
        return;
    }
    uint8_t *target = packer->memory + packer->memory_size;
    if (pending)
        enqueue_tensor(packer, pending, (TensorDestination){.memory = target});
    else
        memcpy(target, bytes, size);
    packer->memory_size += size;
    LAST(packer->segments).end = packer->memory_size;
}

static bool write_tensor_chunk(void *user, size_t index, uint64_t offset, const void *bytes,
                               size_t size) {
    const Packer *packer = user;
    TensorDestination destination = packer->destinations.items[index];
    if (destination.memory) {
        memcpy(destination.memory + offset, bytes, size);
        return true;
    }
    return output_write(destination.external ? packer->data_file : packer->file,
                        destination.offset + offset, bytes, size);
}

// Write errors are reported later, by output_finish.
static void pack_model(Packer *packer, const char *task) {
    packer->buffer.append = append_bytes;
    PUSH(packer->arena, packer->segments, (FileSegment){});
    onnx__model__pack_to_buffer(packer->export.proto, &packer->buffer);
    bool streamed = tensor_stream(packer->model->context, task, packer->tensors.items,
                                  packer->tensors.count, write_tensor_chunk, packer);
    if (!streamed || !packer->file) return;
    EACH (segment, packer->segments)
        if (!output_write(packer->file, segment.offset, packer->memory + segment.begin,
                          segment.end - segment.begin))
            return;
}

// Saving ------------------------------------------------------------------------------------------

static void set_model_metadata(Arena *arena, Onnx__Model *proto, SaveOptions options) {
    if (options.producer) proto->producer_name = (char *)options.producer;
    if (options.version) proto->producer_version = (char *)options.version;
    if (!options.metadata.key) return;

    Vec(Onnx__Entry *) entries = {};
    Onnx__Entry *added =
        entry_new(arena, options.metadata.key, default_to_empty(options.metadata.value));
    bool replaced = false;
    for (size_t i = 0; i < proto->n_metadata_props; i++) {
        bool has_same_key =
            string_equal(default_to_empty(proto->metadata_props[i]->key), added->key);
        PUSH(arena, entries, has_same_key ? added : proto->metadata_props[i]);
        replaced |= has_same_key;
    }
    if (!replaced) PUSH(arena, entries, added);
    proto->metadata_props = entries.items;
    proto->n_metadata_props = entries.count;
}

static bool save_model(Packer *packer, const char *path, SaveOptions options, SaveResult *result) {
    Context *context = packer->model->context;
    if (!prepare_export(packer)) return false;
    Onnx__Model *proto = packer->export.proto;
    set_model_metadata(packer->arena, proto, options);

    const char *suffix = options.data_suffix ? options.data_suffix : ".data";
    uint64_t size = onnx__model__get_packed_size(proto), data_size = 0;
    if (size > (options.size_limit ? options.size_limit : PROTOBUF_LIMIT)) {
        data_size = move_to_data_file(
            packer, format(packer->arena, "%s%s", path_get_basename(path), suffix));
        size = onnx__model__get_packed_size(proto);
    }
    if (size > PROTOBUF_LIMIT)
        return fail(context, "cannot write %s: it is over 2 GiB even without its weights",
                    string_escape(packer->arena, path));
    const char *data_path = data_size ? format(context->arena, "%s%s", path, suffix) : nullptr;
    if (result)
        *result = (SaveResult){.size = size + data_size,
                               .data_path = data_path,
                               .ir_version = (int)packer->export.proto->ir_version};
    if (options.dry_run) return true;

    packer->file = output_open(context, path, size);
    if (!packer->file) return false;
    if (data_path) {
        packer->data_file = output_open_companion(packer->file, data_path, data_size);
        if (!packer->data_file) return false;
    }
    packer->memory = NEW_ARRAY(packer->arena, uint8_t, compute_buffered_size(proto));
    pack_model(packer, "writing");
    return onnx_check_unchanged(packer->model) &&
           (!data_path || output_finish(packer->data_file)) && output_finish(packer->file);
}

bool onnx_save(const Model *model, const char *path, SaveOptions options, SaveResult *result) {
    Packer packer = {.model = model, .arena = arena_new(model->context->arena)};
    bool succeeded = save_model(&packer, path, options, result);
    arena_free(packer.arena);
    return succeeded;
}

// Encoding ----------------------------------------------------------------------------------------

static bool encode_model(Packer *packer, Arena *arena, EncodedModel *encoded) {
    if (!prepare_export(packer)) return false;
    *encoded = (EncodedModel){};
    EACH (payload, packer->export.payloads) {
        if (!payload.initializer || tensor_is_opaque(payload.tensor) ||
            may_be_shape_operand(payload.tensor))
            continue;
        uint64_t size = tensor_get_byte_size(payload.tensor);
        // A runtime removes unused initializers, and would then reject their data.
        if (size < MIN_EXTERNAL_SIZE || !payload.initializer->use_count) continue;
        make_external(packer->arena, payload.proto, "detached", 0, size);
        PUSH(arena, encoded->detached, payload.initializer);
    }

    encoded->size = onnx__model__get_packed_size(packer->export.proto);
    if (encoded->size > PROTOBUF_LIMIT)
        return fail(packer->model->context,
                    "cannot run the model: its subgraphs and Constant nodes hold over 2 GiB");
    packer->memory = NEW_ARRAY(arena, uint8_t, encoded->size);
    encoded->bytes = packer->memory;
    pack_model(packer, "preparing");
    return true;
}

bool onnx_encode(const Model *model, Arena *arena, EncodedModel *encoded) {
    Packer packer = {.model = model, .arena = arena_new(arena)};
    bool succeeded = encode_model(&packer, arena, encoded);
    arena_free(packer.arena);
    return succeeded;
}

static bool compute_size(const Model *model, const char *text, bool has_external_data,
                         uint64_t *size) {
    SaveResult saved = {};
    bool succeeded = onnx_save(model, text,
                               (SaveOptions){.producer = "",
                                             .version = "",
                                             .metadata = {.key = "", .value = text},
                                             .dry_run = true,
                                             .size_limit = has_external_data ? 1 : 0},
                               &saved);
    *size = saved.size;
    return succeeded;
}

bool onnx_compute_size_percent(const Model *model, double *percent) {
    uint64_t size;
    if (!compute_size(model, "", false, &size)) return false;
    *percent = 100 * (double)size / (double)onnx_get_source_size(model);
    return true;
}

bool onnx_compute_max_size(const Model *model, bool has_external_data, uint64_t *size) {
    enum { MAX_NAME_LENGTH = 200 };
    return compute_size(model, format(model->arena, "%0*d", MAX_NAME_LENGTH, 0), has_external_data,
                        size);
}

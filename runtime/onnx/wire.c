// protobuf-c copies every field, recurses without limit and reports no cause of failure. So a first
// pass validates the file and builds a skeleton: the same message with each tensor's data replaced
// by a small reference. protobuf-c unpacks the skeleton, and the references are then resolved to
// the data.
#include "runtime/onnx/wire.h"

#include "runtime/onnx/onnx.h"

#include <limits.h>

enum {
    MAX_VARINT_BYTES = 10, // maximum length of a varint
    LENGTH_BYTES = 5, // size of a length in the skeleton, padded since it is filled in afterwards
    FIELD_NUMBER_LIMIT = 1 << 29, // exclusive upper bound of field numbers
    // Reading one byte can make this much of the file resident.
    HUGE_PAGE_SIZE = 2 << 20,
};

typedef enum WireType {
    WIRE_VARINT = 0,
    WIRE_FIXED64 = 1,
    WIRE_BYTES = 2,
    WIRE_FIXED32 = 5,
} WireType;

// The fields that hold a tensor's data, and how each appears when it is not packed.
static const struct {
    uint32_t number;
    WireType element;
    size_t offset;
} data_fields[] = {
    {4, WIRE_FIXED32, offsetof(Onnx__Tensor, float_data)},
    {5, WIRE_VARINT, offsetof(Onnx__Tensor, int32_data)},
    {7, WIRE_VARINT, offsetof(Onnx__Tensor, int64_data)},
    {9, WIRE_BYTES, offsetof(Onnx__Tensor, raw_data)},
    {10, WIRE_FIXED64, offsetof(Onnx__Tensor, double_data)},
    {11, WIRE_VARINT, offsetof(Onnx__Tensor, uint64_data)},
};

typedef struct WireField {
    uint32_t number;
    WireType type;
    const uint8_t *start; // start of the tag
    const uint8_t *value; // past the tag and any length
    const uint8_t *end;
} WireField;

typedef enum WireError {
    WIRE_OK,
    WIRE_ERROR_OVERRUN, // a field extends past the end of its enclosing message
    WIRE_ERROR_MALFORMED,
    WIRE_ERROR_NUL,
    WIRE_ERROR_NESTING,
    WIRE_ERROR_COUNT,
    WIRE_ERROR_SIZE,
} WireError;

typedef struct WireScanner {
    Context *context;
    Arena *scratch;
    const MappedFile *file;
    uint8_t *skeleton;
    size_t size, capacity, message_count;
    const uint8_t *last_drop_position; // the read position at the last file_drop_pages call

    WireError error;
    const uint8_t *error_position;
    int error_depth;
} WireScanner;

// Fields ------------------------------------------------------------------------------------------

static WireError read_varint(const uint8_t **cursor, const uint8_t *end, uint64_t *number) {
    *number = 0;
    for (int i = 0; i < MAX_VARINT_BYTES; i++) {
        if (*cursor == end) return WIRE_ERROR_OVERRUN;
        uint8_t byte = *(*cursor)++;
        *number |= (uint64_t)(byte & 0x7f) << (7 * i);
        if (byte < 0x80) return WIRE_OK;
    }
    return WIRE_ERROR_MALFORMED;
}

static WireError read_field(const uint8_t *cursor, const uint8_t *end, WireField *field) {
    field->start = cursor;
    uint64_t tag, size = 0, ignored;
    WireError error = read_varint(&cursor, end, &tag);
    if (error) return error;
    if (tag >> 3 == 0 || tag >> 3 >= FIELD_NUMBER_LIMIT) return WIRE_ERROR_MALFORMED;
    field->number = (uint32_t)(tag >> 3);
    field->type = (WireType)(tag & 7);
    field->value = cursor;
    switch (field->type) {
    case WIRE_VARINT: error = read_varint(&cursor, end, &ignored); break;
    case WIRE_FIXED64: size = sizeof(uint64_t); break;
    case WIRE_FIXED32: size = sizeof(uint32_t); break;
    case WIRE_BYTES:
        error = read_varint(&cursor, end, &size);
        field->value = cursor;
        break;
    default: return WIRE_ERROR_MALFORMED;
    }
    if (error) return error;
    if (size > (uint64_t)(end - cursor)) return WIRE_ERROR_OVERRUN;
    field->end = cursor + size;
    return WIRE_OK;
}

static size_t get_value_size(const WireField *field) {
    return (size_t)(field->end - field->value);
}

static WireError check_field(const WireField *field, const ProtobufCFieldDescriptor *descriptor) {
    WireType expected = WIRE_BYTES;
    if (descriptor->type == PROTOBUF_C_TYPE_FLOAT) expected = WIRE_FIXED32;
    if (descriptor->type == PROTOBUF_C_TYPE_INT32 || descriptor->type == PROTOBUF_C_TYPE_INT64)
        expected = WIRE_VARINT;
    bool packed = descriptor->label == PROTOBUF_C_LABEL_REPEATED && field->type == WIRE_BYTES;
    if (field->type != expected && !packed) return WIRE_ERROR_MALFORMED;
    if (descriptor->type == PROTOBUF_C_TYPE_STRING &&
        memchr(field->value, 0, get_value_size(field)))
        return WIRE_ERROR_NUL;
    return WIRE_OK;
}

// The skeleton ------------------------------------------------------------------------------------

static void add_bytes(WireScanner *scanner, const void *bytes, size_t size) {
    if (!scanner->skeleton || size > scanner->capacity - scanner->size) {
        scanner->capacity = 4 * (scanner->size + size); // unused capacity is never accessed
        uint8_t *larger = NEW_ARRAY(scanner->scratch, uint8_t, scanner->capacity);
        if (scanner->skeleton) memcpy(larger, scanner->skeleton, scanner->size);
        scanner->skeleton = larger;
    }
    memcpy(scanner->skeleton + scanner->size, bytes, size);
    scanner->size += size;
}

// Starts a field whose length close_field fills in, and returns where its value begins.
static size_t open_field(WireScanner *scanner, uint32_t number) {
    uint8_t header[MAX_VARINT_BYTES + LENGTH_BYTES] = {};
    size_t size = 0;
    uint32_t tag = number << 3 | WIRE_BYTES;
    for (; tag >= 0x80; tag >>= 7) header[size++] = (uint8_t)(tag | 0x80);
    header[size++] = (uint8_t)tag;
    add_bytes(scanner, header, size + LENGTH_BYTES);
    return scanner->size;
}

static void close_field(WireScanner *scanner, size_t begin) {
    uint8_t *header = scanner->skeleton + begin - LENGTH_BYTES;
    size_t length = scanner->size - begin;
    for (int i = 0; i < LENGTH_BYTES; i++, length >>= 7)
        header[i] = (uint8_t)((length & 0x7f) | (i + 1 < LENGTH_BYTES ? 0x80 : 0));
}

// Tensor data -------------------------------------------------------------------------------------

// The data fields of one tensor that have been scanned so far.
typedef struct TensorDataFields {
    ProtobufCBinaryData data[COUNT_OF(data_fields)];
    bool is_fragmented[COUNT_OF(data_fields)];
} TensorDataFields;

static int find_data_field(uint32_t number) {
    for (int i = 0; i < (int)COUNT_OF(data_fields); i++)
        if (data_fields[i].number == number) return i;
    return -1;
}

static WireError record_data_field(TensorDataFields *tensor_data, int index,
                                   const WireField *field) {
    WireType element = data_fields[index].element;
    if (field->type != WIRE_BYTES && field->type != element) return WIRE_ERROR_MALFORMED;
    ProtobufCBinaryData *data = &tensor_data->data[index];
    if (data->data && element != WIRE_BYTES) {
        data->len += get_value_size(field);
        tensor_data->is_fragmented[index] = true;
    } else {
        *data =
            (ProtobufCBinaryData){.len = get_value_size(field), .data = (uint8_t *)field->value};
    }
    return WIRE_OK;
}

// Concatenates the fragments of field `number`, single elements or packed runs, into one packed
// array of `size` bytes.
static uint8_t *concatenate_fragments(Arena *arena, const uint8_t *cursor, const uint8_t *end,
                                      uint32_t number, size_t size) {
    uint8_t *joined = NEW_ARRAY(arena, uint8_t, size), *next = joined;
    for (WireField field; cursor < end && !read_field(cursor, end, &field); cursor = field.end)
        if (field.number == number) next = mempcpy(next, field.value, get_value_size(&field));
    return joined;
}

static void add_references(WireScanner *scanner, TensorDataFields *tensor_data,
                           const uint8_t *begin, const uint8_t *end) {
    for (size_t i = 0; i < COUNT_OF(data_fields); i++) {
        ProtobufCBinaryData *data = &tensor_data->data[i];
        uint32_t number = data_fields[i].number;
        if (!data->data) continue;
        if (tensor_data->is_fragmented[i])
            data->data =
                concatenate_fragments(scanner->context->arena, begin, end, number, data->len);
        size_t reference = open_field(scanner, number);
        add_bytes(scanner, data, sizeof *data);
        close_field(scanner, reference);
    }
    if (end - scanner->last_drop_position > HUGE_PAGE_SIZE) {
        file_drop_pages(scanner->file);
        scanner->last_drop_position = end;
    }
}

static bool resolve_references(void *, Onnx__Tensor *tensor) {
    for (size_t i = 0; i < COUNT_OF(data_fields); i++) {
        ProtobufCBinaryData *data = (void *)((char *)tensor + data_fields[i].offset);
        if (data->len) memcpy(data, data->data, sizeof *data);
    }
    return true;
}

// Messages ----------------------------------------------------------------------------------------

static bool record_error(WireScanner *scanner, WireError error, const uint8_t *cursor, int depth) {
    scanner->error = error;
    scanner->error_position = cursor;
    scanner->error_depth = depth;
    return false;
}

static bool scan_message(WireScanner *scanner, const ProtobufCMessageDescriptor *type,
                         const uint8_t *begin, const uint8_t *end, int depth) {
    if (depth > ONNX_MAX_NESTING) return record_error(scanner, WIRE_ERROR_NESTING, begin, depth);
    if (++scanner->message_count > ONNX_MAX_MESSAGES)
        return record_error(scanner, WIRE_ERROR_COUNT, begin, depth);
    bool is_tensor = type == &onnx__tensor__descriptor;
    TensorDataFields tensor_data = {};
    WireField field;
    for (const uint8_t *cursor = begin; cursor < end; cursor = field.end) {
        WireError error = read_field(cursor, end, &field);
        if (error) return record_error(scanner, error, cursor, depth);

        int data_index = is_tensor ? find_data_field(field.number) : -1;
        if (data_index >= 0) {
            error = record_data_field(&tensor_data, data_index, &field);
            if (error) return record_error(scanner, error, cursor, depth);
            continue;
        }

        const ProtobufCFieldDescriptor *descriptor =
            protobuf_c_message_descriptor_get_field(type, field.number);
        error = descriptor ? check_field(&field, descriptor) : WIRE_OK;
        if (error) return record_error(scanner, error, cursor, depth);
        if (descriptor && descriptor->type == PROTOBUF_C_TYPE_MESSAGE) {
            size_t message = open_field(scanner, field.number);
            if (!scan_message(scanner, descriptor->descriptor, field.value, field.end, depth + 1))
                return false;
            close_field(scanner, message);
        } else {
            size_t size = (size_t)(field.end - cursor);
            if (scanner->size + size > INT_MAX)
                return record_error(scanner, WIRE_ERROR_SIZE, cursor, depth);
            add_bytes(scanner, cursor, size);
        }
    }
    if (is_tensor) add_references(scanner, &tensor_data, begin, end);
    return true;
}

static bool starts_with(const MappedFile *file, const char *prefix) {
    return file->size >= strlen(prefix) && memcmp(file->bytes, prefix, strlen(prefix)) == 0;
}

static void report_scan_error(const WireScanner *scanner, const char *path, const char *type_name) {
    Context *context = scanner->context;
    size_t offset = (size_t)(scanner->error_position - scanner->file->bytes);
    // Writers emit fields in numeric order. These tags are a model's ir_version, and a tensor's
    // dims or data_type.
    bool has_valid_first_tag =
        starts_with(scanner->file, "\x08") || starts_with(scanner->file, "\x10");
    if (scanner->error == WIRE_ERROR_NESTING)
        fail(context, "%s nests messages more than %d deep", path, ONNX_MAX_NESTING);
    else if (scanner->error == WIRE_ERROR_COUNT)
        fail(context, "%s holds more than the limit of %d nodes, attributes and other messages",
             path, ONNX_MAX_MESSAGES);
    else if (scanner->error == WIRE_ERROR_SIZE)
        fail(context, "%s holds more than 2 GiB besides its tensors", path);
    else if (!has_valid_first_tag)
        fail(context, "%s is not an ONNX %s", path, type_name);
    else if (scanner->error == WIRE_ERROR_NUL)
        fail(context, "%s has a NUL character in the name at byte %zu", path, offset);
    else if (scanner->error == WIRE_ERROR_OVERRUN && scanner->error_depth == 0)
        fail(context, "%s is truncated: it ends after %zu byte%s, in the middle of a field", path,
             scanner->file->size, get_plural_suffix(scanner->file->size));
    else
        fail(context, "%s is corrupt at byte %zu, or is not an ONNX %s", path, offset, type_name);
}

static void *allocate_in_arena(void *arena, size_t size) {
    return arena_alloc(arena, 1, size);
}

static void skip_free(void *, void *) {
}

void *wire_unpack(Context *context, const MappedFile *file, const ProtobufCMessageDescriptor *type,
                  const char *type_name) {
    const char *path = string_escape(context->arena, file->path);
    if (file->size == 0) {
        fail(context, "%s is empty", path);
        return nullptr;
    }

    WireScanner scanner = {.context = context,
                           .scratch = arena_new(context->arena),
                           .file = file,
                           .last_drop_position = file->bytes};
    ProtobufCMessage *message = nullptr;
    if (scan_message(&scanner, type, file->bytes, file->bytes + file->size, 0)) {
        ProtobufCAllocator allocator = {
            .alloc = allocate_in_arena, .free = skip_free, .allocator_data = context->arena};
        message = protobuf_c_message_unpack(type, &allocator, scanner.size, scanner.skeleton);
        if (!message) fail(context, "%s is corrupt, or is not an ONNX %s", path, type_name);
    } else {
        report_scan_error(&scanner, path, type_name);
    }
    arena_free(scanner.scratch);
    if (message) wire_visit_tensors(message, resolve_references, nullptr);
    return message;
}

bool wire_visit_tensors(ProtobufCMessage *message, TensorVisitor *visit, void *user) {
    const ProtobufCMessageDescriptor *type = message->descriptor;
    if (type == &onnx__tensor__descriptor) return visit(user, (Onnx__Tensor *)message);
    for (unsigned i = 0; i < type->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &type->fields[i];
        if (field->type != PROTOBUF_C_TYPE_MESSAGE) continue;
        void *member = (char *)message + field->offset;
        ProtobufCMessage **children = member;
        size_t count = 1;
        if (field->label == PROTOBUF_C_LABEL_REPEATED) {
            children = *(ProtobufCMessage ***)member;
            count = *(size_t *)(void *)((char *)message + field->quantifier_offset);
        }
        for (size_t k = 0; k < count; k++)
            if (children[k] && !wire_visit_tensors(children[k], visit, user)) return false;
    }
    return true;
}

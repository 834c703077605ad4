// Writes ONNX files for tests straight in the wire format, without qcc's schema or writer.
#pragma once

#include "runtime/onnx/onnx.h"
#include "runtime/support/file.h"
#include "runtime/support/output.h"
#include "tests/unit/tap.h"

#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static Context *test_context;

typedef struct WireBytes {
    const void *data;
    size_t size;
} WireBytes;

static inline WireBytes join_bytes(const WireBytes *parts, size_t count) {
    size_t size = 0;
    for (size_t i = 0; i < count; i++) size += parts[i].size;
    char *data = NEW_ARRAY(test_context->arena, char, size), *next = data;
    for (size_t i = 0; i < count; i++)
        if (parts[i].size) next = mempcpy(next, parts[i].data, parts[i].size);
    return (WireBytes){data, size};
}

// The parts end at one whose size is SIZE_MAX.
static inline WireBytes join_terminated(const WireBytes *parts) {
    size_t count = 0;
    while (parts[count].size != SIZE_MAX) count++;
    return join_bytes(parts, count);
}
#define JOIN(...) join_terminated((WireBytes[]){__VA_ARGS__, {nullptr, SIZE_MAX}})
#define NO_BYTES ((WireBytes){})

static inline WireBytes encode_varint(uint64_t number) {
    uint8_t *data = NEW_ARRAY(test_context->arena, uint8_t, 10);
    size_t size = 0;
    for (; number >= 0x80; number >>= 7) data[size++] = (uint8_t)(number | 0x80);
    data[size++] = (uint8_t)number;
    return (WireBytes){data, size};
}

static inline WireBytes encode_int(unsigned field, int64_t value) {
    return JOIN(encode_varint(field << 3), encode_varint((uint64_t)value));
}

static inline WireBytes encode_float(unsigned field, float value) {
    return JOIN(encode_varint(field << 3 | 5), {&value, sizeof value});
}

static inline WireBytes encode_bytes(unsigned field, WireBytes value) {
    return JOIN(encode_varint(field << 3 | 2), encode_varint(value.size), value);
}
#define MESSAGE(field, ...) encode_bytes((field), JOIN(__VA_ARGS__))

static inline WireBytes encode_string(unsigned field, const char *value) {
    return encode_bytes(field, (WireBytes){value, strlen(value)});
}

// One field for each word.
static inline WireBytes encode_words(unsigned field, const char *list) {
    WireBytes fields = NO_BYTES;
    while (*list) {
        const char *end = strchrnul(list, ' ');
        fields = JOIN(fields, encode_bytes(field, (WireBytes){list, (size_t)(end - list)}));
        list = *end ? end + 1 : end;
    }
    return fields;
}

// Parts of a model --------------------------------------------------------------------------------

static inline WireBytes encode_node_fields(const char *outputs, const char *op,
                                           const char *inputs) {
    return JOIN(encode_words(1, inputs), encode_words(2, outputs), encode_string(4, op));
}
#define NODE(outputs, op, inputs, ...)                                                             \
    MESSAGE(1, encode_node_fields(outputs, op, inputs), __VA_ARGS__)
#define ATTRIBUTE(name, kind, ...)                                                                 \
    MESSAGE(5, encode_string(1, name), __VA_ARGS__, encode_int(20, kind))
#define SUBGRAPH(name, ...) ATTRIBUTE(name, ATTRIBUTE_GRAPH, MESSAGE(6, __VA_ARGS__))
#define INITIALIZER(name, type, length, ...)                                                       \
    MESSAGE(5, encode_int(1, length), encode_int(2, type), encode_string(8, name), __VA_ARGS__)

static inline WireBytes encode_node(const char *outputs, const char *op, const char *inputs) {
    return NODE(outputs, op, inputs, NO_BYTES);
}

// Declares the type f32[n].
static inline WireBytes encode_value_info(unsigned field, const char *name) {
    WireBytes shape = MESSAGE(2, MESSAGE(1, encode_string(2, "n")));
    return MESSAGE(field, encode_string(1, name),
                   MESSAGE(2, MESSAGE(1, encode_int(1, DTYPE_F32), shape)));
}
#define INPUT(name) encode_value_info(11, name)
#define OUTPUT(name) encode_value_info(12, name)
#define VALUE_INFO(name) encode_value_info(13, name)

// The raw data 0, 1, 2...
static inline WireBytes make_float_sequence(size_t count) {
    float *values = NEW_ARRAY(test_context->arena, float, count);
    for (size_t i = 0; i < count; i++) values[i] = (float)i;
    return (WireBytes){values, count * sizeof *values};
}

static inline WireBytes encode_external_data(const char *location, const char *offset) {
    return JOIN(MESSAGE(13, encode_string(1, "location"), encode_string(2, location)),
                MESSAGE(13, encode_string(1, "offset"), encode_string(2, offset)),
                encode_int(14, 1));
}

static inline WireBytes encode_model(int ir_version, int opset, WireBytes graph) {
    return JOIN(encode_int(1, ir_version), encode_bytes(7, graph),
                MESSAGE(8, encode_string(1, ""), encode_int(2, opset)));
}
#define MODEL(...) encode_model(8, 17, JOIN(__VA_ARGS__))

// Files -------------------------------------------------------------------------------------------

static inline int remove_entry(const char *path, const struct stat *, int, struct FTW *) {
    return remove(path);
}

static inline void remove_directory(void *path) {
    nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

// Changes to a new temporary directory, which is removed when `context` is freed.
static inline void begin_tests(Context *context) {
    test_context = context;
    char *directory = (char *)format(test_context->arena, "%s/qcc-test-XXXXXX", P_tmpdir);
    if (!mkdtemp(directory) || chdir(directory) != 0) abort();
    arena_defer(test_context->arena, remove_directory, directory);
}

static inline const char *write_file(const char *path, WireBytes bytes) {
    if (!output_write_file(test_context, path, bytes.data, bytes.size) ||
        !outputs_commit(test_context))
        abort();
    return path;
}

static inline bool save_model(const Model *model, const char *path, SaveOptions options,
                              SaveResult *saved) {
    bool done = onnx_save(model, path, options, saved) && outputs_commit(test_context);
    outputs_discard(test_context);
    return done;
}

static inline WireBytes read_file(const char *path) {
    MappedFile file;
    Context reader = {test_context->arena}; // so that it does not become an input
    if (!file_map(&reader, reader.arena, path, &file)) abort();
    return (WireBytes){file.bytes, file.size};
}

static inline bool has_same_bytes(WireBytes a, WireBytes b) {
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

static inline bool file_contains(const char *path, WireBytes part) {
    WireBytes whole = read_file(path);
    return memmem(whole.data, whole.size, part.data, part.size) != nullptr;
}

static inline Model *load_or_exit(const char *path) {
    Model *model = onnx_load(test_context, path);
    if (model) return model;
    printf("Bail out! %s\n", test_context->error);
    exit(1);
}

static inline Model *load_model(WireBytes model) {
    return load_or_exit(write_file("model.onnx", model));
}

// Finishes the model, saves it as saved.onnx and loads that.
static inline Model *reload_model(Model *model) {
    model_finalize(model);
    if (!save_model(model, "saved.onnx", (SaveOptions){}, nullptr)) abort();
    return load_or_exit("saved.onnx");
}

// Whether the last call failed with a message that contains `expected`. Clears the error.
static inline bool consume_error(const char *expected) {
    bool found = test_context->status == STATUS_BAD_INPUT && strstr(test_context->error, expected);
    if (!found) printf("# the error was: %s\n", test_context->error ? test_context->error : "none");
    test_context->status = STATUS_OK;
    test_context->error = nullptr;
    return found;
}

// The operators in order, those of subgraphs too.
static inline const char *format_operators(const Model *model) {
    Text text = {test_context->arena};
    Nodes nodes = model_collect_nodes(model, test_context->arena);
    EACH (node, nodes) text_add(&text, "%s%s", text.length ? " " : "", node->op);
    return text_get_string(&text);
}

#include "runtime/onnx/values.h"
#include "tests/unit/onnx_wire.h"

static void assert_file_rejected(const char *path, const char *expected) {
    OK(!onnx_load(test_context, path) && consume_error(expected), "rejected: %s", expected);
}

static void assert_rejected(WireBytes model, const char *expected) {
    assert_file_rejected(write_file("bad.onnx", model), expected);
}

static WireBytes make_bytes(const char *chars) {
    return (WireBytes){chars, strlen(chars)};
}

static double read_element(const Value *value, int64_t index) {
    double read;
    tensor_read_doubles(test_context, value->constant, index, 1, &read);
    return read;
}

static void test_invalid_files() {
    assert_file_rejected("missing.onnx", "cannot read missing.onnx: No such file");
    assert_file_rejected(".", "it is a directory");
    OK(mkfifo("pipe", 0600) == 0, "made a pipe");
    assert_file_rejected("pipe", "not a regular file");
    assert_rejected(NO_BYTES, "bad.onnx is empty");
    assert_rejected(make_bytes("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer");
    assert_rejected(make_bytes("<!DOCTYPE html><html></html>"), "is not an ONNX model");
    assert_rejected(make_bytes("PK\3\4archive"), "is not an ONNX model");
    assert_rejected(JOIN(encode_int(1, 8), encode_int(7, 1)), "corrupt at byte 2");
    assert_rejected(MODEL(MESSAGE(1, encode_bytes(2, (WireBytes){"a\0b", 3}))), "NUL character");

    WireBytes nested = NO_BYTES;
    for (int level = 0; level < ONNX_MAX_NESTING; level++)
        nested = NODE("y", "If", "", SUBGRAPH("then_branch", nested));
    assert_rejected(MODEL(nested), "more than 200 deep");
}

static WireBytes make_sample_model() {
    return MODEL(NODE("y", "If", "x",
                      SUBGRAPH("then_branch", encode_node("t", "Add", "x w"), OUTPUT("t")),
                      ATTRIBUTE("ints", ATTRIBUTE_INTS, encode_int(8, 3), encode_int(8, -1))),
                 INITIALIZER("w", DTYPE_F32, 4, encode_bytes(9, make_float_sequence(4))),
                 INITIALIZER("i", DTYPE_S64, 2, encode_int(7, 5), encode_int(7, 300)), INPUT("x"),
                 OUTPUT("y"), VALUE_INFO("w"));
}

static void test_corruption() {
    WireBytes model = make_sample_model();
    if (model.size == 0) abort();
    size_t named = 0;
    for (size_t size = 1; size < model.size; size++)
        named += !onnx_load(test_context, write_file("cut.onnx", (WireBytes){model.data, size})) &&
                 consume_error("truncated");
    OK(named == model.size - 1, "a file truncated at any byte is reported as truncated");

    size_t handled = 0, mutation_count = 2000;
    unsigned seed = 1;
    for (size_t mutation = 0; mutation < mutation_count; mutation++) {
        uint8_t *bytes = arena_copy(test_context->arena, model.data, model.size);
        for (size_t i = 0; i <= mutation % 3; i++)
            bytes[(size_t)rand_r(&seed) % model.size] = (uint8_t)rand_r(&seed);
        Model *loaded =
            onnx_load(test_context, write_file("fuzz.onnx", (WireBytes){bytes, model.size}));
        handled += loaded ? onnx_encode(loaded, loaded->arena, &(EncodedModel){})
                          : consume_error("fuzz.onnx");
    }
    OK(handled == mutation_count,
       "a file with random bytes changed either loads or is reported as invalid");
}

static void test_invalid_graphs() {
    assert_rejected(MODEL(encode_node("a", "Neg", "b"), encode_node("b", "Neg", "a")),
                    "part of a cycle");
    assert_rejected(MODEL(NODE("a", "If", "", SUBGRAPH("body", encode_node("t", "Neg", "a")))),
                    "tensor 'a' of node 'a' is part of a cycle");
    assert_rejected(MODEL(INPUT("x"), encode_node("x", "Neg", "")), "'x' is defined twice");
    WireBytes weight = INITIALIZER("w", DTYPE_F32, 1, encode_bytes(9, make_float_sequence(1)));
    assert_rejected(MODEL(weight, weight), "'w' is defined twice");
    assert_rejected(MODEL(encode_node("y", "Neg", "\033[2J")), "[2J', which is undefined");
    OK(!onnx_load(test_context, "bad.onnx") && !strchr(test_context->error, '\033') &&
           consume_error("reads"),
       "control characters do not reach the message");
    assert_rejected(MODEL(OUTPUT("y")), "the graph output 'y' is undefined");

    assert_rejected(MODEL(INITIALIZER("w", DTYPE_F32, 5, encode_bytes(9, make_float_sequence(4)))),
                    "'w' requires 5 f32");
    assert_rejected(MODEL(INITIALIZER("w", DTYPE_S64, 2, encode_int(7, 1))), "'w' requires 2 s64");
    assert_rejected(MODEL(INITIALIZER("w", DTYPE_F32, -1, NO_BYTES)), "negative dimension");
    assert_rejected(MODEL(INITIALIZER("w", DTYPE_F32, 1LL << 32, encode_int(1, 1LL << 32))),
                    "overflow");
    WireBytes ones = NO_BYTES;
    for (int axis = 0; axis < MAX_RANK; axis++) ones = JOIN(ones, encode_int(1, 1));
    assert_rejected(MODEL(INITIALIZER("w", DTYPE_F32, 1, ones)), "exceeds the limit of 16");
}

static void test_graphs() {
    Model *model = load_model(
        MODEL(encode_node("a", "A", "x"),
              NODE("y", "If", "a", SUBGRAPH("body", encode_node("t", "T", "c"), OUTPUT("t"))),
              encode_node("d", "D", "x"), NODE("c", "C", "b", encode_string(7, "ai.onnx")),
              NODE("b", "B", "x", encode_string(3, "named"), encode_string(7, "custom")),
              INPUT("x"), OUTPUT("y")));
    OK(string_equal(format_operators(model), "A custom.B C If T D"),
       "topological sorting moves a node only as far as its consumers require");
    Node *first = model->graph->first;
    OK(string_equal(first->origins.items[0]->name, "a") &&
           string_equal(first->next->origins.items[0]->name, "named"),
       "an origin has the node's name, or its output's");
    const Value *x = model->graph->inputs.items[0];
    OK(x->type.element == DTYPE_F32 && x->type.rank == 1 && x->dims[0] == -1 && x->use_count == 3,
       "an input has its type and its uses");
    OK(first->outputs[0]->type.rank == UNKNOWN_RANK, "an undeclared value has no type");

    model = load_model(
        MODEL(NODE("y", "Loop", "x", SUBGRAPH("body", INPUT("x"), OUTPUT("x"))), INPUT("x")));
    OK(model->graph->inputs.items[0]->use_count == 1, "a subgraph's name shadows an outer one");

    enum { LENGTH = 50000 };
    WireBytes *chain = NEW_ARRAY(test_context->arena, WireBytes, LENGTH);
    for (int i = 0; i < LENGTH; i++)
        chain[i] = encode_node(format(test_context->arena, "v%d", i), "Neg",
                               format(test_context->arena, "v%d", i + 1));
    model = load_model(MODEL(join_bytes(chain, LENGTH), INPUT("v50000")));
    OK(string_equal(model->graph->last->outputs[0]->name, "v0"), "a long reversed chain is sorted");
}

static void test_constants() {
    Model *model = load_model(
        MODEL(INITIALIZER("raw", DTYPE_F32, 3, encode_bytes(9, make_float_sequence(3))),
              INITIALIZER("packed", DTYPE_F32, 3, encode_bytes(4, make_float_sequence(3))),
              INITIALIZER("pieces", DTYPE_F32, 3, encode_bytes(4, make_float_sequence(2)),
                          encode_float(4, 2)),
              INITIALIZER("varints", DTYPE_S8, 3,
                          MESSAGE(5, encode_varint(0), encode_varint(-1ULL), encode_varint(2))),
              INITIALIZER("unpacked", DTYPE_S64, 3, encode_int(7, 0), encode_int(7, 300),
                          encode_int(7, 2)),
              INPUT("raw")));
    EACH (value, model->graph->initializers)
        OK(read_element(value, 0) == 0 && read_element(value, 2) == 2, "reads %s data",
           value->name);
    OK(model->graph->inputs.items[0] == model->graph->initializers.items[0],
       "an initializer that is also an input is one constant");

    WireBytes tensor =
        JOIN(encode_int(1, 3), encode_int(2, DTYPE_F32), encode_bytes(9, make_float_sequence(3)));
    model = load_model(MODEL(
        NODE("a", "Constant", "", ATTRIBUTE("value", ATTRIBUTE_TENSOR, encode_bytes(5, tensor))),
        NODE("b", "Constant", "", ATTRIBUTE("value_float", ATTRIBUTE_FLOAT, encode_float(2, 2))),
        NODE("c", "Constant", "",
             ATTRIBUTE("value_floats", ATTRIBUTE_FLOATS, encode_bytes(7, make_float_sequence(3)))),
        NODE("d", "Constant", "", ATTRIBUTE("value_int", ATTRIBUTE_INT, encode_int(3, 2))),
        NODE("e", "Constant", "", ATTRIBUTE("value_ints", ATTRIBUTE_INTS, encode_int(8, 2)))));
    EACH_NODE (node, model->graph) {
        const char *name = node->attributes.items[0].name;
        const Value *value = node->outputs[0];
        bool scalar = string_equal(name, "value_float") || string_equal(name, "value_int");
        OK(value->constant && read_element(value, value->constant->count - 1) == 2 &&
               value->type.rank == !scalar &&
               value->type.element == (strstr(name, "int") ? DTYPE_S64 : DTYPE_F32),
           "a Constant node's %s is its output's constant", name);
    }

    OnnxValue lone;
    OK(onnx_load_value(test_context, write_file("t.pb", JOIN(tensor, encode_string(8, "x"))),
                       CONTAINER_NONE, false, &lone) &&
           lone.tensor->count == 3 && string_equal(lone.name, "x"),
       "reads a file of one tensor");
}

static WireBytes make_external_data_model(const char *location, const char *offset) {
    return MODEL(INITIALIZER("w", DTYPE_F32, 4, encode_external_data(location, offset)));
}

static void test_external_data() {
    OK(!mkdir("m", 0700) && !mkdir("m/sub", 0700) && !mkdir("blobs", 0700),
       "created the directories");
    write_file("m/sub/a..b", make_float_sequence(6));
    write_file("m/second", make_float_sequence(4));
    WireBytes two = MODEL(INITIALIZER("a", DTYPE_F32, 4, encode_external_data("sub/a..b", "8")),
                          INITIALIZER("b", DTYPE_F32, 4, encode_external_data("./second", "0")),
                          INITIALIZER("c", DTYPE_F32, 4, encode_external_data("second", "0")));
    Model *model = load_or_exit(write_file("m/two.onnx", two));
    OK(read_element(model->graph->initializers.items[0], 3) == 5 &&
           read_element(model->graph->initializers.items[1], 3) == 3,
       "reads data from several files");
    OK(onnx_get_source_size(model) == two.size + 10 * sizeof(float), "counts each file once");
    OK(file_is_input(test_context, "m/sub/../second") && !file_is_input(test_context, "m/sub"),
       "identifies its files under any path");
    OK(string_equal(onnx_get_directory(model), "m"),
       "onnx_get_directory returns the model's directory");

    write_file("blobs/1", make_external_data_model("weights", "0"));
    write_file("blobs/2", make_float_sequence(4));
    OK(!symlink("../blobs/1", "m/linked.onnx") && !symlink("../blobs/2", "m/weights") &&
           onnx_load(test_context, "m/linked.onnx"),
       "follows links laid out as in the Hugging Face cache");

    assert_file_rejected(write_file("m/bad.onnx", make_external_data_model("weights", "0")),
                         "a file outside the model's");
    assert_file_rejected(write_file("m/bad.onnx", make_external_data_model("../blobs/2", "0")),
                         "without `..`");
    assert_rejected(
        make_external_data_model(
            format(test_context->arena, "%s/m/second", getcwd((char[4096]){}, 4096)), "0"),
        "must be a relative path");
    assert_rejected(make_external_data_model("gone", "0"), "'gone' of tensor 'w' cannot be read");
    assert_rejected(make_external_data_model("m/second", "4"), "is too short");
    assert_rejected(make_external_data_model("m/second", "99999999999999999999999"),
                    "is too short");
    assert_rejected(make_external_data_model("m/second", "-4"), "as the offset");
    assert_rejected(make_external_data_model("", "0"), "has no location");
    write_file("pointer", make_bytes("version https://git-lfs.github.com/spec/v1\n"));
    assert_rejected(make_external_data_model("pointer", "0"), "Git LFS pointer");
}

void run_tests(Context *context) {
    begin_tests(context);
    test_invalid_files();
    test_corruption();
    test_invalid_graphs();
    test_graphs();
    test_constants();
    test_external_data();
}

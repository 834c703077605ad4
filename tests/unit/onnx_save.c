#include "tests/unit/onnx_wire.h"

#include <dirent.h>
#include <glob.h>

enum { LARGE = 100000 }; // elements: enough to be streamed

static WireBytes make_model_with_weights() {
    return MODEL(encode_node("t", "Add", "x w"), encode_node("y", "Mul", "t small"),
                 INITIALIZER("w", DTYPE_F32, LARGE, encode_bytes(9, make_float_sequence(LARGE))),
                 INITIALIZER("small", DTYPE_F32, 1, encode_bytes(9, make_float_sequence(1))),
                 INPUT("x"), OUTPUT("y"), VALUE_INFO("t"));
}

static int count_files() {
    DIR *directory = opendir(".");
    int count = 0;
    while (directory && readdir(directory)) count++;
    if (directory) closedir(directory);
    return count;
}

// Every field is in the order in which it is written: known ones by number, then the others.
static void test_round_trip_is_lossless() {
    WireBytes unknown = JOIN(encode_int(900, 7), encode_string(901, "future"));
    WireBytes with_nul = {"a\0b", 3};
    WireBytes one = JOIN(encode_int(1, 1), encode_int(2, DTYPE_F32), encode_string(8, "s"),
                         encode_bytes(9, make_float_sequence(1)));
    WireBytes graph =
        JOIN(MESSAGE(1, encode_words(1, "x  s"), encode_words(2, "y"), encode_string(3, ""),
                     encode_string(4, "Op"),
                     MESSAGE(5, encode_string(1, "s"), encode_bytes(4, with_nul), encode_int(20, 3),
                             unknown),
                     MESSAGE(5, encode_string(1, "untyped"), encode_int(3, 1)),
                     encode_bytes(6, with_nul), encode_string(7, "ai.onnx"), unknown),
             encode_string(2, "graph"),
             MESSAGE(5, encode_int(1, LARGE), encode_int(2, DTYPE_F32),
                     encode_bytes(4, make_float_sequence(LARGE)), encode_string(8, "typed")),
             MESSAGE(5, encode_int(1, 1), encode_int(2, DTYPE_STRING), encode_string(6, "text"),
                     encode_string(8, "strings")),
             INITIALIZER("f8e5m2", 19, 4, encode_bytes(9, make_float_sequence(1)), unknown),
             INPUT("x"), OUTPUT("y"), VALUE_INFO("stale"),
             MESSAGE(15, encode_bytes(1, one), encode_int(3, 9)), unknown);
    WireBytes whole = JOIN(encode_model(8, 17, graph),
                           MESSAGE(14, encode_string(1, "k"), encode_bytes(2, with_nul)),
                           MESSAGE(20, MESSAGE(2, encode_bytes(5, one))),
                           MESSAGE(25, encode_string(1, "Unused")), unknown);
    Model *model = load_model(whole);
    reload_model(model_snapshot(model));
    OK(has_same_bytes(read_file("saved.onnx"), whole),
       "an unmodified model is written byte for byte");

    SaveOptions options = {"qcc", "1", {"k", "new"}};
    SaveResult saved, estimate;
    OK(save_model(model, "signed.onnx", options, &saved) &&
           file_contains("signed.onnx", encode_string(2, "qcc")) &&
           file_contains("signed.onnx",
                         MESSAGE(14, encode_string(1, "k"), encode_string(2, "new"))) &&
           !file_contains("signed.onnx", JOIN(encode_string(1, "k"), encode_bytes(2, with_nul))),
       "the producer is set and the metadata entry replaced");
    options.dry_run = true;
    OK(save_model(model, "dry.onnx", options, &estimate) && access("dry.onnx", F_OK) != 0 &&
           estimate.size == saved.size && saved.size == read_file("signed.onnx").size,
       "a dry run gives the size and writes nothing");
}

// Fields may be reordered, but a byte that is lost or altered changes the counts.
static bool has_same_byte_counts(WireBytes a, WireBytes b) {
    long balance[256] = {};
    for (size_t i = 0; i < a.size; i++) balance[((const uint8_t *)a.data)[i]]++;
    for (size_t i = 0; i < b.size; i++) balance[((const uint8_t *)b.data)[i]]--;
    return memcmp(balance, (long[256]){}, sizeof balance) == 0;
}

static void test_conformance_models() {
    glob_t found;
    if (glob("/usr/share/libonnx-testdata/data/*/*/model.onnx", 0, nullptr, &found) != 0) {
        OK(true, "# SKIP libonnx-testdata is not installed");
        return;
    }
    size_t kept = 0;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        Model *model = load_or_exit(found.gl_pathv[i]);
        EncodedModel encoded;
        arena_free(reload_model(model)->arena);
        bool same = has_same_byte_counts(read_file(found.gl_pathv[i]), read_file("saved.onnx")) &&
                    onnx_encode(model, model->arena, &encoded);
        if (!same) printf("# differs: %s\n", found.gl_pathv[i]);
        kept += same;
        arena_free(model->arena);
    }
    OK(kept == found.gl_pathc, "all %zu models of libonnx-testdata keep their bytes",
       found.gl_pathc);
    globfree(&found);
}

// Replaces the first node with `y = Sub(x, -w)`.
static void rewrite_first_node(Model *model) {
    Node *old = model->graph->first, *node = node_new(model, "", "Sub", 2, 1);
    const Tensor *negated =
        tensor_apply_unary(test_context, UNARY_NEGATE, node_get_input(old, 1)->constant);
    node->rule = "add_to_sub";
    node_set_input(node, 0, node_get_input(old, 0));
    node_set_input(node, 1, model_intern_constant(model, negated, nullptr));
    node_set_output(node, 0, value_new(model, "difference", true));
    node_insert(node, model->graph, old);
    value_replace_uses(old->outputs[0], node->outputs[0]);
    node_remove(model, old);
}

static void test_rewritten() {
    Model *model = load_model(make_model_with_weights());
    rewrite_first_node(model);
    Model *saved = reload_model(model);
    OK(saved->graph->initializers.count == 2 &&
           tensor_is_equal(test_context, node_get_input(saved->graph->first, 1)->constant,
                           node_get_input(model->graph->first, 1)->constant),
       "a tensor expression is written, and the weight that it replaces is not");
    OK(!file_contains("saved.onnx", VALUE_INFO("t")),
       "the value_info of a removed value is dropped");
    OK(file_contains("saved.onnx", encode_string(6, "qcc rule: add_to_sub")),
       "the rule is in the doc string");

    Value *x = model->graph->inputs.items[0];
    x->type.element = DTYPE_F16;
    x->dims = (int64_t[]){7};
    x = reload_model(model)->graph->inputs.items[0];
    OK(x->type.element == DTYPE_F16 && x->dims[0] == 7, "a declaration is updated with its value");
}

static int read_saved_ir_version() {
    return ((const uint8_t *)read_file("saved.onnx").data)[1];
}

static void test_versions() {
    WireBytes old =
        encode_model(3, 8,
                     JOIN(encode_node("t", "Add", "x w"), encode_node("y", "Mul", "t b"),
                          INITIALIZER("w", DTYPE_F32, 1, encode_bytes(9, make_float_sequence(1))),
                          INITIALIZER("b", DTYPE_F32, 1, encode_bytes(9, make_float_sequence(1))),
                          INPUT("x"), INPUT("w"), INPUT("b"), OUTPUT("y")));
    Model *model = load_model(old);
    OK(reload_model(model)->graph->inputs.count == 3 && read_saved_ir_version() == 3,
       "IR version 3 is preserved");
    rewrite_first_node(model);
    OK(reload_model(model)->graph->inputs.count == 1 && read_saved_ir_version() == 4,
       "a new constant upgrades IR version 3, and removes constants from the inputs");

    model_set_opset(model, "", 13);
    model_set_opset(model, "com.microsoft", 1);
    Model *saved = reload_model(model);
    OK(read_saved_ir_version() == 7 && model_get_opset(saved, "") == 13 &&
           model_get_opset(saved, "com.microsoft") == 1,
       "opsets are imported, with the IR version that they need");
    node_set_input(
        model->graph->last, 1,
        model_intern_constant(model, tensor_new_filled(test_context, DTYPE_S4, (Shape){1, {3}}, -2),
                              nullptr));
    saved = reload_model(model);
    OK(read_saved_ir_version() == 10 &&
           tensor_is_filled_with(test_context, node_get_input(saved->graph->last, 1)->constant, -2),
       "4-bit constants need IR 10");
}

static void test_built_in_memory() {
    Model *model = model_new(test_context);
    model_set_opset(model, "", 17);
    Value *x = value_new(model, "x", false);
    x->type = (Type){DTYPE_F32, 2};
    x->dims = (int64_t[]){-1, 3};
    PUSH(model->arena, model->graph->inputs, x);
    Node *node = node_new(model, "", "Op", 2, 1);
    Datum axes = datum_list(model->arena, 2);
    axes.list.items[0] = datum_int(1);
    axes.list.items[1] = datum_int(-1);
    const Tensor *ones = tensor_new_filled(test_context, DTYPE_F32, (Shape){1, {LARGE}}, 1);
    Attribute attributes[] = {{"axes", ATTRIBUTE_INTS, axes},
                              {"alpha", ATTRIBUTE_FLOAT, datum_float(0.5)},
                              {"mode", ATTRIBUTE_STRING, datum_string("edge")},
                              {"value", ATTRIBUTE_TENSOR, datum_tensor(ones)}};
    node->attributes = (Attributes){attributes, COUNT_OF(attributes), COUNT_OF(attributes)};
    node_set_input(node, 0, x);
    node_set_input(node, 1, model_intern_constant(model, ones, "w"));
    node_set_output(node, 0, value_new(model, "y", false));
    node_insert(node, model->graph, nullptr);
    graph_add_output(model, model->graph, node->outputs[0]);

    Model *saved = reload_model(model);
    for (size_t i = 0; i < COUNT_OF(attributes); i++)
        OK(datum_equal(test_context,
                       node_find_attribute(saved->graph->first, attributes[i].name)->datum,
                       attributes[i].datum),
           "a new attribute is written: %s", attributes[i].name);
    x = saved->graph->inputs.items[0];
    OK(x->type.rank == 2 && x->dims[0] == -1 && x->dims[1] == 3 &&
           file_contains("saved.onnx", MESSAGE(12, encode_string(1, "y"))),
       "inputs and outputs have the types that are known, and no others");

    EncodedModel encoded;
    OK(onnx_encode(model, model->arena, &encoded) && encoded.detached.count == 1 &&
           encoded.detached.items[0]->constant == ones,
       "encoding detaches the large initializer");
    write_file("detached", make_float_sequence(LARGE));
    saved = load_model((WireBytes){encoded.bytes, encoded.size});
    OK(tensor_is_equal(test_context,
                       node_find_attribute(saved->graph->first, "value")->datum.tensor, ones),
       "encoding keeps the other tensors");
}

static void test_external_data() {
    Model *model = load_model(make_model_with_weights());
    SaveOptions split = {.size_limit = 1000};
    SaveResult saved;
    OK(save_model(model, "big.onnx", split, &saved) &&
           string_equal(saved.data_path, "big.onnx.data") &&
           has_same_bytes(read_file("big.onnx.data"), make_float_sequence(LARGE)) &&
           saved.size == read_file("big.onnx").size + make_float_sequence(LARGE).size,
       "past the limit, large tensors go to a data file");

    int files = count_files();
    rewrite_first_node(model);
    model_finalize(model);
    OK(save_model(model, "big.onnx", split, &saved) && count_files() == files &&
           read_file("big.onnx.data").size == make_float_sequence(LARGE).size,
       "a rerun replaces both files");
    Model *big = load_or_exit("big.onnx");
    OK(tensor_is_equal(test_context, node_get_input(big->graph->first, 1)->constant,
                       node_get_input(model->graph->first, 1)->constant),
       "the model matches its data file");
    OK(onnx_get_source_size(reload_model(big)) > make_float_sequence(LARGE).size &&
           access("saved.onnx.data", F_OK) != 0,
       "external data below the limit is stored inline");
}

void run_tests(Context *context) {
    begin_tests(context);
    test_round_trip_is_lossless();
    test_conformance_models();
    test_rewritten();
    test_versions();
    test_built_in_memory();
    test_external_data();
}

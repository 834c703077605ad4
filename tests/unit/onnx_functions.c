#include "tests/unit/onnx_wire.h"

#define FUNCTION(name, outputs, inputs, ...)                                                       \
    MESSAGE(25, encode_string(1, name), encode_words(4, inputs), encode_words(5, outputs),         \
            __VA_ARGS__, MESSAGE(9, encode_string(1, ""), encode_int(2, 17)),                      \
            encode_string(10, "local"))
#define STEP(outputs, op, inputs, ...)                                                             \
    MESSAGE(7, encode_node_fields(outputs, op, inputs), __VA_ARGS__)
#define LOCAL encode_string(7, "local")
#define REFERENCE(name, to)                                                                        \
    MESSAGE(5, encode_string(1, name), encode_int(20, ATTRIBUTE_INT), encode_string(21, to))

static bool is_named(void *name, const char *op) {
    return string_equal(name, op);
}

static WireBytes make_nested_model() {
    WireBytes inner = FUNCTION(
        "Inner", "r", "a b", STEP("k", "Constant", "", REFERENCE("value_int", "size")),
        STEP("r", "If", "a b",
             SUBGRAPH(
                 "body",
                 NODE("t", "Deep", "a k", REFERENCE("axis", "axis"), REFERENCE("gone", "unset")),
                 OUTPUT("t"))),
        MESSAGE(11, encode_string(1, "size"), encode_int(3, 5), encode_int(20, ATTRIBUTE_INT)));
    WireBytes outer = FUNCTION("Outer", "r", "a", STEP("t", "Neg", "a", NO_BYTES),
                               STEP("r", "Inner", "t", LOCAL, REFERENCE("axis", "dim")),
                               MESSAGE(9, encode_string(1, "extra"), encode_int(2, 3)));
    WireBytes dim = ATTRIBUTE("dim", ATTRIBUTE_INT, encode_int(3, 2));
    return JOIN(MODEL(NODE("t", "Outer", "x", LOCAL, encode_string(3, "first"), dim),
                      NODE("y", "Outer", "t", LOCAL), INPUT("x"), OUTPUT("y")),
                inner, outer, FUNCTION("Unused", "a", "a", NO_BYTES));
}

static void test_inlining() {
    Model *model = load_model(make_nested_model());
    Node *call = model->graph->first;
    OK(onnx_calls_function(model, call) && onnx_function_contains(model, call, is_named, "Deep") &&
           !onnx_function_contains(model, call, is_named, "MatMul"),
       "a function contains what its callees' subgraphs do");

    OK(onnx_inline_call(model, call) &&
           string_equal(format_operators(model), "Neg Constant If Deep local.Outer"),
       "nested calls are inlined too");
    Node *branch = model->graph->last->previous;
    Node *deep = branch->attributes.items[0].graphs.items[0]->first;
    OK(deep->attributes.count == 1 && node_find_attribute(deep, "axis")->datum.integer == 2,
       "an attribute is forwarded through both calls, and an unset one is omitted");
    OK(tensor_read_first(test_context, node_get_input(deep, 1)->constant) == 5,
       "a default attribute value becomes a constant");
    OK(!node_get_input(branch, 1) && string_equal(branch->outputs[0]->name, "t"),
       "a missing input is absent, and the call's output keeps its name");
    OK(string_equal(deep->origins.items[0]->name, "first/r/t") &&
           string_equal(LAST(deep->origins)->name, "first"),
       "a node's origins include the call node");
    OK(model_get_opset(model, "extra") == 3, "the function's opsets are imported");
    reload_model(model);
    OK(file_contains("saved.onnx", encode_string(1, "Inner")),
       "a function stays while it is called");

    OK(onnx_inline_call(model, model->graph->last) &&
           string_equal(format_operators(reload_model(model)),
                        "Neg Constant If Deep Neg Constant If Deep"),
       "two copies of a body have different names");
    OK(!file_contains("saved.onnx", encode_string(1, "Inner")) &&
           file_contains("saved.onnx", encode_string(1, "Unused")),
       "after inlining every call, only the uncalled function remains");
}

static void test_upgraded_opset() {
    Model *model = load_model(make_nested_model());
    model_set_opset(model, "", 21);
    reload_model(model);
    OK(file_contains("saved.onnx", MESSAGE(9, encode_string(1, ""), encode_int(2, 21))) &&
           !file_contains("saved.onnx", MESSAGE(9, encode_string(1, ""), encode_int(2, 17))),
       "functions are updated with the model's opset");
}

static void test_unusual_calls() {
    Model *model = load_model(JOIN(MODEL(NODE("p q r", "F", "x", LOCAL), INPUT("x"), OUTPUT("r")),
                                   FUNCTION("F", "a n n", "a", STEP("n", "Neg", "a", NO_BYTES))));
    OK(onnx_inline_call(model, model->graph->first) &&
           string_equal(format_operators(reload_model(model)), "Neg Identity Identity"),
       "a function may return its input, or one value twice");

    model = load_model(JOIN(
        MODEL(NODE("y", "F", "x", LOCAL, encode_string(8, "second")), INPUT("x"), OUTPUT("y")),
        FUNCTION("F", "r", "a", STEP("r", "Neg", "a", NO_BYTES)),
        FUNCTION("F", "r", "a", STEP("r", "Abs", "a", NO_BYTES), encode_string(13, "second"))));
    OK(onnx_inline_call(model, model->graph->first) && string_equal(format_operators(model), "Abs"),
       "the overload chooses the function");

    WireBytes body = SUBGRAPH("g", encode_node("t", "Neg", "x"), OUTPUT("t"));
    model =
        load_model(JOIN(MODEL(NODE("y", "F", "x", LOCAL, body), INPUT("x"), OUTPUT("y")),
                        FUNCTION("F", "r", "a", STEP("r", "Loop", "a", REFERENCE("body", "g")))));
    OK(onnx_inline_call(model, model->graph->first) &&
           string_equal(format_operators(reload_model(model)), "Loop Neg"),
       "a graph may be passed as an attribute");
}

// F0 calls F1 twice, and so on.
static WireBytes make_doubling_model(int depth) {
    WireBytes model = MODEL(NODE("y", "F0", "x", LOCAL), INPUT("x"));
    for (int i = 0; i < depth; i++) {
        const char *next = format(test_context->arena, "F%d", i + 1);
        model = JOIN(model, FUNCTION(format(test_context->arena, "F%d", i), "r", "a",
                                     STEP("t", next, "a", LOCAL), STEP("r", next, "t", LOCAL)));
    }
    return model;
}

static void test_limits() {
    WireBytes cycle = JOIN(MODEL(INPUT("x")), FUNCTION("F", "r", "a", STEP("r", "G", "a", LOCAL)),
                           FUNCTION("G", "r", "a", STEP("r", "F", "a", LOCAL)));
    OK(!onnx_load(test_context, write_file("bad.onnx", cycle)) &&
           consume_error("'local.F' calls itself"),
       "recursion is rejected");
    OK(!onnx_load(test_context,
                  write_file("bad.onnx", make_doubling_model(ONNX_MAX_CALL_DEPTH + 1))) &&
           consume_error("nested more than"),
       "calls past the depth limit are rejected");
    Model *model = load_model(make_doubling_model(ONNX_MAX_CALL_DEPTH));
    OK(!onnx_function_contains(model, model->graph->first, is_named, "MatMul") &&
           !onnx_inline_call(model, model->graph->first) && consume_error("expand to more than"),
       "a body that doubles at each level is searched, but not inlined");
}

void run_tests(Context *context) {
    begin_tests(context);
    test_inlining();
    test_upgraded_opset();
    test_unusual_calls();
    test_limits();
}

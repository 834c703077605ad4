#include "runtime/engine/lua/hooks.h"
#include "tests/unit/tap.h"

// A mock host whose functions return a description of their call.

static const char *host_call(void *caller, const char *name, DatumList arguments, Datum *result) {
    Context *context = caller;
    if (string_equal(name, "broken")) return "no such function";
    if (string_equal(name, "refuse")) {
        *result = datum_false_with_reason("rejected by the host");
    } else if (string_equal(name, "same")) {
        *result = arguments.items[0];
    } else {
        Text text = {context->arena};
        text_add(&text, "%s", name);
        EACH (argument, arguments)
            text_add(&text, argument.kind == DATUM_VALUE ? " value" : " other");
        *result = datum_string(text_get_string(&text));
    }
    return nullptr;
}

static const char *host_option(void *, const char *name, Datum *result) {
    *result = datum_int(8);
    return string_equal(name, "bits") ? nullptr : "no such option";
}

typedef struct HookFixture {
    Context *context;
    Hooks *hooks;
    HookList defined;
    Datum result;
    HookError error;
} HookFixture;

// Loads the code as the block that starts on line 3 of a rule file.
static bool load_chunk(HookFixture *fixture, const char *code) {
    const char *before = "# a rule file\n\nlua { ";
    const char *text = format(fixture->context->arena, "%s%s\n}\n", before, code);
    Source *source = BOX(fixture->context->arena, Source, .path = "test.qrule", .text = text,
                         .length = strlen(text));
    Span span = {.source = source, .begin = strlen(before), .end = strlen(before) + strlen(code)};
    return hooks_load(fixture->hooks, span, &fixture->defined, &fixture->error);
}

// Calls the hook that was defined last.
static bool call_last_hook(HookFixture *fixture, Datum argument) {
    HookHost host = {.call = host_call, .option = host_option, .caller = fixture->context};
    return hooks_call(fixture->hooks, &LAST(fixture->defined),
                      (DatumList){.items = &argument, .count = 1}, host, fixture->context->arena,
                      &fixture->result, &fixture->error);
}

static HookFixture create_fixture(Context *context) {
    return (HookFixture){.context = context, .hooks = hooks_new(context)};
}

static Datum make_dummy_value(Context *context) {
    return datum_value(arena_alloc(context->arena, 1, 1));
}

static HookFixture run_hook_body(Context *context, const char *body, Datum argument) {
    HookFixture fixture = create_fixture(context);
    if (load_chunk(&fixture, format(context->arena, "function f(x)\n%s\nend", body)))
        call_last_hook(&fixture, argument);
    return fixture;
}

static void assert_returns(Context *context, const char *body, const char *expected) {
    HookFixture fixture = run_hook_body(context, body, make_dummy_value(context));
    const char *actual =
        fixture.result.kind == DATUM_STRING ? fixture.result.string : fixture.error.message;
    OK(actual && string_equal(actual, expected), "expected %s, actual %s", expected,
       actual ? actual : "no text");
}

static bool has_error_at(const HookFixture *fixture, int line, const char *message) {
    return fixture->error.message && strstr(fixture->error.message, message) &&
           span_get_line(fixture->error.span) == line;
}

static void assert_fails(Context *context, const char *title, const char *body,
                         const char *message) {
    HookFixture fixture = run_hook_body(context, body, make_dummy_value(context));
    OK(has_error_at(&fixture, 4, message) && strstr(fixture.error.message, "hook 'f'"), "%s: %s",
       title, fixture.error.message ? fixture.error.message : "no error");
}

static void test_definitions(Context *context) {
    HookFixture fixture = create_fixture(context);
    OK(load_chunk(&fixture, "limit = 3\nlocal function hidden() end\nfunction z(a, b) end\n"
                            "function a(...) return limit end"),
       "a chunk loads");
    Hook *hooks = fixture.defined.items;
    OK(fixture.defined.count == 2 && string_equal(hooks[0].name, "z") &&
           hooks[0].parameter_count == 2 && span_get_line(hooks[0].span) == 5 &&
           string_equal(hooks[1].name, "a") && hooks[1].parameter_count == -1,
       "global functions are listed by line");
    OK(call_last_hook(&fixture, NONE) && fixture.result.integer == 3, "a hook reads a global");
    OK(load_chunk(&fixture, "limit = 4") && call_last_hook(&fixture, NONE) &&
           fixture.result.integer == 4,
       "a later chunk replaces a global");
    OK(!load_chunk(&fixture, "\nif true then\n\nx = = 1") &&
           has_error_at(&fixture, 6, "unexpected symbol"),
       "a syntax error has the file's line");
    OK(!load_chunk(&fixture, "\nif true then\n") &&
           has_error_at(&fixture, 5, "to close 'if' at line 4"),
       "a line number inside a message is also the file's");
    OK(!load_chunk(&fixture, "\nwhile true do end") && has_error_at(&fixture, 4, "steps"),
       "loading is bounded");
    OK(!load_chunk(&fixture, "x = option.bits") && has_error_at(&fixture, 3, "only inside a hook"),
       "a chunk has no host");
    OK(load_chunk(&fixture, "function spin() while true do end end") &&
           !call_last_hook(&fixture, NONE) && !call_last_hook(&fixture, NONE) &&
           has_error_at(&fixture, 3, "steps"),
       "the limits still apply after an error");
}

static void test_datums(Context *context) {
    Datum list = datum_list(context->arena, 7), *items = list.list.items;
    items[0] = datum_int(INT64_MAX);
    items[1] = datum_float(2);
    items[2] = datum_bool(true);
    items[3] = datum_dtype(DTYPE_F32);
    items[4] = make_dummy_value(context);
    items[5] = datum_list(context->arena, 0);
    DatumList back = run_hook_body(context, "return qcc.same(x)", list).result.list;
    OK(back.count == 7 && back.items[0].integer == INT64_MAX && back.items[1].kind == DATUM_FLOAT &&
           back.items[2].boolean && string_equal(back.items[3].string, "f32") &&
           back.items[4].value == items[4].value && back.items[5].kind == DATUM_LIST &&
           back.items[6].kind == DATUM_NONE,
       "every datum kind survives a round trip");
    OK(run_hook_body(context, "x[#x + 1] = 1 return #x", list).result.integer == 8,
       "a list that ends in none keeps its length");

    Datum refusal = run_hook_body(context, "return false, 'too ' .. 'big'", NONE).result;
    OK(refusal.kind == DATUM_BOOL && !refusal.boolean && string_equal(refusal.reason, "too big"),
       "false with a reason declines");
    refusal = run_hook_body(context, "return qcc.refuse()", NONE).result;
    OK(string_equal(refusal.reason, "rejected by the host"),
       "a hook can return a builtin's decline reason");

    const char *unfit[] = {"return {a = 1}", "return type", "local t = {} t[1] = t return t",
                           "return {[1 << 60] = 1}",
                           "local t = {} for i = 1, 15 do t = {t, t, t, t, t} end return t"};
    for (size_t i = 0; i < COUNT_OF(unfit); i++) {
        HookFixture fixture = run_hook_body(context, unfit[i], NONE);
        OK(has_error_at(&fixture, 3, "hook 'f'"), "invalid return value: %s",
           fixture.error.message);
    }
}

static void test_host(Context *context) {
    assert_returns(context, "return x:rank(1)", "rank value other");
    assert_returns(context, "return qcc.rank(1, x)", "rank other value");
    assert_returns(context, "return (x + 1) .. (1 - x) .. (x * x) .. (x / 2)",
                   "+ value other- other value* value value/ value other");
    assert_returns(context, "return -x", "negate value");
    assert_returns(context, "return tostring(x == x:same())", "true");
    assert_returns(context, "return 'u' .. option.bits", "u8");
    assert_fails(context, "a host error", "return x:broken()", "no such function");
    assert_fails(context, "an unknown option", "return option.bats", "no such option");
    assert_fails(context, "a Lua error", "return x.y.z", "attempt to index");
    assert_fails(context, "a raised table", "error({})", "is a table");
}

static void test_order(Context *context) {
    assert_returns(
        context,
        "local s = '' for k in pairs{b = 1, a = 1, ab = 1, [2.5] = 1, [10] = 1, 1, [true] = 1} do"
        " s = s .. tostring(k) .. ' ' end return s",
        "true 1 2.5 10 a ab b ");
    assert_returns(
        context,
        "local s = '' for k, v in next, {c = 3, a = 1, b = 2} do s = s .. k .. v end return s",
        "a1b2c3");
    assert_returns(
        context,
        "local s, t = '', {a = 1, b = 2, c = 3} for k in pairs(t) do t.b = nil s = s .. k end"
        " return s",
        "ac");
    assert_returns(context,
                   "local t = {'bb', 'c', 'aa', 'a', 'ccc', 'b'}"
                   " table.sort(t, function(a, b) return #a < #b end) return table.concat(t, ' ')",
                   "c a b bb aa ccc");
    assert_returns(context, "local t = {3, 1, 2, 5, 4} table.sort(t) return table.concat(t)",
                   "12345");
    assert_returns(context, "return tostring({}) .. ('%s'):format(type)", "tablefunction");
    assert_returns(context,
                   "return ('/encoder/layer.11/attention/MatMul'):match('layer%.(%d+)/[a-z]+')",
                   "11");
    assert_fails(context, "keys without order", "for _ in pairs{[{}] = 1} do end",
                 "cannot iterate");
    assert_fails(context, "an address", "return ('%5p'):format('a')", "nondeterministic");
}

static void test_purity(Context *context) {
    assert_fails(context, "a new global", "count = 1", "cannot set 'count'");
    assert_fails(context, "a library", "math.pi = 3", "cannot set 'pi'");
    assert_fails(context, "an option", "option.bits = 3", "cannot set 'bits'");

    HookFixture fixture = create_fixture(context);
    load_chunk(&fixture, "local t = {inner = {5, 6}}\n"
                         "function f(x) if x then table.insert(t.inner, 7) end\n"
                         "for _, v in pairs(t) do return {#v, v, table.unpack(v)} end end");
    OK(!call_last_hook(&fixture, datum_int(1)) && has_error_at(&fixture, 4, "read-only"),
       "nested tables freeze");
    OK(call_last_hook(&fixture, NONE) && fixture.result.list.count == 4 &&
           fixture.result.list.items[0].integer == 2 &&
           fixture.result.list.items[1].list.count == 2,
       "a frozen table has the same contents");

    load_chunk(&fixture, "local n = 0\nfunction g() n = n + 1 return n end");
    OK(!call_last_hook(&fixture, NONE) && has_error_at(&fixture, 4, "changed 'n'"),
       "a write to a shared local is detected");

    fixture = create_fixture(context);
    load_chunk(&fixture, "local kept = type\n"
                         "function f(x) if x then kept = x else return kept:rank() end end");
    OK(call_last_hook(&fixture, make_dummy_value(context)) && !call_last_hook(&fixture, NONE) &&
           has_error_at(&fixture, 4, "earlier call"),
       "a value cannot be used after its call");
}

static void test_limits(Context *context) {
    const char *absent[] = {
        "io",        "os",          "package",     "debug",          "coroutine",
        "require",   "load",        "loadfile",    "dofile",         "pcall",
        "xpcall",    "rawset",      "rawget",      "collectgarbage", "setmetatable",
        "('').dump", "math.random", "getmetatable"};
    for (size_t i = 0; i < COUNT_OF(absent); i++) {
        HookFixture fixture =
            run_hook_body(context, format(context->arena, "return not %s", absent[i]), NONE);
        OK(fixture.result.boolean, "there is no %s", absent[i]);
    }

    const char *sparse = "local t = {} for i = 61, 0, -1 do t[1 << i] = i end ";
    const struct {
        const char *title, *body, *message;
    } runaways[] = {
        {"a loop", "while true do end", "steps"},
        {"tail calls", "return f(x)", "steps"},
        {"recursion", "return 1 + f(x)", ""},
        {"host calls", "while true do x:same() end", "steps"},
        {"a growing table", "local t = {} for i = 1, 1e9 do t[i] = i end", "32 MiB"},
        {"garbage", "while true do local t = {1, 2, 3} end", "32 MiB"},
        {"a doubling string", "local s = 'a' while true do s = s .. s end", "64 KiB"},
        {"a huge rep", "return ('a'):rep(1000):rep(1e6)", "32 MiB"},
        {"an empty rep", "return (''):rep(1 << 62)", "steps"},
        {"a backtracking find", "return ('a'):rep(99):find(('a*'):rep(20) .. 'b')", "steps"},
        {"optional parts", "return ('a'):rep(50):match(('a?'):rep(50) .. ('a'):rep(50))", "steps"},
        {"gmatch", "for _ in ('a'):rep(9999):gmatch('a-a-a-b') do end", "steps"},
        {"gsub", "return ('a'):rep(60000):gsub('', ('%0'):rep(30000))", "steps"},
        {"a huge move", "table.move({}, 1, 1 << 62, 2)", "steps"},
        {"a false length", format(context->arena, "%s table.insert(t, 1, 0)", sparse), "steps"},
        {"remove", format(context->arena, "%s table.remove(t, 1)", sparse), "steps"},
        {"sort", format(context->arena, "%s table.sort(t)", sparse), "steps"},
        // Long keys cost more steps, so that the step limit comes before the CPU time limit.
        {"next",
         "local t = {} for i = 1, 999 do t[i .. ('a'):rep(999)] = i end while true do next(t) end",
         "steps"},
        {"slow comparisons", "local s = ('\\0'):rep(60000) while s <= s do end", "a second"},
    };
    for (size_t i = 0; i < COUNT_OF(runaways); i++)
        assert_fails(context, runaways[i].title, runaways[i].body, runaways[i].message);
}

void run_tests(Context *context) {
    test_definitions(context);
    test_datums(context);
    test_host(context);
    test_order(context);
    test_purity(context);
    test_limits(context);
}

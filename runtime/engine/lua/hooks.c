// Loads chunks, calls hooks, and traces errors back to their lines.
#include "runtime/engine/lua/sandbox.h"

// Errors

// Lua starts most messages with "chunk:line: ", which becomes the span.
static void extract_error_span(const Hooks *hooks, HookError *error) {
    const char *message = error->message;
    if (message[0] != '#') return;
    const char *colon = message + 1 + strspn(message + 1, "0123456789");
    if (*colon != ':') return;
    char *rest;
    long line = strtol(colon + 1, &rest, 10);
    if (strncmp(rest, ": ", 2) != 0) return;
    *error =
        (HookError){.span = get_chunk_line(hooks, message, line, error->span), .message = rest + 2};
}

static HookError describe_error(Hooks *hooks, int status, Span fallback) {
    lua_State *lua = hooks->thread;
    Arena *arena = hooks->context->arena;
    HookError error = {get_current_line(lua, fallback)};
    if (status == LUA_ERRMEM && hooks->budget.is_out_of_memory) arena_fail_out_of_memory(arena);
    if (status == LUA_ERRMEM && hooks->budget.limit_error)
        error.message = hooks->budget.limit_error;
    else if (lua_isstring(lua, -1))
        error.message = format(arena, "%s", lua_tostring(lua, -1));
    else
        error.message = format(arena, "raised an error that is a %s", luaL_typename(lua, -1));
    extract_error_span(hooks, &error);
    error.message = string_escape(arena, error.message);
    return error;
}

// Running

static void reset_thread(Hooks *hooks) {
    lua_settop(hooks->main, 0);
    hooks->thread = lua_newthread(hooks->main);
}

// Runs the function on the thread's stack with a new budget. A coroutine, unlike a protected call,
// keeps its frames when it fails, so that even an out-of-memory error can be traced to a line.
static bool run_with_budget(Hooks *hooks, int argument_count, Span fallback, HookError *error) {
    int result_count;
    budget_start(hooks->thread);
    int status = lua_resume(hooks->thread, nullptr, argument_count, &result_count);
    hooks->budget.is_enforced = false;
    if (status == LUA_OK) return true;
    *error = describe_error(hooks, status, fallback);
    reset_thread(hooks);
    return false;
}

// Outside `run_with_budget`, Lua can raise an error only if the system is out of memory.
static int handle_panic(lua_State *lua) {
    arena_fail_out_of_memory(get_hooks(lua)->context->arena);
}

static void close_lua(void *lua) {
    lua_close(lua);
}

// Loading

static void record_definition(lua_State *lua, const char *name, int function) {
    Hooks *hooks = get_hooks(lua);
    Arena *arena = hooks->context->arena;
    lua_Debug info;
    lua_pushvalue(lua, function);
    lua_getinfo(lua, ">u", &info);
    Hook hook = {.name = format(arena, "%s", name),
                 .span = get_current_line(lua, (Span){LAST(hooks->sources)}),
                 .parameter_count = info.isvararg ? -1 : info.nparams};
    charge_bytes(lua, (double)(sizeof hook + strlen(name)));
    charge_steps(lua, (double)hook.span.begin / 64); // the cost of finding its line
    PUSH(arena, *hooks->defined, hook);
}

static void remove_definition(lua_State *lua, const char *name) {
    HookList *defined = get_hooks(lua)->defined;
    charge_steps(lua, (double)defined->count);
    size_t kept_count = 0;
    EACH (hook, *defined)
        if (!string_equal(hook.name, name)) defined->items[kept_count++] = hook;
    defined->count = kept_count;
}

static int set_global(lua_State *lua) {
    enum { GLOBALS = 1, NAME, VALUE };
    if (!get_hooks(lua)->defined || lua_type(lua, NAME) != LUA_TSTRING) return reject_write(lua);
    remove_definition(lua, lua_tostring(lua, NAME));
    if (lua_isfunction(lua, VALUE)) record_definition(lua, lua_tostring(lua, NAME), VALUE);
    unwrap_proxy(lua, GLOBALS);
    lua_rawset(lua, GLOBALS);
    return 0;
}

Hooks *hooks_new(Context *context) {
    Hooks *hooks = BOX(context->arena, Hooks, .context = context);
    lua_State *lua = hooks->main = lua_newstate(budget_allocate, &hooks->budget);
    if (!lua) arena_fail_out_of_memory(context->arena);
    *(Hooks **)lua_getextraspace(lua) = hooks;
    lua_atpanic(lua, handle_panic);
    arena_defer(context->arena, close_lua, lua);

    lua_newtable(lua);
    hooks->watched = luaL_ref(lua, LUA_REGISTRYINDEX);
    lua_newtable(lua);
    library_open(lua);
    bridge_open(lua);
    lua_pushvalue(lua, -1);
    hooks->globals = luaL_ref(lua, LUA_REGISTRYINDEX);
    make_proxy(lua, set_global);
    lua_rawseti(lua, LUA_REGISTRYINDEX, LUA_RIDX_GLOBALS); // the _ENV of every chunk
    reset_thread(hooks);
    return hooks;
}

static int load_chunk(lua_State *lua) {
    const Span *code = lua_touserdata(lua, 1);
    // Prepend blank lines so that Lua's line numbers match the file's, also inside messages ("to
    // close 'if' at line 9").
    luaL_Buffer text;
    luaL_buffinit(lua, &text);
    for (int line = span_get_line(*code); line > 1; line--) luaL_addchar(&text, '\n');
    luaL_addlstring(&text, code->source->text + code->begin, code->end - code->begin);

    const char *name = lua_pushfstring(lua, "=#%d", (int)get_hooks(lua)->sources.count - 1);
    if (luaL_loadbufferx(lua, luaL_buffaddr(&text), luaL_bufflen(&text), name, "t") != LUA_OK)
        return lua_error(lua);
    lua_call(lua, 0, 0);
    return 0;
}

static int compare_by_line(const void *left, const void *right) {
    const Hook *a = left, *b = right;
    if (a->span.begin != b->span.begin) return a->span.begin < b->span.begin ? -1 : 1;
    return strcmp(a->name, b->name);
}

bool hooks_load(Hooks *hooks, Span code, HookList *defined, HookError *error) {
    Arena *arena = hooks->context->arena;
    PUSH(arena, hooks->sources, code.source);
    HookList found = {};
    hooks->defined = &found;
    hooks->frozen = false;
    lua_pushcfunction(hooks->thread, load_chunk);
    lua_pushlightuserdata(hooks->thread, &code);
    bool loaded =
        run_with_budget(hooks, 1, source_get_line_span(code.source, span_get_line(code)), error);
    hooks->defined = nullptr;

    SORT(found, compare_by_line);
    EACH (hook, found) PUSH(arena, *defined, hook);
    return loaded;
}

// Calling

static int call_hook(lua_State *lua) {
    enum { GLOBALS = 1, RESULT, REASON };
    HookCall *call = get_hooks(lua)->call;
    lua_rawgeti(lua, LUA_REGISTRYINDEX, get_hooks(lua)->globals);
    if (lua_getfield(lua, GLOBALS, call->hook->name) != LUA_TFUNCTION)
        return luaL_error(lua, "the function was overwritten with a %s", luaL_typename(lua, -1));
    luaL_checkstack(lua, (int)call->arguments.count + LUA_MINSTACK, "too many arguments");
    EACH (argument, call->arguments) push_datum(lua, argument);
    lua_call(lua, (int)call->arguments.count, 2);

    check_locals_unchanged(lua);
    bool is_match_failure = !lua_toboolean(lua, RESULT) && lua_type(lua, REASON) == LUA_TSTRING;
    call->result = is_match_failure ? datum_false_with_reason(convert_to_datum(lua, REASON).string)
                                    : convert_to_datum(lua, RESULT);
    return 0;
}

bool hooks_call(Hooks *hooks, const Hook *hook, DatumList arguments, HookHost host, Arena *arena,
                Datum *result, HookError *error) {
    if (hooks->call) {
        *error = (HookError){.message = "an analysis that a hook queries cannot call another hook",
                             .span = hook->span};
        return false;
    }
    if (!hooks->frozen) freeze_globals(hooks->main);
    hooks->frozen = true;

    HookCall call = {.hook = hook, .arguments = arguments, .host = host, .arena = arena};
    hooks->call = &call;
    hooks->call_count++;
    lua_pushcfunction(hooks->thread, call_hook);
    bool returned = run_with_budget(hooks, 0, hook->span, error);
    hooks->call = nullptr;
    *result = call.result;
    if (!returned)
        error->message = format(hooks->context->arena, "hook '%s': %s", hook->name, error->message);
    return returned;
}

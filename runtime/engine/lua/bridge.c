// Conversion between datums and Lua values, and calls from Lua to the host.
#include "runtime/engine/lua/sandbox.h"

enum {
    MAX_LIST_DEPTH = 16, // also stops the recursion on a cyclic list
    STEPS_PER_HOST_CALL = 50,
};

// A value, tensor, attribute set or quantization spec. What it points to may be freed when the hook
// call `call_number` ends.
typedef struct Handle {
    Datum datum;
    uint64_t call_number;
} Handle;

static HookCall *get_current_call(lua_State *lua) {
    HookCall *call = get_hooks(lua)->call;
    if (!call) luaL_error(lua, "the model and the options can be read only inside a hook");
    return call;
}

// To Lua

// The `__len` metamethod of a list that contained nils when it was pushed, and may have grown
// since.
static int get_sparse_length(lua_State *lua) {
    lua_Integer length = lua_tointeger(lua, lua_upvalueindex(1));
    for (; lua_rawgeti(lua, 1, length + 1) != LUA_TNIL; lua_pop(lua, 1)) {
        charge_steps(lua, 1);
        length++;
    }
    lua_pushinteger(lua, length);
    return 1;
}

static void push_list(lua_State *lua, DatumList list) {
    luaL_checkstack(lua, 4, "lists are nested too deeply");
    charge_steps(lua, (double)list.count);
    lua_createtable(lua, (int)list.count, 0);
    bool has_holes = false;
    for (size_t i = 0; i < list.count; i++) {
        push_datum(lua, list.items[i]);
        has_holes |= lua_isnil(lua, -1);
        lua_rawseti(lua, -2, (lua_Integer)i + 1);
    }
    if (!has_holes) return;
    lua_createtable(lua, 0, 1);
    lua_pushinteger(lua, (lua_Integer)list.count);
    lua_pushcclosure(lua, get_sparse_length, 1);
    lua_setfield(lua, -2, "__len");
    lua_setmetatable(lua, -2);
}

static void push_handle(lua_State *lua, Datum datum) {
    Hooks *hooks = get_hooks(lua);
    *(Handle *)lua_newuserdatauv(lua, sizeof(Handle), 0) =
        (Handle){.datum = datum, .call_number = hooks->call_count};
    lua_rawgeti(lua, LUA_REGISTRYINDEX, hooks->handle_metatable);
    lua_setmetatable(lua, -2);
}

void push_datum(lua_State *lua, Datum datum) {
    switch (datum.kind) {
    case DATUM_NONE: lua_pushnil(lua); break;
    case DATUM_BOOL: lua_pushboolean(lua, datum.boolean); break;
    case DATUM_INT: lua_pushinteger(lua, datum.integer); break;
    case DATUM_FLOAT: lua_pushnumber(lua, datum.real); break;
    case DATUM_STRING: lua_pushstring(lua, datum.string); break;
    case DATUM_TYPE: lua_pushstring(lua, dtype_get_name(datum.type.element)); break;
    case DATUM_LIST: push_list(lua, datum.list); break;
    default: push_handle(lua, datum); break;
    }
}

// From Lua

static Datum convert_value(lua_State *lua, int index, int depth);

static Datum convert_string(lua_State *lua, int index) {
    size_t length;
    const char *chars = lua_tolstring(lua, index, &length);
    charge_bytes(lua, (double)length);
    return datum_string(string_copy(get_current_call(lua)->arena, chars, length));
}

static Datum convert_handle(lua_State *lua, int index) {
    const Handle *handle = lua_touserdata(lua, index); // Lua code sees no other userdata
    if (handle->datum.kind == DATUM_NONE) luaL_error(lua, "'qcc' and 'option' are not values");
    if (!get_hooks(lua)->call || handle->call_number != get_hooks(lua)->call_count)
        luaL_error(lua, "used a value that was kept from an earlier call");
    return handle->datum;
}

static Datum new_list(lua_State *lua, lua_Integer count) {
    charge_bytes(lua, (double)count * sizeof(Datum));
    return datum_list(get_current_call(lua)->arena, (size_t)count);
}

static Datum convert_list(lua_State *lua, int index, int depth) {
    if (depth == MAX_LIST_DEPTH)
        luaL_error(lua, "list nesting exceeds the limit of %d levels", MAX_LIST_DEPTH);
    luaL_checkstack(lua, 4, nullptr);
    lua_pushvalue(lua, index);
    int table = lua_gettop(lua);
    unwrap_proxy(lua, table);

    lua_Integer count = luaL_len(lua, table);
    for (lua_pushnil(lua); lua_next(lua, table); lua_pop(lua, 1)) {
        lua_Integer key = lua_isinteger(lua, -2) ? lua_tointeger(lua, -2) : 0;
        if (key < 1)
            luaL_error(
                lua, "a table passed from Lua to qcc must be a list with consecutive keys from 1");
        if (key > count) count = key;
    }
    charge_steps(lua, 1 + (double)count);
    Datum list = new_list(lua, count);
    for (lua_Integer i = 0; i < count; i++, lua_pop(lua, 1)) {
        lua_rawgeti(lua, table, i + 1);
        list.list.items[i] = convert_value(lua, -1, depth + 1);
    }
    lua_pop(lua, 1);
    return list;
}

static Datum convert_value(lua_State *lua, int index, int depth) {
    switch (lua_type(lua, index)) {
    case LUA_TNIL: return NONE;
    case LUA_TBOOLEAN: return datum_bool(lua_toboolean(lua, index));
    case LUA_TNUMBER:
        return lua_isinteger(lua, index) ? datum_int(lua_tointeger(lua, index))
                                         : datum_float(lua_tonumber(lua, index));
    case LUA_TSTRING: return convert_string(lua, index);
    case LUA_TTABLE: return convert_list(lua, index, depth);
    case LUA_TUSERDATA: return convert_handle(lua, index);
    default:
        luaL_error(lua, "a %s cannot be passed from Lua to qcc", luaL_typename(lua, index));
        return NONE;
    }
}

Datum convert_to_datum(lua_State *lua, int index) {
    return convert_value(lua, index, 0);
}

// Calls to the host

// Raises `error_message`, if any, or pushes `result`. A match failure is pushed as `false, reason`,
// so that a hook can return it unchanged.
static int push_host_result(lua_State *lua, const char *error_message, Datum result) {
    if (error_message) return luaL_error(lua, "%s", error_message);
    push_datum(lua, result);
    if (result.kind != DATUM_BOOL || result.boolean || !result.reason) return 1;
    lua_pushstring(lua, result.reason);
    return 2;
}

// Its upvalue is the name of the host's function.
static int call_host(lua_State *lua) {
    HookHost host = get_current_call(lua)->host;
    charge_steps(lua, STEPS_PER_HOST_CALL);
    DatumList arguments = new_list(lua, lua_gettop(lua)).list;
    for (size_t i = 0; i < arguments.count; i++)
        arguments.items[i] = convert_to_datum(lua, (int)i + 1);
    Datum result = NONE;
    const char *name = lua_tostring(lua, lua_upvalueindex(1));
    const char *error_message = host.call(host.caller, name, arguments, &result);
    return push_host_result(lua, error_message, result);
}

// Lua passes the operand of a unary operator twice.
static int call_host_unary(lua_State *lua) {
    lua_settop(lua, 1);
    return call_host(lua);
}

static const char *check_name(lua_State *lua) {
    if (lua_type(lua, 2) != LUA_TSTRING)
        luaL_error(lua, "expected the name of a function or an option, not a %s",
                   luaL_typename(lua, 2));
    return lua_tostring(lua, 2);
}

// Creates a function on first use, and caches it. The host validates the name when it is called.
static int find_function(lua_State *lua) {
    check_name(lua);
    lua_pushvalue(lua, 2);
    lua_pushcclosure(lua, call_host, 1);
    lua_pushvalue(lua, 2);
    lua_pushvalue(lua, -2);
    lua_rawset(lua, 1);
    return 1;
}

static int find_option(lua_State *lua) {
    HookHost host = get_current_call(lua)->host;
    Datum result = NONE;
    const char *error_message = host.option(host.caller, check_name(lua), &result);
    return push_host_result(lua, error_message, result);
}

static int describe_handle(lua_State *lua) {
    charge_steps(lua, STEPS_PER_HOST_CALL);
    const char *text = datum_format(get_hooks(lua)->context, convert_handle(lua, 1));
    lua_pushstring(lua, text);
    return 1;
}

// Pushes a table whose `__index` metamethod is `find`.
static void push_lookup_table(lua_State *lua, lua_CFunction find) {
    lua_newtable(lua);
    lua_newtable(lua);
    lua_pushcfunction(lua, find);
    lua_setfield(lua, -2, "__index");
    lua_setmetatable(lua, -2);
}

// Defines a global `name` that supports only indexing, which it delegates to the table on top of
// the stack. Unlike a proxy, it cannot be iterated, which would reveal the lookups of earlier
// calls.
static void add_namespace(lua_State *lua, const char *name) {
    *(Handle *)lua_newuserdatauv(lua, sizeof(Handle), 0) = (Handle){NONE};
    lua_newtable(lua);
    lua_pushvalue(lua, -3);
    lua_setfield(lua, -2, "__index");
    luaL_setfuncs(
        lua, (luaL_Reg[]){{"__newindex", reject_write}, {"__tostring", describe_handle}, {}}, 0);
    lua_setmetatable(lua, -2);
    lua_setfield(lua, -3, name);
}

static const struct {
    const char *event, *name;
    lua_CFunction call;
} operators[] = {
    {"__add", "+", call_host}, {"__sub", "-", call_host}, {"__mul", "*", call_host},
    {"__div", "/", call_host}, {"__eq", "==", call_host}, {"__unm", "negate", call_host_unary},
};

void bridge_open(lua_State *lua) {
    push_lookup_table(lua, find_option);
    add_namespace(lua, "option");
    lua_pop(lua, 1);
    push_lookup_table(lua, find_function);
    add_namespace(lua, "qcc");

    lua_newtable(lua);
    lua_insert(lua, -2);
    lua_setfield(lua, -2, "__index");
    lua_pushliteral(lua, "qcc");
    lua_setfield(lua, -2, "__name");
    lua_pushcfunction(lua, describe_handle);
    lua_setfield(lua, -2, "__tostring");
    for (size_t i = 0; i < COUNT_OF(operators); i++) {
        lua_pushstring(lua, operators[i].name);
        lua_pushcclosure(lua, operators[i].call, 1);
        lua_setfield(lua, -2, operators[i].event);
    }
    get_hooks(lua)->handle_metatable = luaL_ref(lua, LUA_REGISTRYINDEX);
}

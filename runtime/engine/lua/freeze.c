// Keeps hooks pure: no call can observe the side effects of an earlier call.
//
// A frozen table is emptied, and becomes a proxy for its old contents through its metatable. Lua
// code can neither access a metatable nor bypass one when it writes.
#include "runtime/engine/lua/sandbox.h"

int reject_write(lua_State *lua) {
    const char *key = lua_isstring(lua, 2) ? lua_tostring(lua, 2) : luaL_typename(lua, 2);
    return luaL_error(
        lua, "cannot set '%s': state shared between calls is read-only; use a local variable", key);
}

static int get_proxy_length(lua_State *lua) {
    unwrap_proxy(lua, 1);
    lua_pushinteger(lua, (lua_Integer)lua_rawlen(lua, 1));
    return 1;
}

// Pops a table, and makes the empty one below it a proxy for it.
static void set_contents(lua_State *lua, lua_CFunction on_write) {
    lua_createtable(lua, 0, 3);
    lua_insert(lua, -2);
    lua_setfield(lua, -2, "__index");
    luaL_setfuncs(lua, (luaL_Reg[]){{"__newindex", on_write}, {"__len", get_proxy_length}, {}}, 0);
    lua_setmetatable(lua, -2);
}

void make_proxy(lua_State *lua, lua_CFunction on_write) {
    lua_newtable(lua);
    lua_insert(lua, -2);
    set_contents(lua, on_write);
}

void unwrap_proxy(lua_State *lua, int index) {
    if (luaL_getmetafield(lua, index, "__index") != LUA_TNIL) lua_replace(lua, index);
}

// Stack indices during the traversal. `WATCHED` lists {function, upvalue index, value}.
enum { PENDING = 1, SEEN, WATCHED, OBJECT };

// Pops a value, and appends it to a list.
static void append_to_list(lua_State *lua, int list) {
    lua_rawseti(lua, list, (lua_Integer)lua_rawlen(lua, list) + 1);
}

// Returns whether this is the first visit to `address`.
static bool mark_visited(lua_State *lua, const void *address) {
    bool unseen = lua_rawgetp(lua, SEEN, address) == LUA_TNIL;
    lua_pushboolean(lua, true);
    lua_rawsetp(lua, SEEN, address);
    lua_pop(lua, 1);
    return unseen;
}

static void enqueue_object(lua_State *lua, int index) {
    bool is_lua_function = lua_isfunction(lua, index) && !lua_iscfunction(lua, index);
    if ((is_lua_function || lua_istable(lua, index)) &&
        mark_visited(lua, lua_topointer(lua, index))) {
        lua_pushvalue(lua, index);
        append_to_list(lua, PENDING);
    }
}

static void visit_entries(lua_State *lua, int table) {
    for (lua_pushnil(lua); lua_next(lua, table); lua_pop(lua, 1)) {
        enqueue_object(lua, -2);
        enqueue_object(lua, -1);
    }
}

static void freeze_table(lua_State *lua) {
    if (lua_getmetatable(lua, OBJECT)) return; // already a proxy
    visit_entries(lua, OBJECT);
    lua_newtable(lua);
    int contents = lua_gettop(lua);
    for (lua_pushnil(lua); lua_next(lua, OBJECT);) {
        lua_pushvalue(lua, -2);
        lua_insert(lua, -2);
        lua_rawset(lua, contents);
        lua_pushvalue(lua, -1);
        lua_pushnil(lua);
        lua_rawset(lua, OBJECT);
    }
    set_contents(lua, reject_write);
}

// An upvalue cannot be made read-only, so its value is compared after each call instead. To keep
// that cheap, the many upvalues that hold only a local function or _ENV are skipped.
static void watch_upvalues(lua_State *lua) {
    const char *name;
    for (int i = 1; (name = lua_getupvalue(lua, OBJECT, i)); i++, lua_settop(lua, OBJECT)) {
        enqueue_object(lua, -1);
        if (lua_isfunction(lua, -1) || string_equal(name, "_ENV")) continue;
        if (!mark_visited(lua, lua_upvalueid(lua, OBJECT, i))) continue;
        lua_createtable(lua, 3, 0);
        lua_pushvalue(lua, OBJECT);
        lua_rawseti(lua, -2, 1);
        lua_pushinteger(lua, i);
        lua_rawseti(lua, -2, 2);
        lua_pushvalue(lua, -2);
        lua_rawseti(lua, -2, 3);
        append_to_list(lua, WATCHED);
    }
}

static int walk_globals(lua_State *lua) {
    Hooks *hooks = get_hooks(lua);
    lua_newtable(lua);
    lua_newtable(lua);
    lua_rawgeti(lua, LUA_REGISTRYINDEX, hooks->watched);
    lua_rawgeti(lua, LUA_REGISTRYINDEX, hooks->globals);
    visit_entries(lua, OBJECT);
    for (lua_Integer next = 1;; next++) {
        lua_settop(lua, WATCHED);
        int type = lua_rawgeti(lua, PENDING, next);
        if (type == LUA_TNIL) return 0;
        type == LUA_TTABLE ? freeze_table(lua) : watch_upvalues(lua);
    }
}

void freeze_globals(lua_State *lua) {
    lua_pushcfunction(lua, walk_globals);
    lua_call(lua, 0, 0);
}

static bool is_nan(lua_State *lua, int index) {
    return !lua_rawequal(lua, index, index);
}

void check_locals_unchanged(lua_State *lua) {
    lua_rawgeti(lua, LUA_REGISTRYINDEX, get_hooks(lua)->watched);
    int watched = lua_gettop(lua), entry = watched + 1, function = entry + 1;
    for (lua_Integer i = 1; lua_rawgeti(lua, watched, i) != LUA_TNIL; i++) {
        lua_rawgeti(lua, entry, 1);
        lua_rawgeti(lua, entry, 2);
        int upvalue = (int)lua_tointeger(lua, -1);
        const char *name = lua_getupvalue(lua, function, upvalue);
        lua_rawgeti(lua, entry, 3);
        if (!lua_rawequal(lua, -1, -2) && !(is_nan(lua, -1) && is_nan(lua, -2))) {
            lua_setupvalue(lua, function, upvalue);
            luaL_error(
                lua,
                "changed '%s', a variable shared between calls; declare it inside the function",
                name);
        }
        lua_settop(lua, watched);
    }
    lua_settop(lua, watched - 1);
}

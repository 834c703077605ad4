// Lua's iteration order depends on a hash seed that differs in each run, and its sort chooses
// pivots from the clock. These versions visit booleans, then numbers, then strings, each ascending.
#include "runtime/engine/lua/sandbox.h"

#include <math.h>

typedef struct Key {
    int type;           // LUA_TBOOLEAN < LUA_TNUMBER < LUA_TSTRING
    long double number; // holds every integer and every float exactly
    const char *string;
    size_t length;
    lua_Integer position; // in the order of lua_next
} Key;

static Key convert_to_key(lua_State *lua, int index) {
    Key key = {.type = lua_type(lua, index), .string = ""};
    if (key.type == LUA_TBOOLEAN)
        key.number = lua_toboolean(lua, index);
    else if (lua_isinteger(lua, index))
        key.number = (long double)lua_tointeger(lua, index);
    else if (key.type == LUA_TNUMBER)
        key.number = lua_tonumber(lua, index);
    else if (key.type == LUA_TSTRING)
        key.string = lua_tolstring(lua, index, &key.length);
    else
        luaL_error(lua,
                   "cannot iterate over a table whose keys are not booleans, numbers or strings");
    return key;
}

static int compare_keys(const void *left, const void *right) {
    const Key *a = left, *b = right;
    if (a->type != b->type) return a->type - b->type;
    if (a->number != b->number) return a->number < b->number ? -1 : 1;
    int order = memcmp(a->string, b->string, a->length < b->length ? a->length : b->length);
    return order ? order : (a->length > b->length) - (a->length < b->length);
}

static void charge_key(lua_State *lua, Key key, double comparisons) {
    enum { BYTES_PER_STEP = 64 };
    charge_steps(lua, comparisons * (1 + (double)key.length / BYTES_PER_STEP));
}

int find_next_sorted_key(lua_State *lua) {
    enum { TABLE = 1, PREVIOUS, BEST };
    luaL_checktype(lua, TABLE, LUA_TTABLE);
    unwrap_proxy(lua, TABLE);
    lua_settop(lua, PREVIOUS);
    lua_pushnil(lua);

    Key previous = lua_isnil(lua, PREVIOUS) ? (Key){.type = LUA_TNIL, .string = ""}
                                            : convert_to_key(lua, PREVIOUS);
    Key best = {.type = LUA_NUMTYPES, .string = ""};
    for (lua_pushnil(lua); lua_next(lua, TABLE); lua_pop(lua, 1)) {
        Key key = convert_to_key(lua, -2);
        charge_key(lua, key, 2);
        if (compare_keys(&key, &previous) > 0 && compare_keys(&key, &best) < 0) {
            best = key;
            lua_copy(lua, -2, BEST);
        }
    }
    if (lua_isnil(lua, BEST)) return 1;
    lua_pushvalue(lua, BEST);
    lua_rawget(lua, TABLE);
    return 2;
}

// Its upvalues are the table, the sorted keys, and how many of them have been visited.
static int advance_pairs(lua_State *lua) {
    lua_Integer visited = lua_tointeger(lua, lua_upvalueindex(3));
    while (lua_rawgeti(lua, lua_upvalueindex(2), ++visited) != LUA_TNIL) {
        lua_pushinteger(lua, visited);
        lua_replace(lua, lua_upvalueindex(3));
        lua_pushvalue(lua, -1);
        if (lua_rawget(lua, lua_upvalueindex(1)) != LUA_TNIL) return 2;
        lua_pop(lua, 2); // the loop has removed this key
    }
    return 1;
}

int iterate_sorted_pairs(lua_State *lua) {
    enum { TABLE = 1, UNSORTED };
    luaL_checktype(lua, TABLE, LUA_TTABLE);
    unwrap_proxy(lua, TABLE);
    lua_settop(lua, TABLE);

    lua_newtable(lua);
    int count = 0;
    for (lua_pushnil(lua); lua_next(lua, TABLE); lua_rawseti(lua, UNSORTED, ++count))
        lua_copy(lua, -2, -1);

    Key *keys = lua_newuserdatauv(lua, (size_t)count * sizeof *keys, 0);
    double comparisons = log2(count + 1);
    for (int i = 0; i < count; i++) {
        lua_rawgeti(lua, UNSORTED, i + 1);
        keys[i] = convert_to_key(lua, -1);
        keys[i].position = i + 1;
        charge_key(lua, keys[i], comparisons);
        lua_pop(lua, 1);
    }
    qsort(keys, (size_t)count, sizeof *keys, compare_keys);

    lua_pushvalue(lua, TABLE);
    lua_createtable(lua, count, 0);
    for (int i = 0; i < count; i++) {
        lua_rawgeti(lua, UNSORTED, keys[i].position);
        lua_rawseti(lua, -2, i + 1);
    }
    lua_pushinteger(lua, 0);
    lua_pushcclosure(lua, advance_pairs, 3);
    return 1;
}

// Stack indices during a sort.
enum { LIST = 1, COMPARISON, SCRATCH };

static bool is_ordered_before(lua_State *lua, lua_Integer list_index, lua_Integer scratch_index) {
    charge_steps(lua, 4);
    lua_pushvalue(lua, COMPARISON);
    lua_geti(lua, LIST, list_index);
    lua_rawgeti(lua, SCRATCH, scratch_index);
    if (lua_isnil(lua, COMPARISON))
        lua_pushboolean(lua, lua_compare(lua, -2, -1, LUA_OPLT));
    else
        lua_call(lua, 2, 1);
    bool before = lua_toboolean(lua, -1);
    lua_settop(lua, SCRATCH);
    return before;
}

static void merge_sort(lua_State *lua, lua_Integer begin, lua_Integer end) {
    lua_Integer half = (end - begin) / 2;
    if (half < 1) return;
    merge_sort(lua, begin, begin + half);
    merge_sort(lua, begin + half, end);
    for (lua_Integer i = 0; i < half; i++) {
        lua_geti(lua, LIST, begin + i);
        lua_rawseti(lua, SCRATCH, i + 1);
    }
    for (lua_Integer left = 1, right = begin + half, to = begin; left <= half; to++) {
        if (right < end && is_ordered_before(lua, right, left))
            lua_geti(lua, LIST, right++);
        else
            lua_rawgeti(lua, SCRATCH, left++);
        lua_seti(lua, LIST, to);
    }
}

int sort_table_stably(lua_State *lua) {
    luaL_checktype(lua, LIST, LUA_TTABLE);
    if (!lua_isnoneornil(lua, COMPARISON)) luaL_checktype(lua, COMPARISON, LUA_TFUNCTION);
    lua_settop(lua, COMPARISON);
    lua_newtable(lua);
    lua_Integer length = luaL_len(lua, LIST);
    charge_steps(lua, (double)length);
    merge_sort(lua, 1, length + 1);
    return 0;
}

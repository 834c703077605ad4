// The part of Lua's library that hooks may use. Lua counts no instructions inside a C function, so
// each function that can run for long is charged its worst-case cost before it starts.
#include "runtime/engine/lua/sandbox.h"

#include <ctype.h>
#include <lualib.h>

// Runs before a library function. May charge the budget, modify the arguments or raise an error.
typedef void Guard(lua_State *lua);

typedef struct AllowedMember {
    const char *name;
    Guard *guard;
    lua_CFunction replacement;
} AllowedMember;

// Text

enum { PRINT_COST = 100 };

// Replaces a table or function at `index`, which Lua would print as an address, with its type name.
static void hide_address(lua_State *lua, int index) {
    if (!lua_istable(lua, index) && !lua_isfunction(lua, index)) return;
    lua_pushstring(lua, luaL_typename(lua, index));
    lua_replace(lua, index);
}

static void guard_tostring(lua_State *lua) {
    hide_address(lua, 1);
}

static void guard_format(lua_State *lua) {
    size_t length;
    const char *text = luaL_checklstring(lua, 1, &length);
    for (size_t offset = 0; offset < length; offset++) {
        if (text[offset] != '%') continue;
        offset += 1 + strspn(text + offset + 1, "-+ #.0123456789");
        luaL_argcheck(lua, text[offset] != 'p', 1,
                      "formatting an address is not allowed: it is nondeterministic");
    }
    for (int index = 2; index <= lua_gettop(lua); index++) hide_address(lua, index);
}

// The cost does not depend on whether the host shows the text. While a chunk loads there is no
// host.
static int print_to_host(lua_State *lua) {
    int count = lua_gettop(lua);
    for (int index = 1; index <= count; index++) hide_address(lua, index);
    luaL_Buffer text;
    luaL_buffinit(lua, &text);
    for (int index = 1; index <= count; index++) {
        if (index > 1) luaL_addchar(&text, ' ');
        luaL_tolstring(lua, index, nullptr);
        luaL_addvalue(&text);
    }
    luaL_pushresult(&text);
    const HookCall *call = get_hooks(lua)->call;
    if (!call) return 0;
    Span span = get_current_line(lua, call->hook->span);
    charge_steps(lua, PRINT_COST + (double)(span.begin + lua_rawlen(lua, -1)) / 64);
    if (call->host.print) call->host.print(call->host.caller, span, lua_tostring(lua, -1));
    return 0;
}

static void guard_rep(lua_State *lua) {
    charge_steps(lua, (double)luaL_checkinteger(lua, 2));
}

// Patterns

enum { CHARACTERS_PER_STEP = 64, MATCH_ATTEMPT_COST = 16 };

// Returns the offset of the `]` that closes the character set whose `[` is at `offset`.
static size_t find_set_end(const char *pattern, size_t length, size_t offset) {
    offset += pattern[offset + 1] == '^' ? 2 : 1;
    do offset += pattern[offset] == '%' ? 2 : 1;
    while (offset < length && pattern[offset] != ']');
    return offset;
}

// With k variable-length items, a matcher can partition n characters in (n + k choose k) ways.
static void charge_pattern(lua_State *lua, bool may_anchor) {
    size_t subject_length, length;
    luaL_checklstring(lua, 1, &subject_length);
    const char *pattern = luaL_checklstring(lua, 2, &length);

    bool anchored = may_anchor && pattern[0] == '^';
    double n = (double)subject_length, k = anchored ? 0 : 1, partition_count = anchored ? 1 : n + 1;
    for (size_t offset = 0; offset < length; offset++) {
        bool is_variable_length = false;
        switch (pattern[offset]) {
        case '[': offset = find_set_end(pattern, length, offset); break;
        case '?': partition_count *= 2; break;
        case '*':
        case '+':
        case '-': is_variable_length = true; break;
        case '%':
            offset++;
            is_variable_length = pattern[offset] == 'b' || isdigit((unsigned char)pattern[offset]);
            if (pattern[offset] == 'b') offset += 2;
            break;
        default: break;
        }
        if (is_variable_length) {
            k++;
            partition_count *= (n + k) / k;
        }
    }
    charge_steps(lua,
                 partition_count * (double)(length + MATCH_ATTEMPT_COST) / CHARACTERS_PER_STEP);
}

// Charges for an operation that scans the string at `index` once per character of the subject.
static void charge_product(lua_State *lua, int index) {
    if (lua_type(lua, 1) != LUA_TSTRING || lua_type(lua, index) != LUA_TSTRING) return;
    charge_steps(lua, (double)(lua_rawlen(lua, 1) * lua_rawlen(lua, index)) / CHARACTERS_PER_STEP);
}

static void guard_match(lua_State *lua) {
    charge_pattern(lua, true);
}

static void guard_gmatch(lua_State *lua) {
    charge_pattern(lua, false);
}

static void guard_find(lua_State *lua) {
    bool is_plain = lua_toboolean(lua, 4);
    is_plain ? charge_product(lua, 2) : charge_pattern(lua, true);
}

static void guard_gsub(lua_State *lua) {
    charge_pattern(lua, true);
    charge_product(lua, 3);
    charge_steps(lua, (double)lua_rawlen(lua, 1));
}

// Tables. A sparse table's length can be far beyond its size.

static void charge_range(lua_State *lua, int first_index, int last_index) {
    luaL_checktype(lua, 1, LUA_TTABLE);
    lua_Integer first = luaL_optinteger(lua, first_index, 1);
    lua_Integer last = luaL_optinteger(lua, last_index, luaL_len(lua, 1));
    if (last > first) charge_steps(lua, (double)((lua_Unsigned)last - (lua_Unsigned)first));
}

static void guard_range(lua_State *lua) {
    charge_range(lua, 2, 3);
}

static void guard_concat(lua_State *lua) {
    charge_range(lua, 3, 4);
}

static void guard_insert(lua_State *lua) {
    if (lua_gettop(lua) == 3) charge_range(lua, 2, 4);
}

static void guard_remove(lua_State *lua) {
    if (!lua_isnoneornil(lua, 2)) charge_range(lua, 2, lua_gettop(lua) + 1);
}

// The allow-list

static const AllowedMember base_library[] = {
    {"assert"},
    {"error"},
    {"ipairs"},
    {"next", .replacement = find_next_sorted_key},
    {"pairs", .replacement = iterate_sorted_pairs},
    {"print", .replacement = print_to_host},
    {"select"},
    {"tonumber"},
    {"tostring", guard_tostring},
    {"type"},
    {nullptr},
};

static const AllowedMember string_library[] = {
    {"byte"},
    {"char"},
    {"find", guard_find},
    {"format", guard_format},
    {"gmatch", guard_gmatch},
    {"gsub", guard_gsub},
    {"len"},
    {"lower"},
    {"match", guard_match},
    {"rep", guard_rep},
    {"reverse"},
    {"sub"},
    {"upper"},
    {nullptr},
};

static const AllowedMember table_library[] = {
    {"concat", guard_concat}, {"insert", guard_insert},
    {"move", guard_range},    {"pack"},
    {"remove", guard_remove}, {"sort", .replacement = sort_table_stably},
    {"unpack", guard_range},  {nullptr},
};

static const AllowedMember math_library[] = {
    {"abs"},  {"acos"},  {"asin"},       {"atan"}, {"ceil"},       {"cos"},
    {"exp"},  {"floor"}, {"fmod"},       {"huge"}, {"log"},        {"max"},
    {"min"},  {"modf"},  {"maxinteger"}, {"pi"},   {"mininteger"}, {"sin"},
    {"sqrt"}, {"tan"},   {"tointeger"},  {"type"}, {nullptr},
};

static int call_guarded(lua_State *lua) {
    const AllowedMember *allowed = lua_touserdata(lua, lua_upvalueindex(2));
    allowed->guard(lua);
    return lua_tocfunction(lua, lua_upvalueindex(1))(lua);
}

// Copies the library members in `list` to the table on top of the stack.
static void copy_allowed_members(lua_State *lua, lua_CFunction open, const AllowedMember *list) {
    lua_pushcfunction(lua, open);
    lua_call(lua, 0, 1);
    for (const AllowedMember *allowed = list; allowed->name; allowed++) {
        if (allowed->replacement)
            lua_pushcfunction(lua, allowed->replacement);
        else
            lua_getfield(lua, -1, allowed->name);
        if (allowed->guard) {
            lua_pushlightuserdata(lua, (void *)allowed);
            lua_pushcclosure(lua, call_guarded, 2);
        }
        lua_setfield(lua, -3, allowed->name);
    }
    lua_pop(lua, 1);
}

static void add_library(lua_State *lua, const char *name, lua_CFunction open,
                        const AllowedMember *list) {
    lua_newtable(lua);
    copy_allowed_members(lua, open, list);
    make_proxy(lua, reject_write);
    lua_setfield(lua, -2, name);
}

void library_open(lua_State *lua) {
    copy_allowed_members(lua, luaopen_base, base_library);
    add_library(lua, "math", luaopen_math, math_library);
    add_library(lua, "string", luaopen_string, string_library);
    add_library(lua, "table", luaopen_table, table_library);

    // The string metatable exposes the full string library as methods, so restrict its `__index`
    // too.
    lua_pushliteral(lua, "");
    lua_getmetatable(lua, -1);
    lua_getfield(lua, -3, "string");
    lua_setfield(lua, -2, "__index");
    lua_pop(lua, 2);
}

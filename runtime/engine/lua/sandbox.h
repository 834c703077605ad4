// Declarations shared by the files of the Lua sandbox. Private to this directory.
#pragma once

#include "runtime/engine/lua/hooks.h"

#include <lauxlib.h>
#include <lua.h>

// The remaining resource limits of the running chunk or hook.
typedef struct Budget {
    bool is_enforced;
    int64_t steps;
    size_t bytes;             // counts garbage too, so that the collector's timing does not matter
    size_t live_bytes;        // of the whole interpreter
    int64_t next_clock_check; // the clock is read when `steps` falls to this
    double deadline;          // 0 until the clock is first read
    const char *limit_error;  // the limit that the last allocation exceeded, or nullptr
    bool is_out_of_memory;    // the system allocator failed
} Budget;

// The hook call in progress.
typedef struct HookCall {
    const Hook *hook;
    DatumList arguments;
    HookHost host;
    Arena *arena;
    Datum result;
} HookCall;

struct Hooks {
    Context *context;
    lua_State *main;   // only keeps `thread` from being collected
    lua_State *thread; // runs all chunks and hooks
    Budget budget;
    Vec(const Source *) sources; // chunk N is named "#N"
    HookList *defined;           // set while a chunk runs
    HookCall *call;              // set while a hook runs
    uint64_t call_count;
    bool frozen;
    // References into the registry.
    int globals, handle_metatable, watched;
};

static inline Hooks *get_hooks(lua_State *lua) {
    return *(Hooks **)lua_getextraspace(lua);
}

// locations.c
// Returns the span of `line` in the chunk `name`, or `fallback` if no loaded chunk has that name.
Span get_chunk_line(const Hooks *hooks, const char *name, long line, Span fallback);
// Returns the innermost line of Lua that is running, or `fallback`.
Span get_current_line(lua_State *lua, Span fallback);

// budget.c. The charge_* functions raise a Lua error when the budget is exceeded.
void *budget_allocate(void *state, void *block, size_t old_size, size_t size);
void budget_start(lua_State *lua);
void charge_steps(lua_State *lua, double steps);
void charge_bytes(lua_State *lua, double bytes);

// lua_library.c: adds the allowed part of Lua's library to the table on top of the stack.
void library_open(lua_State *lua);

// iteration_order.c: deterministic versions of `pairs`, `next` and `table.sort`.
int iterate_sorted_pairs(lua_State *lua);
int find_next_sorted_key(lua_State *lua);
int sort_table_stably(lua_State *lua);

// freeze.c
// Replaces the table on top of the stack with a proxy for it whose writes call `on_write`.
void make_proxy(lua_State *lua, lua_CFunction on_write);
// If the table at `index` is a proxy, replaces it with the underlying table.
void unwrap_proxy(lua_State *lua, int index);
int reject_write(lua_State *lua);
// Makes every table reachable from the globals read-only, and records the chunks' local variables.
void freeze_globals(lua_State *lua);
// Raises an error if one of those variables has been assigned to.
void check_locals_unchanged(lua_State *lua);

// bridge.c
// Adds `qcc` and `option` to the table on top of the stack.
void bridge_open(lua_State *lua);
void push_datum(lua_State *lua, Datum datum);
// Converts the Lua value at `index`. The result is allocated in the arena of the current call.
Datum convert_to_datum(lua_State *lua, int index);

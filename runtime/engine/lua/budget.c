// Resource limits for one chunk or one hook call.
//
// Steps and bytes are counted, so a hook passes or fails identically on every machine. A few single
// instructions can be made slow (comparing long strings, probing keys chosen to collide), so there
// is also a CPU time limit, ten times the time that the counts normally allow.
#include "runtime/engine/lua/sandbox.h"

#include <time.h>

enum {
    MIB = 1 << 20,
    MAX_STEPS = 10 * 1000 * 1000,
    MAX_BYTES = 32 * MIB,
    MAX_LIVE_BYTES = 256 * MIB,
    MAX_STRING_BYTES = 64 * 1024, // bounds the cost of one comparison
    MAX_SECONDS = 1,
    STEPS_PER_TICK = 1000, // most calls end sooner, and never read the clock
};

static const char memory_limit_message[] = "used more than 32 MiB of memory";

static const char *check_limits(const Budget *budget, size_t growth, bool is_string) {
    if (growth > budget->bytes) return memory_limit_message;
    if (is_string && growth > MAX_STRING_BYTES) return "made a string of more than 64 KiB";
    if (budget->live_bytes + growth > MAX_LIVE_BYTES)
        return "the Lua state exceeds the limit of 256 MiB";
    return nullptr;
}

void *budget_allocate(void *state, void *block, size_t old_size, size_t size) {
    Budget *budget = state;
    // For a new block, Lua passes the kind of object in place of the old size.
    bool is_string = !block && old_size == LUA_TSTRING;
    if (!block) old_size = 0;

    if (budget->is_enforced && size > old_size) {
        budget->limit_error = check_limits(budget, size - old_size, is_string);
        if (budget->limit_error) return nullptr;
        budget->bytes -= size - old_size;
    }
    void *resized = nullptr;
    if (size == 0)
        free(block);
    else if ((budget->is_out_of_memory = !(resized = realloc(block, size))))
        return nullptr;
    budget->live_bytes = budget->live_bytes - old_size + size;
    return resized;
}

static void check_deadline(lua_State *lua, Budget *budget) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    double now = (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
    if (budget->deadline == 0) budget->deadline = now + MAX_SECONDS;
    if (now > budget->deadline) luaL_error(lua, "ran for more than a second");
    budget->next_clock_check = budget->steps - STEPS_PER_TICK;
}

void charge_steps(lua_State *lua, double steps) {
    Budget *budget = &get_hooks(lua)->budget;
    if (!(steps <= (double)budget->steps))
        luaL_error(lua, "exceeded the limit of 10 million steps");
    if (steps > 0) budget->steps -= (int64_t)steps;
    if (budget->steps <= budget->next_clock_check) check_deadline(lua, budget);
}

void charge_bytes(lua_State *lua, double bytes) {
    Budget *budget = &get_hooks(lua)->budget;
    if (bytes > (double)budget->bytes) luaL_error(lua, "%s", memory_limit_message);
    budget->bytes -= (size_t)bytes;
}

static void charge_tick(lua_State *lua, lua_Debug *) {
    charge_steps(lua, STEPS_PER_TICK);
}

void budget_start(lua_State *lua) {
    Budget *budget = &get_hooks(lua)->budget;
    *budget = (Budget){.is_enforced = true,
                       .steps = MAX_STEPS,
                       .bytes = MAX_BYTES,
                       .live_bytes = budget->live_bytes,
                       .next_clock_check = MAX_STEPS - STEPS_PER_TICK};
    lua_sethook(lua, charge_tick, LUA_MASKCOUNT, STEPS_PER_TICK);
}

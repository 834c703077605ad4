// Maps the lines of chunks to spans in rule files.
#include "runtime/engine/lua/sandbox.h"

Span get_chunk_line(const Hooks *hooks, const char *name, long line, Span fallback) {
    if (name[0] != '#' || line < 1 || line > INT_MAX) return fallback;
    size_t chunk = strtoul(name + 1, nullptr, 10);
    if (chunk >= hooks->sources.count) return fallback;
    return source_get_line_span(hooks->sources.items[chunk], (int)line);
}

Span get_current_line(lua_State *lua, Span fallback) {
    lua_Debug frame;
    for (int level = 0; lua_getstack(lua, level, &frame); level++)
        if (lua_getinfo(lua, "Sl", &frame) && frame.currentline > 0)
            return get_chunk_line(get_hooks(lua), frame.short_src, frame.currentline, fallback);
    return fallback;
}

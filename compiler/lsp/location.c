#include "compiler/lsp/location.h"

#include <ctype.h>
#include <strings.h>

// Returns the UTF-16 length of the character that starts with `byte`; 0 for a continuation byte.
static size_t count_code_units(char byte) {
    return (byte & 0xc0) == 0x80 ? 0 : (byte & 0xf8) == 0xf0 ? 2 : 1;
}

Position convert_offset_to_position(const Source *source, size_t offset) {
    Position position = {};
    const char *line = source->text, *end = line + offset;
    for (const char *newline; (newline = memchr(line, '\n', (size_t)(end - line)));) {
        line = newline + 1;
        position.line++;
    }
    while (line < end) position.character += count_code_units(*line++);
    return position;
}

size_t convert_position_to_offset(const Source *source, Position position) {
    const char *c = source->text;
    for (size_t line = 0; line < position.line && *c; c++) line += *c == '\n';
    for (size_t character = 0; *c && *c != '\n'; c++)
        if ((character += count_code_units(*c)) > position.character) break;
    return (size_t)(c - source->text);
}

const char *convert_uri_to_path(Arena *arena, const char *uri) {
    static const char *const prefixes[] = {"file:///", "file://localhost/", "file:/"};
    const char *c = nullptr;
    for (size_t i = 0; i < COUNT_OF(prefixes) && !c; i++)
        if (strncasecmp(uri, prefixes[i], strlen(prefixes[i])) == 0) c = uri + strlen(prefixes[i]);
    if (!c || *c == '/') return nullptr; // another scheme or another host

    Text path = {arena};
    for (c--; *c; c++) {
        char byte = *c;
        if (byte == '%' && isxdigit((unsigned char)c[1]) && isxdigit((unsigned char)c[2])) {
            byte = (char)strtol((char[]){c[1], c[2], '\0'}, nullptr, 16);
            c += 2;
        }
        if (!byte) return nullptr;
        text_add(&path, "%c", byte);
    }
    return text_get_string(&path);
}

const char *convert_path_to_uri(Arena *arena, const char *path) {
    Text uri = {arena};
    text_add(&uri, "file://");
    for (const unsigned char *c = (const unsigned char *)path; *c; c++)
        text_add(&uri, isalnum(*c) || strchr("/-._~", *c) ? "%c" : "%%%02X", *c);
    return text_get_string(&uri);
}

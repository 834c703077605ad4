// Conversions between the protocol's URIs and positions, and qcc's paths and byte offsets.
#pragma once

#include "runtime/support/source_location.h"

// Both count from 0. `character` counts UTF-16 code units.
typedef struct Position {
    size_t line, character;
} Position;

Position convert_offset_to_position(const Source *source, size_t offset);
// Clamps `position` to the end of its line, and to the end of `source`.
size_t convert_position_to_offset(const Source *source, Position position);

// Returns nullptr unless `uri` denotes a local file.
const char *convert_uri_to_path(Arena *arena, const char *uri);
// `path` must be absolute.
const char *convert_path_to_uri(Arena *arena, const char *path);

// Queries and errors on the files that a model was loaded from.
#include "runtime/onnx/source.h"

bool files_fail(const SourceFiles *files, const char *format, ...) {
    Arena *arena = files->context->arena;
    va_list arguments;
    va_start(arguments, format);
    const char *message = format_v(arena, format, arguments);
    va_end(arguments);
    return fail(files->context, "%s: %s", files->path, string_escape(arena, message));
}

bool files_contain_address(const SourceFiles *files, const void *bytes) {
    EACH (file, files->mappings)
        if ((uintptr_t)bytes - (uintptr_t)file->bytes < file->size) return true;
    return false;
}

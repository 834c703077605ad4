// Lists of globs; text.h has their syntax.
#pragma once

#include "runtime/support/text.h"
#include "runtime/support/vec.h"

static inline bool matches_any_glob(Strings globs, const char *name) {
    EACH (glob, globs)
        if (string_matches_glob(glob, name)) return true;
    return false;
}

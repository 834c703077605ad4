// Locates the running binary, so that a relocated installation finds its data files.
#pragma once

#include "runtime/support/context.h"

typedef struct InstallDirectory {
    const char
        *directory; // directory of the program or shared library, with symbolic links resolved
    bool is_library;
} InstallDirectory;

InstallDirectory find_install_directory(Arena *arena);

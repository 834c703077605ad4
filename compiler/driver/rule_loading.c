// Locating and loading the rules.
#include "compiler/driver/driver.h"
#include "runtime/support/install_directory.h"

// CMakeLists.txt makes the link in a build directory, and computes the paths of an installed copy.
const char *find_data_directory(Context *context, const char *name) {
    Arena *arena = context->arena;
    InstallDirectory installation = find_install_directory(arena);
    const char *linked = format(arena, "%s/.qcc-%s", installation.directory, name),
               *installed =
                   format(arena, "%s/%s/%s", installation.directory,
                          installation.is_library ? DATA_FROM_LIBRARY : DATA_FROM_PROGRAM, name);
    char resolved[PATH_MAX];
    return realpath(linked, resolved) || realpath(installed, resolved)
               ? format(arena, "%s", resolved)
               : installed;
}

const char *find_standard_rules_directory(Context *context) {
    return find_data_directory(context, "rules");
}

const Rules *load_rules(Driver *driver) {
    Strings paths = driver->command_line.rules;
    if (!paths.count) PUSH(driver->context->arena, paths, "std");
    return compile_rules_or_fail(driver->context, paths,
                                 find_standard_rules_directory(driver->context));
}

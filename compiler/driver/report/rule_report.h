// Reports on individual rules: `qcc explain --rule`, and the warnings about rules without effect.
#pragma once

#include "compiler/driver/driver.h"

// rule_explanation.c

// Adds a monitor for the rules that --rule names to the job's observer. False after `fail`.
bool watch_explained_rules(Driver *driver, const Rules *rules, const Model *model);
// Describes those rules in `text` and in the driver's JSON. `node_glob` may be nullptr.
void explain_rules(Driver *driver, Text *text, const Compilation *compilation,
                   const char *node_glob);

// unused_rules.c

// Adds a monitor to the job's observer, if there are rules besides the standard ones.
void watch_user_rules(Driver *driver, const Rules *rules, const Model *model);
// Warns about the watched rules that never fired, and about the globs that had no effect.
void warn_about_unused_rules(const Driver *driver, const Compilation *compilation);

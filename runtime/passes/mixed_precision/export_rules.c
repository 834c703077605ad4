// Exports the precision fallbacks and the weight formats as a rule file.
#include "runtime/passes/mixed_precision/precision_search.h"

#include <math.h>

static void append_quoted_name(Text *text, const char *name) {
    text_add(text, "\"");
    for (const char *c = name; *c; c++) {
        if (*c == '\n' || *c == '\r')
            text_add(text, *c == '\n' ? "\\n" : "\\r");
        else
            text_add(text, "%s%c", *c == '"' || *c == '\\' ? "\\" : "", *c);
    }
    text_add(text, "\"");
}

static bool can_share_rule(const NodeSetting *a, const NodeSetting *b) {
    return a->option == b->option && a->choice == b->choice && a->slot == b->slot &&
           string_equal(a->op, b->op);
}

static void append_tune_rule(Text *text, NodeSettings settings, const NodeSetting *first,
                             const char *name, const char *mode) {
    const Header *option = &first->option->header;
    if (!first->choice) text_add(text, "\n# For these nodes, %s.", option->help);
    text_add(text, "\ntune %s for %s {\n  match ", name, mode);
    for (size_t slot = 0; slot < first->slot; slot++) text_add(text, "_?, ");
    text_add(text, "y = %s(...)\n  when  name(y) in [", first->op);
    EACH_REF (setting, settings) {
        if (!can_share_rule(setting, first)) continue;
        text_add(text, "%s\n          ", setting == first ? "" : ",");
        append_quoted_name(text, setting->output_name);
    }
    text_add(text, "\n        ]\n  set   %s = ", option->name.text);
    if (first->choice)
        append_quoted_name(text, first->choice);
    else
        text_add(text, "true");
    text_add(text, "\n}\n");
}

// The rules are named `prefix`_1, `prefix`_2 and so on.
static void append_tune_rules(Text *text, NodeSettings settings, const char *prefix,
                              const char *mode) {
    int number = 0;
    EACH_REF (setting, settings) {
        const NodeSetting *first = settings.items;
        while (!can_share_rule(first, setting)) first++;
        if (first == setting)
            append_tune_rule(text, settings, first, format(text->arena, "%s_%d", prefix, ++number),
                             mode);
    }
}

const char *export_precision_rules(Arena *arena, const Compilation *compilation) {
    const Accuracy *accuracy = &compilation->accuracy;
    const char *mode = compilation->job.configuration.mode;
    Text text = {.arena = arena};
    text_add(&text, "use std\n\n# The precision fallbacks that meet this threshold. Nodes are "
                    "identified by their first output.\n");
    text_add(&text, "set min_sqnr = %s\n",
             isfinite(accuracy->min_sqnr) ? format(arena, "%.9g", accuracy->min_sqnr)
                                          : "-infinity");
    if (accuracy->min_sqnr == -INFINITY) text_add(&text, "set unusable_sqnr = -infinity\n");
    if (!accuracy->fallbacks.count) text_add(&text, "# No node fell back to a higher precision.\n");
    append_tune_rules(&text, accuracy->fallbacks, "guard", mode);
    if (compilation->weight_formats.count)
        text_add(&text,
                 "\n# The weight formats that fit the size budget.\nset default_mode = \"%s\"\n",
                 mode);
    append_tune_rules(&text, compilation->weight_formats, "format", mode);
    return text_get_string(&text);
}

// The global symbol tables. An item overrides the item of the same name in a lower layer.
#include "compiler/checker.h"
#include "runtime/engine/builtins/builtins.h"

// Compares two elements of a vector of items. Pointers to structures all have one representation,
// and the first member of every item is its Header.
static int compare_precedence(const void *left, const void *right) {
    const Header *a, *b;
    memcpy((void *)&a, left, sizeof(Header *));
    memcpy((void *)&b, right, sizeof(Header *));
    if (a->layer != b->layer) return b->layer->rank - a->layer->rank;
    int order = strcmp(a->name.span.source->path, b->name.span.source->path);
    return order ? order
                 : (a->name.span.begin > b->name.span.begin) -
                       (a->name.span.begin < b->name.span.begin);
}

void report_redefinition(Checker *checker, const char *kind, Name name, Span first) {
    if (checker->syntax->report_counts[SEVERITY_ERROR] >= MAX_DIAGNOSTICS)
        return; // skips the line search
    ERROR(checker, name.span, "%s `%s` is defined twice; the other is at %s", kind, name.text,
          span_format_location(checker->arena, first));
    LAST(checker->syntax->diagnostics).is_redefinition = true;
}

// Adds `item` to `names`, unless an item with a higher precedence has its name.
static bool define_name(Checker *checker, Header *item, const char *kind, Map *names) {
    const Header *existing = map_get(names, item->name.text);
    if (!existing)
        map_put(checker->arena, names, item->name.text, item);
    else if (existing->layer == item->layer)
        report_redefinition(checker, kind, item->name, existing->name.span);
    return !existing;
}

// Keeps only the highest-ranked item of each name in the vector `items`, and adds it to `names`.
#define RESOLVE_OVERRIDES(checker, items, kind, names)                                             \
    do {                                                                                           \
        Map *defined = names;                                                                      \
        SORT(items, compare_precedence);                                                           \
        RETAIN(item, items, define_name(checker, &item->header, kind, defined));                   \
    } while (0)

const char *format_suggestion(const Checker *checker, Suggestion nearest) {
    if (nearest.best || checker->rules->has_standard)
        return suggestion_format(checker->arena, nearest);
    return "; to build on the standard rules, write `use std`, or pass `-r std -r PATH`";
}

// Rules -------------------------------------------------------------------------------------------

static void disable_rules(Checker *checker) {
    Rules *rules = checker->rules;
    EACH (disable, checker->syntax->disables) {
        Rule *rule = map_get(&checker->rules_by_name, disable->name.text);
        if (!rule) {
            Suggestion nearest = {.misspelled = disable->name.text};
            EACH (other, rules->rules) suggestion_add_candidate(&nearest, other->header.name.text);
            ERROR(checker, disable->name.span, "there is no rule `%s`%s", disable->name.text,
                  format_suggestion(checker, nearest));
        } else if (rule->header.layer->rank <= disable->layer->rank) {
            map_put(checker->arena, &checker->disabled, disable->name.text, rule);
        }
    }
    RETAIN(rule, rules->rules, !map_get(&checker->disabled, rule->header.name.text));
}

// Functions ---------------------------------------------------------------------------------------

static Span get_function_span(const FunctionSymbol *function) {
    return function->hook ? function->hook->span : function->definition->header.name.span;
}

static void add_function(Checker *checker, const char *name, FunctionSymbol function) {
    FunctionSymbol **link = (FunctionSymbol **)map_find_or_insert(
        checker->arena, &checker->functions, name, strlen(name));
    if (!*link) PUSH(checker->arena, checker->function_names, name);
    while (*link && !(*link)->builtin && (*link)->layer->rank > function.layer->rank)
        link = &(*link)->shadowed;
    function.shadowed = *link;
    if (*link && (*link)->layer == function.layer)
        report_redefinition(checker, "function",
                            (Name){.text = name, .span = get_function_span(&function)},
                            get_function_span(*link));
    else
        *link = arena_copy(checker->arena, &function, sizeof function);
}

// Builtins rank below every layer and can be shadowed but not overridden, so that adding a builtin
// breaks no rule file.
static bool overrides_lower_layer(const FunctionSymbol *function) {
    return !function->shadowed->builtin && (function->hook || function->definition->overrides);
}

// Skips a function of a layer above `checker->layer` unless it overrides the lower one, so that an
// accidental name collision does not change the behavior of lower layers.
const FunctionSymbol *find_function_symbol(const Checker *checker, const char *name) {
    const FunctionSymbol *function = map_get(&checker->functions, name);
    while (function && function->shadowed && function->layer->rank > checker->layer->rank &&
           !overrides_lower_layer(function))
        function = function->shadowed;
    return function;
}

static void check_overrides(Checker *checker) {
    EACH (definition, checker->syntax->definitions) {
        Name name = definition->header.name;
        const FunctionSymbol *function = map_get(&checker->functions, name.text);
        while (function && function->definition != definition) function = function->shadowed;
        if (!definition->overrides || !function) continue;
        if (!function->shadowed)
            ERROR(checker, name.span, "no earlier rule set has a function `%s` to override",
                  name.text);
        else if (function->shadowed->builtin)
            ERROR(checker, name.span, "`%s` is a built-in function", name.text);
    }
}

// The standard definition is the identity, which the solver need not call.
static void find_scale_adjuster(Checker *checker) {
    const FunctionSymbol *function = map_get(&checker->functions, "adjust_scale");
    while (function && !(function->definition && function->definition->overrides))
        function = function->shadowed;
    if (!function) return;
    checker->rules->scale_adjuster = function->definition;
    if (function->definition->parameters.count != 1)
        ERROR(checker, get_function_span(function),
              "`adjust_scale` takes one parameter, the scale");
}

void define_function_symbols(Checker *checker) {
    Syntax *syntax = checker->syntax;
    for (const Builtin *builtin = builtin_next(nullptr); builtin; builtin = builtin_next(builtin)) {
        PUSH(checker->arena, checker->function_names, builtin->name);
        map_put(checker->context->arena, &checker->rules->builtins, builtin->name, (void *)builtin);
        map_put(checker->arena, &checker->functions, builtin->name,
                BOX(checker->arena, FunctionSymbol, .builtin = builtin));
    }
    EACH (definition, syntax->definitions)
        add_function(checker, definition->header.name.text,
                     (FunctionSymbol){.definition = definition, .layer = definition->header.layer});

    checker->rules->hooks = hooks_new(checker->context);
    SORT(syntax->chunks, compare_precedence);
    for (size_t end = syntax->chunks.count, first = end; end > 0;
         end = first) { // the lowest layer first
        while (first > 0 &&
               syntax->chunks.items[first - 1]->layer == syntax->chunks.items[end - 1]->layer)
            first--;
        for (size_t i = first; i < end; i++) {
            const Header *chunk = syntax->chunks.items[i];
            HookList hooks = {};
            HookError error;
            if (!hooks_load(checker->rules->hooks, chunk->name.span, &hooks, &error)) {
                ERROR(checker, error.span, "%s", error.message);
                PUSH(checker->arena, syntax->error_spans, chunk->name.span);
            }
            EACH_REF (hook, hooks)
                add_function(checker, hook->name,
                             (FunctionSymbol){.hook = hook, .layer = chunk->layer});
        }
    }
    check_overrides(checker);
    find_scale_adjuster(checker);
}

// Items -------------------------------------------------------------------------------------------

void define_item_symbols(Checker *checker) {
    Syntax *syntax = checker->syntax;
    Rules *rules = checker->rules;
    RESOLVE_OVERRIDES(checker, rules->rules, "rule", &checker->rules_by_name);
    RESOLVE_OVERRIDES(checker, rules->options, "option", &checker->options);
    RESOLVE_OVERRIDES(checker, rules->modes, "mode", &(Map){});
    RESOLVE_OVERRIDES(checker, rules->targets, "target", &(Map){});
    RESOLVE_OVERRIDES(checker, syntax->patterns, "pattern", &checker->patterns);
    RESOLVE_OVERRIDES(checker, syntax->groups, "group", &checker->groups);
    SORT(syntax->families, compare_precedence);
    RETAIN(family, syntax->families,
           define_name(checker, &family->header, family->is_trait ? "trait" : "family",
                       &rules->families));
    RESOLVE_OVERRIDES(checker, syntax->domains, "domain", &checker->domains);
    SORT(rules->settings, compare_precedence);
    SORT(rules->pins, compare_precedence);
    SORT(syntax->declarations, compare_precedence);
    disable_rules(checker);
}

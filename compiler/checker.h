// The passes of the compiler. Private to compiler/.
#pragma once

#include "compiler/compiler.h"
#include "runtime/support/suggestion.h"

// The function that a call's name resolves to. Exactly one of `builtin`, `definition` and `hook` is
// set.
typedef struct FunctionSymbol {
    const struct Builtin *builtin;
    const Definition *definition;
    const Hook *hook;
    const RuleLayer *layer;
    struct FunctionSymbol *shadowed; // the next function with the same name, in a lower layer
} FunctionSymbol;

// The global symbol tables and the state of semantic analysis.
typedef struct Checker {
    Context *context;
    Arena *arena;
    Syntax *syntax;
    Rules *rules;
    const RuleLayer *layer; // the layer of the item being checked
    Map functions, patterns, options, groups, domains, rules_by_name, disabled;
    Strings function_names, operator_names; // for suggestions
    int pattern_depth;                      // of the named patterns being checked
    size_t operator_reference_count;        // limited, since nested families expand exponentially
} Checker;

// An unnamed `...` is also a variable, identified by the operator pattern that contains it.
typedef enum VariableKind {
    VARIABLE_NAMED,
    VARIABLE_INPUTS,
    VARIABLE_ATTRIBUTES,
    VARIABLE_OPERATOR
} VariableKind;

typedef struct Variable {
    VariableKind kind;
    Name name;
    const OperatorSet *operators;
    bool in_scope, used;
} Variable;

// The variables of one item. A variable's index is its slot.
typedef struct VariableScope {
    Checker *checker;
    Vec(Variable) variables;
    const Pattern *root; // the root pattern, if the item is a rule
    bool is_example;
    bool is_quantize_rule;     // the item is a `quantize` rule
    bool can_build_nodes;      // `Op(...)` is allowed
    bool can_name_rules;       // rule names are allowed, as in an `expect` clause
    bool has_computed_targets; // see Rule
    int specificity;
    int pattern_depth; // of the named patterns that it calls
    int depth;
} VariableScope;

#define ERROR(checker, span, ...)                                                                  \
    syntax_report((checker)->syntax, SEVERITY_ERROR, span, __VA_ARGS__)
#define WARNING(checker, span, ...)                                                                \
    syntax_report((checker)->syntax, SEVERITY_WARNING, span, __VA_ARGS__)

// An editor's text, which is loaded in place of the file at `path`. That file need not exist.
typedef struct SourceBuffer {
    const char *path, *text;
    // Set by load_layers
    uint64_t device, inode; // 0 if the file does not exist
    const Source *source;   // nullptr if no path loads it
    const RuleLayer *layer;
    size_t path_index; // of the path that loads it
} SourceBuffer;
typedef Vec(SourceBuffer) SourceBuffers;

typedef struct LoadOptions {
    const char *standard_directory;
    SourceBuffers buffers;
    size_t max_entry_count; // of all directories together; 0 for no limit
} LoadOptions;

// load.c: parses the files at `paths` into layers (rule sets). Returns false after `fail`.
bool load_layers(Context *context, Syntax *syntax, Strings paths, LoadOptions options);

// compiler.c
Checker *checker_new(Context *context); // with an empty syntax tree
// Resolves and checks the loaded items, unless the syntax tree is incomplete.
CompileResult check_syntax(Checker *checker);
// Sorts `diagnostics` by file and line, and removes duplicates.
Diagnostics sort_diagnostics(Diagnostics diagnostics);

// error_recovery.c: removes the diagnostics, from index `first` on, that may be caused by text that
// error recovery skipped.
void suppress_cascading_errors(Syntax *syntax, size_t first);

// overlap.c
bool can_patterns_overlap(Context *context, const Pattern *a, const Pattern *b);
// Whether `general` matches every node that `specific` matches. Set `exclusive` for rewrite rules,
// whose patterns must account for every attribute of the node.
bool subsumes_pattern(Context *context, const Pattern *general, const Pattern *specific,
                      bool exclusive);

// symbols.c: resolves each global name to one item.
void define_function_symbols(Checker *checker);
const FunctionSymbol *find_function_symbol(const Checker *checker, const char *name); // or nullptr
void define_item_symbols(Checker *checker);
// Returns "; did you mean...", or a hint on how to load the standard rules if they are missing.
const char *format_suggestion(const Checker *checker, Suggestion nearest);
void report_redefinition(Checker *checker, const char *kind, Name name, Span first);

// operators.c: resolves the names of operators, families and traits.
void define_operator_symbols(Checker *checker);
const Operator *find_operator(const Checker *checker, const char *spelling); // or nullptr
void resolve_operators(Checker *checker, OperatorSet *set);
// Returns the value of `family` in an expression: the list of its operators, as `op(x)` spells
// them, or of its inputs.
Datum get_family_list(Arena *arena, const OperatorFamily *family);

// tables.c: reads the JSON `file`. Returns nullptr after reporting an error.
const struct Table *load_table(Checker *checker, Name file);

// check_items.c
void check_items(Checker *checker);

// check_patterns.c
int scope_add(VariableScope *scope, Variable variable);
int scope_find(VariableScope *scope, const char *name); // marks it as used; NO_SLOT if not found
void check_pattern(VariableScope *scope, Pattern *pattern);
void check_pattern_definition(Checker *checker, PatternDefinition *definition);
void check_arity(Checker *checker, const OperatorSet *set, Span span, size_t min_count,
                 size_t max_count);
// Whether any declaration of an operator in `set` has the attribute `name`. Reports an error if
// not.
bool check_attribute(Checker *checker, const OperatorSet *set, Name name);
// Reports an error unless a declaration of an operator in `set` has the single input `name`.
void check_input_name(Checker *checker, const OperatorSet *set, Name name);

// check_expressions.c
void check_expression(VariableScope *scope, Expr *expr);

// The syntax tree of rule files. The parser builds it, and the checker completes it in place by
// setting every field that follows a "Resolved" comment.
#pragma once

#include "runtime/engine/known_options.h"
#include "runtime/engine/lua/hooks.h"
#include "runtime/ir/graph.h"

#include <limits.h>

// Variables are stored in a frame on the C stack and calls may not recurse, so the variable count
// and the nesting depth are bounded.
enum { MAX_VARIABLES = 96, MAX_NESTING = 64, NO_SLOT = -1 };
// The frame of an example is on the heap, so that it can describe a whole model.
enum { MAX_EXAMPLE_VARIABLES = 16384 };

typedef struct Name {
    const char *text; // nullptr if an optional name is absent
    Span span;
} Name;
typedef Vec(Name) Names;

// Operators ---------------------------------------------------------------------------------------

typedef struct Operator {
    const char *name; // in the format of Node.op
    const char *domain, *op_type;
    Vec(const struct Declaration *) declarations; // in order of decreasing precedence
} Operator;

// `Add`, `Add | Mul`, or the name of a family.
typedef struct OperatorSet {
    Names names;
    // Resolved
    Vec(const Operator *) members;
} OperatorSet;

// Expressions -------------------------------------------------------------------------------------

// A variable in an `op` declaration, and a pseudo-attribute of a new node.
#define OUTPUT_COUNT_NAME "output_count"

typedef struct Expr Expr;

typedef struct Argument {
    Name label;       // `label: value`
    Expr *value;      // nullptr for a parameter that the call omits
    bool spread;      // `value...`
    bool names_input; // `.label = value`
} Argument;
typedef Vec(Argument) Arguments;

typedef enum ExprKind {
    EXPR_LITERAL,
    EXPR_LIST,
    EXPR_NODE, // Op(arguments) { attributes }
    EXPR_AND,
    EXPR_OR,
    EXPR_COALESCE, // a ?? b
    EXPR_IF,
    EXPR_EACH, // [first for name in second if third]
    EXPR_NAME, // the checker resolves this and EXPR_CALL to one of the kinds below
    EXPR_CALL,
    EXPR_VARIABLE,
    EXPR_OPTION,
    EXPR_FIRED, // a rule's name, in an example's `expect`
    EXPR_STORED,
    EXPR_TABLE,   // the body of a `table` item
    EXPR_BUILTIN, // operators such as + too
    EXPR_DEFINITION,
    EXPR_HOOK,
} ExprKind;

struct Expr {
    ExprKind kind;
    Span span;
    Name name;
    Datum literal;
    Arguments arguments; // the operands of every kind; a call's are resolved to parameter order
    OperatorSet operators;
    Arguments attributes;
    // Resolved
    Arguments named_inputs;   // the `.name = value` arguments of a node, removed from `arguments`
    const Expr *output_count; // of a node, removed from `attributes`; or nullptr
    const char *failure_message; // reported if this condition is false and has no reason of its own
    int slot; // of the variable; for a family, of the variable that holds the matched member
    union {
        const struct Option *option;
        const struct Rule *rule;
        const struct Builtin *builtin;
        const struct Definition *definition;
        const Hook *hook;
        const struct Table *table;
    };
};
typedef Vec(Expr *) Exprs;

// Patterns ----------------------------------------------------------------------------------------

typedef struct Pattern Pattern;
typedef Vec(Pattern *) Patterns;

typedef enum PatternKind { PATTERN_ANY, PATTERN_LITERAL, PATTERN_NODE, PATTERN_CALL } PatternKind;

// The pattern of an attribute, or of an input that is selected by its declared name.
typedef struct NamedPattern {
    Name name; // absent for `...`, which matches the remaining attributes
    Pattern *pattern;
} NamedPattern;
typedef Vec(NamedPattern) NamedPatterns;

struct Pattern {
    PatternKind kind;
    Span span;
    Name name;
    bool optional; // x?
    bool variadic; // x...

    Exprs constraints; // x: const float, resolved to calls on the variable
    bool has_shape;
    Patterns shape;
    Datum literal;

    bool shared; // the node may have consumers outside the pattern
    OperatorSet operators;
    Name callee;     // of a PATTERN_CALL: a named pattern
    Patterns inputs; // or its arguments
    NamedPatterns named_inputs, attributes;

    // Resolved
    int slot;
    bool repeats;             // the variable is already bound, so this tests for equality
    int member_slot;          // holds the matched operator's name
    int first_slot, end_slot; // the range of slots that this pattern binds
    int output;               // of a target of `rewrite`: the root output that it names, or NO_SLOT
    const struct PatternDefinition *definition; // of `callee`
};

// Items -------------------------------------------------------------------------------------------

// A rule set: one -r argument, or the files that a `use` imports. A higher rank takes precedence.
typedef struct RuleLayer {
    int rank;
    bool is_standard;
} RuleLayer;

// The modifiers that may follow an item's name.
typedef struct Modifiers {
    Names modes, targets; // empty for all
    int since, until;     // inclusive opset range
    int to;               // the target opset of an `upgrade` rule
    int priority;
    bool once, commutative;
    Span span;
} Modifiers;
#define NO_MODIFIERS ((Modifiers){.until = INT_MAX})

// The fields that all items share.
typedef struct Header {
    Name name;
    const RuleLayer *layer;
    Modifiers modifiers;
    const char *help;
} Header;

// A named set of operators. A `family` lists its members. A `trait` is an open family, which an
// operator joins in its declaration.
typedef struct OperatorFamily {
    Header header;
    OperatorSet operators;
    bool is_trait;
    bool applies_to_inputs; // `trait Name(input)`
    // Resolved
    Strings inputs; // "Operator.input" for each input that has the trait
} OperatorFamily;

typedef enum ClauseKind {
    CLAUSE_MATCH,
    CLAUSE_EACH,
    CLAUSE_WHEN,
    CLAUSE_LET,
    CLAUSE_REWRITE,
    CLAUSE_SAVES,
    CLAUSE_BECAUSE,
    CLAUSE_SET,
    CLAUSE_FACT, // set analysis(detail) = value
    CLAUSE_REQUIRE,
    CLAUSE_FOLD,
    CLAUSE_MEANS,
    CLAUSE_SHARED,
    CLAUSE_ELEMENTS,
    CLAUSE_BINDS,
    CLAUSE_INPUT,
    CLAUSE_GRAPH,
    CLAUSE_EXPECT,
    CLAUSE_KIND_COUNT,
} ClauseKind;

typedef struct Clause {
    ClauseKind kind;
    Span span;        // of the keyword
    Patterns targets; // the left-hand side of `=`
    Pattern *pattern;
    Expr *value;
    Expr *detail; // the expression after `else`; the range of an `input`
    // Resolved
    const struct Option *option;
    // How a `match` or `each` clause after the first finds its node, from the variable
    // `anchor_slot`: it is the producer if `anchor_depth` is 0, and otherwise that many consumers
    // downstream.
    int anchor_slot, anchor_depth;
    bool is_rewritten; // a `rewrite` clause replaces an output of that node
} Clause;
typedef Vec(Clause) Clauses;

// The stage of a rule. A rule consists of a header and clauses in braces.
typedef enum Stage {
    STAGE_INTERFACE,
    STAGE_UPGRADE,
    STAGE_PREPARE,
    STAGE_BALANCE,
    STAGE_LIFT,
    STAGE_TUNE,
    STAGE_KEEP,
    STAGE_QUANTIZE,
    STAGE_LOWER,
    STAGE_TIDY,
    STAGE_MEASURE,
    STAGE_OBSERVE,
    STAGE_FORBID,
    STAGE_WARN,
    STAGE_INFER, // runs whenever an analysis is queried
    STAGE_COUNT,
} Stage;

typedef struct Rule {
    Header header;
    Stage stage;
    Clauses clauses; // the first is `match`
    int position;    // index among the rules of its file
    // Resolved
    const struct Definition *analysis; // whose facts an `infer` rule sets
    int specificity;
    bool has_computed_targets; // its `rewrite` clause names a variable of a `let`
    size_t index;              // in Rules.rules
} Rule;
typedef Vec(const Rule *) RuleList;

// A mode, a target, an example, or a top-level `set`.
typedef struct ConfigItem {
    Header header;
    Name base; // the mode that this mode extends, if any
    Clauses clauses;
    // Resolved
    size_t variable_count;
} ConfigItem;
typedef Vec(ConfigItem *) ConfigItems;

typedef struct Parameter {
    Name name;
    bool optional, variadic;
    Expr *value; // the type of an input or output; the default of an attribute or a parameter
    // Resolved, for an attribute
    AttributeKind kind;
    bool is_required;
    bool holds_type; // an integer that is exposed to rules as an element type
    Datum default_value;
} Parameter;
typedef Vec(Parameter) ParameterList;

// One item of a `traits` clause: `Name`, or `Name(inputs)`.
typedef struct TraitUse {
    Name name;
    Names inputs;
} TraitUse;
typedef Vec(TraitUse) TraitUses;

// An `op` declaration. The variables of its expressions are the inputs, the attributes, and
// `output_count`.
typedef struct Declaration {
    Header header;
    OperatorSet operators;
    ParameterList inputs, attributes, outputs;
    Clauses clauses;
    TraitUses traits;
} Declaration;

typedef enum Direction { DIRECTION_NONE, DIRECTION_FORWARD, DIRECTION_BACKWARD } Direction;

// A `def`, a `table` or an `analysis`.
typedef struct Definition {
    Header header;
    ParameterList parameters;
    Expr *body;
    bool overrides; // also replaces the definition that lower-ranked rule sets call
    // Of an analysis, whose `body` is the fact about a value for which no rule sets one
    Direction direction;
    Expr *description; // formats the fact for `qcc explain`; or nullptr
} Definition;

// A `pattern` item.
typedef struct PatternDefinition {
    Header header;
    Names parameters;
    Patterns alternatives;
    // Resolved
    int *parameter_slots;  // for each alternative, the slot of each parameter, or NO_SLOT
    OperatorSet operators; // of the alternatives
    bool can_match_any;    // some alternative is not a node
    int depth;             // of the named patterns within it
    int specificity;       // the lowest of an alternative
    enum { PATTERN_UNCHECKED, PATTERN_BEING_CHECKED, PATTERN_CHECKED } state;
} PatternDefinition;

typedef struct Option {
    Header header;
    Exprs choices; // as written: the name of a kind, or literals
    Expr *default_value;
    Span kind_span; // of the choices
    // Resolved; `choices` is then empty unless they are literals
    DatumKind kind;
    size_t index;  // in Rules.options
    bool is_known; // read by C code; see known_options.h
} Option;

// Overrides the arguments of annotation builtins for the values whose names match the glob in
// `header.name`.
typedef struct Pin {
    Header header;
    Arguments arguments;
} Pin;

// All items of the loaded rule files, except those that are overridden or disabled.
typedef struct Rules {
    Vec(Rule *) rules; // in the order in which they are tried
    Vec(Option *) options;
    const Option *known_options[KNOWN_OPTION_COUNT]; // nullptr where undeclared
    Vec(Pin *) pins;
    Vec(const Definition *) analyses;
    ConfigItems modes, targets, settings, examples;
    Map operators;                    // by Operator.name
    Map families;                     // families and traits, by name
    Map builtins;                     // by name, for calls from hooks
    const Definition *scale_adjuster; // the override of `adjust_scale`, or nullptr
    Hooks *hooks;
    bool has_standard;
} Rules;

const char *get_stage_name(Stage stage);
// Whether the rules of `stage` replace nodes, as opposed to annotating or checking them.
bool is_rewrite_stage(Stage stage);
// Whether the rules of `stage` end in `because`. Each reports its reason independently of the
// others.
bool is_diagnostic_stage(Stage stage);

// Returns the first clause of `kind`, or nullptr.
const Clause *find_clause(Clauses clauses, ClauseKind kind);
const Pattern *get_root_pattern(const Rule *rule);

// Whether a `pin` names `value` in full, rather than by a wildcard.
bool is_pinned_by_name(const Rules *rules, const Value *value);

const Option *rules_find_option(const Rules *rules, const char *name);
const ConfigItem *find_config_item(ConfigItems items, const char *name);
// Returns the name of the mode that `mode` extends, or else `mode`.
const char *get_base_mode(const Rules *rules, const char *mode);
// Whether `names` contains `name` or is empty.
bool is_name_allowed(Names names, const char *name);

// Returns the declaration of `op` for opset `version` of its domain, or nullptr. A `version` of 0
// matches any declaration.
const Declaration *find_operator_declaration(const Operator *op, int version);
const Parameter *find_declared_attribute(const Declaration *declaration, const char *name);
// Returns the index of the input `name`, or NO_SLOT.
int find_declared_input(const Declaration *declaration, const char *name);
// Returns the member of `set` whose name, in the format of Node.op, is `name`; or nullptr.
const Operator *find_member_operator(const OperatorSet *set, const char *name);

// Internal operators, which have no opset and are never written to a model file.
#define OP_QUANTIZE "Q"
#define OP_DEQUANTIZE "DQ"
#define OP_DYNAMIC_QUANTIZE "DynamicQ"
#define OP_CONVERT "Convert"
#define OP_PORT "Port"
#define OP_INPUT "Input"
#define OP_OUTPUT "Output"
bool op_is_internal(const char *op);

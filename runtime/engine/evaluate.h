// Evaluating the expressions of rules.
#pragma once

#include "runtime/engine/engine.h"

// The effect of an `Op(...)` expression.
typedef enum BuildMode {
    BUILD_NOTHING, // it is a rule error
    BUILD_NODES,
    BUILD_ANNOTATION, // it repeats the root, with quantization specs for its inputs
} BuildMode;

// The reason why an evaluation ended early.
typedef struct EvalFailure {
    const char *message; // nullptr unless the evaluation has failed
    Span span;
    bool is_rule_error; // a rule error, as opposed to a match failure
    bool is_violation;  // a node does not satisfy its declaration
} EvalFailure;

// A new node that does not satisfy its declaration. That is an error only if the node is used.
typedef struct Violation {
    const Node *node;
    Span span; // of the expression that built it
    const char *message;
} Violation;

// A change to a subgraph of the root, which is applied with the rewrite.
typedef struct SubgraphEdit {
    Graph *graph; // nullptr if there is no edit
    // Of `specialize`: where the new node holds a graph with only the remaining inputs and outputs.
    // It is nullptr for `inline`.
    Graph **preview;
    Value *input, *value; // an input to remove, and what replaces it; or nullptr
    Use *output;          // an output to remove, or nullptr
} SubgraphEdit;

// The state of one evaluation, including the nodes that it builds. Discarding it leaves the model
// unchanged.
typedef struct EvalContext {
    Engine *engine;
    Context *context;
    Arena *arena;
    const Rule *rule; // or nullptr
    Node *root;       // or nullptr

    BuildMode build_mode;
    int opset; // of the default domain, for new nodes
    bool no_fold;
    Nodes built;
    Vec(Violation) violations;
    SubgraphEdit subgraph_edit;
    const struct QuantSpec **input_specs; // by input slot of the root, once it is annotated

    bool in_hook;
    int depth;
    size_t steps;
    uint64_t random_state;
    EvalFailure failure;
} EvalContext;

// The variables of a rule, a declaration or a function. Each is bound before it is read.
typedef Datum Frame[MAX_VARIABLES];

EvalContext eval_context_new(Engine *engine, Node *root, BuildMode build_mode);

static inline bool eval_has_failed(const EvalContext *eval) {
    return eval->failure.message != nullptr;
}

// These record a match failure or a rule error, unless `eval` has already failed, and return none.
PRINTF_LIKE(2) Datum reject_match(EvalContext *eval, const char *format, ...);
PRINTF_LIKE(2) Datum raise_rule_error(EvalContext *eval, const char *format, ...);

// Like reject_match, for an expression of a declaration that shows its node to be invalid.
PRINTF_LIKE(2) Datum reject_node(EvalContext *eval, const char *format, ...);
// Records a match failure if `datum` is unknown, where `subject` needs a value. Returns false if
// `eval` has failed.
bool require_known(EvalContext *eval, Datum datum, const char *subject);

// Adds `steps` to the step count; exceeding MAX_STEPS is a rule error. Returns false if `eval` has
// failed.
bool add_steps(EvalContext *eval, size_t steps);

// If `eval` has a rule error, reports it with `fail` and returns false.
bool ensure_no_rule_error(const EvalContext *eval);

// Evaluates `expr`. Returns none if `eval` has failed.
Datum evaluate(EvalContext *eval, Frame frame, const Expr *expr);
// Like evaluate, but a node that produces the result has `count` outputs. A `count` of 0 selects
// the operator's default.
Datum evaluate_outputs(EvalContext *eval, Frame frame, const Expr *expr, size_t count);
Datum evaluate_hook(EvalContext *eval, const Hook *hook, DatumList arguments);
// Evaluates the arguments into a list, with spreads expanded.
DatumList evaluate_list(EvalContext *eval, Frame frame, Arguments arguments);

// Binds the variables of a `let` or `graph` clause.
void bind_clause(EvalContext *eval, Frame frame, const Clause *clause);
// Evaluates a `when` or `require` clause. If it is false, records a match failure with its reason.
bool test_clause(EvalContext *eval, Frame frame, const Clause *clause);

// options.c

// Returns the value of `option`, with the settings of `eval->root` applied.
Datum evaluate_option(EvalContext *eval, const Option *option);
// Returns `value` as the kind of `option`; raises a rule error if it is not of that kind.
Datum validate_option_value(EvalContext *eval, const Option *option, Datum value);
// Applies the flags of the engine's configuration. Returns false after `fail`.
bool options_configure(Engine *engine);

// build.c

Datum build_node(EvalContext *eval, Frame frame, const Expr *expr, size_t output_count);
// Converts `datum` to a graph value. Numbers and lists become constants, of type `element` unless
// that is DTYPE_UNKNOWN.
Value *build_value(EvalContext *eval, Datum datum, DType element);

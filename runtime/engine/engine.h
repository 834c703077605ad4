// One application of compiled rules to a model: the mode, the target and the options.
#pragma once

#include "runtime/engine/ast.h"

typedef struct Engine Engine;

// A per-node option value, set by a `tune` rule.
typedef struct Setting {
    const Option *option;
    Datum value;
    const struct Setting *next;
} Setting;

// An option's value from the command line.
typedef struct Flag {
    const char *option, *value;
    const char *spelling; // as the user typed it
} Flag;

typedef struct Configuration {
    const char *mode, *target;
    bool has_samples;
    bool has_text; // the samples are for a causal language model
    Vec(Flag) flags;
} Configuration;

bool configuration_has_flag(const Configuration *configuration, KnownOption id);

typedef struct Replacement {
    Value *original, *value;
} Replacement;

// A planned change to the graph.
typedef struct Rewrite {
    const Rule *rule; // nullptr if an `op` declaration folds or decomposes the node
    Nodes matched;    // the root, then the nodes that are removed with it
    Nodes shared;     // matched nodes that may have other consumers
    Nodes built;      // in topological order; not yet inserted into a graph
    Nodes replaced;   // the producers of the original values
    Vec(Replacement) replacements;
    int opset; // of the built nodes; differs from the model's during an upgrade
} Rewrite;

// Callbacks for tools that trace a run. Each may be nullptr.
typedef struct Observer {
    void (*before_rewrite)(void *user, const Engine *engine, const Rewrite *rewrite);
    void (*after_stage)(void *user, const Engine *engine, Stage stage);
    // `node` is about to be removed, because `equal_value` and its siblings replace its outputs.
    void (*before_merge)(void *user, const Node *node, const Value *equal_value);
    // A hook called `print` at `span`.
    void (*on_print)(void *user, Span span, const char *text);
    void *user;
    struct RuleMonitor *monitor; // see rule_monitor.h; may be nullptr
    bool is_on_copy;             // the engine's model is not the one that the run will write
} Observer;

// The properties of the machine and the runtime on which qcc runs models, for the `host_` builtins.
typedef struct HostQueries {
    bool (*has_saturating_kernels)();
    // Runs an operator on f32 zeros. Returns false, without an error, if the runtime cannot.
    bool (*infer_shape)(Context *context, const Operator *op, int opset, Shape input,
                        Shape *output);
} HostQueries;

struct Engine {
    Context *context;
    const Rules *rules;
    Model *model; // a pass that works on a snapshot stores the snapshot here
    Configuration configuration;
    const char *base_mode; // whose rules and settings apply too; the mode itself if it extends none
    Observer observer;

    // If not nullptr, a builtin that finds no statistics for a value appends the value to this
    // list, to request them.
    Values *statistics_requests;

    struct OptionState *options; // by Option.index
    size_t *fired;               // application counts, by Rule.index
    bool *disabled;              // rules that this run must not apply, by Rule.index
    bool *pinned;                // whether each pin has matched a value
    Map *frozen_graphs;          // the subgraphs that `prepare` leaves alone, by Graph.source
    Map *host_shapes;            // cached results of the builtin `host_shape`
};

// Creates an engine and validates `configuration` against `rules`. Returns nullptr after `fail`.
Engine *engine_new(const Rules *rules, Model *model, Configuration configuration);
// Like engine_new, but does not configure the options or validate the mode and target.
Engine *engine_new_unchecked(const Rules *rules, Model *model, Configuration configuration);
// Like engine_new, for queries about the target only: no mode is active, and `require` clauses are
// not checked.
Engine *engine_new_without_mode(const Rules *rules, Model *model, Configuration configuration);
// Returns a copy of `engine` that works on `model`, with no callbacks. It shares the `fired`
// counts, and is allocated in the arena of `model`.
Engine *engine_for_model(const Engine *engine, Model *model);
// Like engine_for_model, with a snapshot of `model` and its own `fired` counts.
Engine *engine_fork(const Engine *engine, const Model *model);
// Checks the target's `require` clauses, with the settings of `node` unless it is nullptr. Returns
// false after `fail`, whose message begins with `message_prefix`.
bool engine_check_target(Engine *engine, Node *node, const char *message_prefix);

// Returns the value of option `id`; none if no rule file declares it, or after `fail`.
Datum get_option(Engine *engine, KnownOption id);
bool get_bool_option(Engine *engine, KnownOption id);
double get_number_option(Engine *engine, KnownOption id, double default_value);
Strings get_list_option(Engine *engine, KnownOption id);
// Like get_option, with the settings of `node` applied.
Datum get_node_option(Engine *engine, Node *node, KnownOption id);

// Whether `modes` is empty, or has the current mode or the one that it extends.
bool engine_has_mode(const Engine *engine, Names modes);
// Whether the `for` and `on` lists in `modifiers` allow the current mode and target.
bool engine_enables(const Engine *engine, const Modifiers *modifiers);

// Returns the declaration of the operator of `node` at the model's opsets, or nullptr.
const Declaration *engine_find_declaration(const Engine *engine, const Node *node);

// Adds the domain of `node`, which was built from a declaration, to the model's opset imports.
void engine_import_domain(const Engine *engine, const Node *node);

// Calls the observer's `after_stage` callback.
void engine_end_stage(const Engine *engine, Stage stage);

// Returns a printable description of `node` for messages.
const char *format_node_label(Arena *arena, const Node *node);

#include "runtime/passes/evaluate/output_selection.h"

#include "runtime/support/flag_usage.h"
#include "runtime/support/globs.h"

enum {
    MAX_INNER_VALUES = 64,    // for one output
    MAX_ADJUSTMENT_DEPTH = 4, // depth of the elementwise nodes between a projection and its output
};

typedef struct Selector {
    const Model *model;
    Arena *arena;
    const OperatorTraits *traits;
    Map varying; // the values that depend on the elements of a float activation
    OutputSelection *selection;
} Selector;

bool node_has_trait(const Node *node, Strings operators) {
    EACH (op, operators)
        if (node && string_equal(op, node_get_op_type(node))) return true;
    return false;
}

static bool may_be_float(const Value *value) {
    return dtype_is_float(value->type.element) || !value->type.element;
}

static bool depends_on_selection(const Selector *selector, const Value *value) {
    return map_get_by_address(&selector->selection->post_selection_values, value);
}

// Data flow ---------------------------------------------------------------------------------------

static void trace_graph(Selector *selector, const Graph *graph) {
    const OperatorTraits *traits = selector->traits;
    EACH_NODE (node, graph) {
        bool varies = false, is_post_selection = false;
        Values sources = {};
        for (size_t slot = 0; slot < node->input_count; slot++)
            PUSH(selector->arena, sources, node_get_input(node, slot));
        EACH_SUBGRAPH (body, node) {
            trace_graph(selector, body);
            EACH (output, body->outputs) PUSH(selector->arena, sources, output->value);
        }
        EACH (source, sources) {
            if (!source || source->constant || node_has_trait(node, traits->shape_only)) continue;
            varies |= may_be_float(source) || map_get_by_address(&selector->varying, source);
            is_post_selection |= depends_on_selection(selector, source);
        }
        is_post_selection |= varies && node_has_trait(node, traits->selection);
        selector->selection->is_stochastic |= node_has_trait(node, traits->stochastic);
        for (size_t slot = 0; slot < node->output_count; slot++) {
            Value *output = node->outputs[slot];
            if (output && varies)
                map_put_by_address(selector->arena, &selector->varying, output, output);
            if (output && is_post_selection)
                map_put_by_address(selector->arena, &selector->selection->post_selection_values,
                                   output, output);
        }
    }
}

// The first value, from `value` backwards, that is not a rearrangement of another.
static const Value *skip_data_movement(const Selector *selector, const Value *value) {
    while (node_has_trait(value->producer, selector->traits->pass_through) &&
           node_get_input(value->producer, 0))
        value = node_get_input(value->producer, 0);
    return value;
}

// The node that computes the value, rearrangements aside. May be nullptr.
static const Node *find_computing_node(const Selector *selector, const Value *value) {
    return skip_data_movement(selector, value)->producer;
}

static bool is_evaluable(const Selector *selector, const Value *value) {
    return may_be_float(value) && !depends_on_selection(selector, value) && !value->name_is_hint &&
           !node_has_trait(find_computing_node(selector, value), selector->traits->container);
}

static bool feeds_selection_operator(const Selector *selector, const Value *value) {
    EACH_USE (use, value)
        if (node_has_trait(use->node, selector->traits->selection)) return true;
    return false;
}

// Appends the last evaluable values before `output`, and returns whether every layer that affects
// the output before a decision is covered by them. The floats between two decisions go to
// `post_selection_proxies`.
static bool find_proxies(const Selector *selector, Value *output, Values *proxies,
                         Values *post_selection_proxies) {
    bool is_complete = true;
    Map visited = {};
    Values pending = {};
    PUSH(selector->arena, pending, output);
    for (size_t i = 0; i < pending.count; i++) {
        Value *value = pending.items[i];
        const Node *node = value ? value->producer : nullptr;
        if (!node || value->constant || map_get_by_address(&visited, value)) continue;
        map_put_by_address(selector->arena, &visited, value, value);
        if (!map_get_by_address(&selector->varying, value)) continue;
        if (is_evaluable(selector, value)) {
            PUSH(selector->arena, *proxies, value);
            continue;
        }
        is_complete &= !value->name_is_hint || !dtype_is_float(value->type.element) ||
                       depends_on_selection(selector, value) ||
                       node_has_trait(node, selector->traits->pass_through);
        EACH_SUBGRAPH (body, node) is_complete &= !body->first;
        if (value != output && dtype_is_float(value->type.element) && !value->name_is_hint &&
            feeds_selection_operator(selector, value))
            PUSH(selector->arena, *post_selection_proxies, value);
        for (size_t slot = 0; slot < node->input_count; slot++)
            PUSH(selector->arena, pending, node_get_input(node, slot));
    }
    return is_complete;
}

// Appends the signals that were concatenated into the values, and into those in turn.
static void find_parts(const Selector *selector, Values *values) {
    for (size_t i = 0; i < values->count && values->count < MAX_INNER_VALUES; i++) {
        const Node *node = find_computing_node(selector, values->items[i]);
        if (!node_has_trait(node, selector->traits->concatenating)) continue;
        for (size_t slot = 0; slot < node->input_count; slot++) {
            Value *part = node_get_input(node, slot);
            if (part && dtype_is_float(part->type.element) && !part->name_is_hint &&
                map_get_by_address(&selector->varying, part))
                PUSH(selector->arena, *values, part);
        }
    }
}

// Caches ------------------------------------------------------------------------------------------

// By its name, or because it extends an input of the model that has at least three axes.
static bool is_probable_cache(const Selector *selector, const Value *output) {
    if (matches_any_glob(selector->traits->cache_names, output->name)) return true;
    const Node *node = find_computing_node(selector, output);
    const Value *past =
        node_has_trait(node, selector->traits->concatenating) && node_get_input(node, 0)
            ? skip_data_movement(selector, node_get_input(node, 0))
            : nullptr;
    return past && !past->producer && !past->constant && past->type.rank >= 3 &&
           past->type.rank == output->type.rank;
}

static void mark_dependencies(const Selector *selector, Values pending, Map *nodes) {
    for (size_t i = 0; i < pending.count; i++) {
        Node *node = pending.items[i] ? pending.items[i]->producer : nullptr;
        if (!node || map_get_by_address(nodes, node) ||
            node_has_trait(node, selector->traits->shape_only))
            continue;
        map_put_by_address(selector->arena, nodes, node, node);
        for (size_t slot = 0; slot < node->input_count; slot++)
            PUSH(selector->arena, pending, node_get_input(node, slot));
        EACH_SUBGRAPH (body, node)
            EACH (output, body->outputs) PUSH(selector->arena, pending, output->value);
    }
}

// A cache may be ignored only if another output depends on it, and so shows its error.
static void mark_caches(const Selector *selector) {
    const Graph *graph = selector->model->graph;
    Values others = {};
    EACH (output, graph->outputs)
        if (!is_probable_cache(selector, output->value))
            PUSH(selector->arena, others, output->value);
    Map is_needed = {};
    mark_dependencies(selector, others, &is_needed);
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const Value *output = graph->outputs.items[i]->value;
        const Node *node = find_computing_node(selector, output);
        if (!is_probable_cache(selector, output)) continue;
        // The model may read the new entries instead of the extended cache.
        bool is_covered = !node || map_get_by_address(&is_needed, node);
        if (!is_covered && node_has_trait(node, selector->traits->concatenating)) {
            const Value *entries = node_get_input(node, node->input_count - 1);
            is_covered =
                entries && map_get_by_address(&is_needed, find_computing_node(selector, entries));
        }
        if (is_covered) selector->selection->scores.items[i].role = SCORE_CACHE;
    }
}

// Classification ----------------------------------------------------------------------------------

static const Node *find_consumer(const Value *value, Strings operators) {
    EACH_USE (use, value)
        if (node_has_trait(use->node, operators) && use == use->node->inputs) return use->node;
    return nullptr;
}

static bool is_projection(const Selector *selector, const Value *value, int depth) {
    const Node *node = value ? find_computing_node(selector, value) : nullptr;
    if (node_has_trait(node, selector->traits->projection)) return true;
    if (!node || depth == MAX_ADJUSTMENT_DEPTH ||
        !node_has_trait(node, selector->traits->logit_adjustment))
        return false;
    for (size_t slot = 0; slot < node->input_count; slot++)
        if (is_projection(selector, node_get_input(node, slot), depth + 1)) return true;
    return false;
}

static void classify_value(const Selector *selector, const Value *value, Score *score) {
    const OperatorTraits *traits = selector->traits;
    const Node *producer = find_computing_node(selector, value), *axis_owner = nullptr;
    int rank = value->type.rank;
    int64_t width = value->dims && rank > 0 ? value->dims[rank - 1] : -1;
    score->class_axis = -1;
    if (node_has_trait(producer, traits->probability)) {
        bool is_distribution = node_has_trait(producer, traits->distribution);
        score->kind = is_distribution ? VALUE_DISTRIBUTION : VALUE_PROBABILITIES;
        if (is_distribution && producer == value->producer) axis_owner = producer;
    } else if (node_has_trait(producer, traits->log_distribution)) {
        score->kind = VALUE_LOGITS;
        if (producer == value->producer) axis_owner = producer;
    } else if ((axis_owner = find_consumer(value, traits->distribution))) {
        score->kind = VALUE_LOGITS;
    } else if (matches_any_glob(traits->logit_names, value->name) && rank != 1 &&
               !find_consumer(value, traits->probability)) {
        score->kind = VALUE_LOGITS;
        if (rank > 3 && width < MIN_UNNAMED_CLASSES) score->class_axis = 1; // a map for each class
    } else if ((axis_owner = find_consumer(value, traits->classification))) {
        score->kind = VALUE_CLASS_SCORES;
    } else if ((width < 0 || width >= MIN_UNNAMED_CLASSES) && is_projection(selector, value, 0)) {
        score->kind = VALUE_POSSIBLE_LOGITS;
    }
    if (axis_owner) score->class_axis = traits->get_class_axis(traits->user, axis_owner);
}

static void add_logit_source(const Selector *selector, const Value *value, size_t score_index) {
    const Node *node = find_computing_node(selector, value);
    const Value *logits = node_get_input(node, 0);
    if (!logits || !logits->producer || logits->constant || logits->name_is_hint) return;
    LogitSource source = {.score = {.name = logits->name, .class_axis = -1},
                          .score_index = score_index};
    if (node_has_trait(node, selector->traits->distribution)) {
        source.score.kind = VALUE_CLASS_SCORES;
        source.score.class_axis = selector->traits->get_class_axis(selector->traits->user, node);
    }
    PUSH(selector->arena, selector->selection->logit_sources, source);
}

// Selection ---------------------------------------------------------------------------------------

// The suffixes of a glob, and the kinds that they impose.
static const struct KindSuffix {
    const char *text;
    ValueKind kind;
} kind_suffixes[] = {{":kl", VALUE_KL_ONLY}, {":sqnr", VALUE_SIGNAL}};
typedef struct KindSuffix KindSuffix;

static void override_kind(Score *score, const KindSuffix *suffix) {
    if (!suffix) return;
    score->kind = suffix->kind;
    score->class_axis = -1;
}

static void evaluate_value(const Selector *selector, const Value *value, const Value *output,
                           const KindSuffix *suffix) {
    Scores *scores = &selector->selection->scores;
    Score *score = (Score *)scores_find(*scores, value->name);
    if (score && score->role == SCORE_EVALUATED) return;
    if (!score) {
        PUSH(selector->arena, *scores, (Score){.name = value->name, .proxy_for = output->name});
        score = &LAST(*scores);
        classify_value(selector, value, score);
    }
    score->role = SCORE_EVALUATED;
    override_kind(score, suffix);
    if (score->kind == VALUE_DISTRIBUTION || score->kind == VALUE_PROBABILITIES)
        add_logit_source(selector, value, (size_t)(score - scores->items));
}

// Such a value is evaluated only if a layer after a decision changes.
static void add_post_selection_proxy(const Selector *selector, const Value *value,
                                     const Value *output) {
    OutputSelection *selection = selector->selection;
    if (scores_find(selection->scores, value->name)) return;
    PUSH(selector->arena, selection->post_selection_floats, selection->scores.count);
    PUSH(selector->arena, selection->scores,
         (Score){.name = value->name, .role = SCORE_UNSELECTED, .proxy_for = output->name});
    classify_value(selector, value, &LAST(selection->scores));
}

static void select_output(const Selector *selector, size_t index, const KindSuffix *suffix) {
    OutputSelection *selection = selector->selection;
    Value *output = selector->model->graph->outputs.items[index]->value;
    Score *score = &selection->scores.items[index];
    Values values = {}, post_selection_proxies = {};
    if (is_evaluable(selector, output)) {
        PUSH(selector->arena, values, output);
    } else {
        score->role = SCORE_PROXIED;
        override_kind(score, suffix);
        bool is_complete = find_proxies(selector, output, &values, &post_selection_proxies);
        // Unlike a ranking, a top class changes only as often as its scores say.
        if (node_has_trait(find_computing_node(selector, output),
                           selector->traits->classification) &&
            !may_be_float(output))
            score->role = SCORE_EVALUATED;
        if (!is_complete && may_be_float(output) && !depends_on_selection(selector, output))
            PUSH(selector->arena, values, output); // a container, as its flattened elements
        else if (!is_complete)
            PUSH(selector->arena, selection->unmeasurable, output->name);
        if (may_be_float(output) && depends_on_selection(selector, output))
            PUSH(selector->arena, selection->post_selection_floats, index);
    }
    if (!suffix || suffix->kind != VALUE_KL_ONLY) find_parts(selector, &values);
    EACH (value, values) evaluate_value(selector, value, output, suffix);
    EACH (value, post_selection_proxies) add_post_selection_proxy(selector, value, output);
}

// Returns whether the glob matches an output.
static bool select_by_glob(const Selector *selector, const char *argument) {
    const char *glob = argument, *colon = strrchr(argument, ':');
    const KindSuffix *suffix = nullptr;
    for (size_t i = 0; colon && i < COUNT_OF(kind_suffixes); i++)
        if (string_equal(colon, kind_suffixes[i].text)) suffix = &kind_suffixes[i];
    if (suffix) glob = string_copy(selector->arena, argument, (size_t)(colon - argument));

    bool has_match = false;
    for (size_t index = 0; index < selector->model->graph->outputs.count; index++) {
        if (!string_matches_glob(glob, selector->selection->scores.items[index].name)) continue;
        select_output(selector, index, suffix);
        has_match = true;
    }
    return has_match;
}

bool select_outputs(const Model *model, const OperatorTraits *traits, Strings globs,
                    OutputSelection *selection) {
    Arena *arena = model->context->arena;
    size_t output_count = model->graph->outputs.count;
    *selection = (OutputSelection){
        .scores = {.items = NEW_ARRAY(arena, Score, output_count), .capacity = output_count}};
    Selector selector = {.model = model, .arena = arena, .traits = traits, .selection = selection};
    trace_graph(&selector, model->graph);
    EACH (input, model->graph->inputs)
        if (!input->constant && matches_any_glob(traits->padding_mask_names, input->name))
            selection->padding_mask = input->name;
    EACH (output, model->graph->outputs) {
        PUSH(arena, selection->scores,
             (Score){.name = output->value->name, .role = SCORE_UNSELECTED});
        classify_value(&selector, output->value, &LAST(selection->scores));
    }

    bool has_match = false;
    EACH (glob, globs) {
        if (select_by_glob(&selector, glob))
            has_match = true;
        else if (!report_unused_flag(model->context, "--judge", glob,
                                     "--judge '%s' matches no output", glob))
            return false;
    }
    if (has_match) return true;
    mark_caches(&selector);
    for (size_t index = 0; index < output_count; index++)
        if (selection->scores.items[index].role != SCORE_CACHE)
            select_output(&selector, index, nullptr);
    return true;
}

void evaluate_post_selection_floats(OutputSelection *selection) {
    EACH (index, selection->post_selection_floats)
        selection->scores.items[index].role = SCORE_EVALUATED;
}

// Editing the outputs -----------------------------------------------------------------------------

static void expose_value(Model *model, Values values, const char *name) {
    EACH (value, values)
        if (value->graph == model->graph && !value->name_is_hint &&
            string_equal(value->name, name) && !value_is_output(value))
            graph_add_output(model, model->graph, value);
}

void expose_inner_values(Model *model, const OutputSelection *selection) {
    Values values = model_collect_values(model, model->arena);
    EACH_REF (score, selection->scores)
        if (score->proxy_for) expose_value(model, values, score->name);
    EACH_REF (source, selection->logit_sources) expose_value(model, values, source->score.name);
}

void expose_padding_mask(Model *model, const OutputSelection *selection) {
    if (selection->padding_mask) expose_value(model, model->graph->inputs, selection->padding_mask);
}

void truncate_outputs(Model *model, size_t count) {
    Graph *graph = model->graph;
    while (graph->outputs.count > count) {
        Use *output = graph->outputs.items[--graph->outputs.count];
        Node *producer = output->value->producer;
        use_set(output, nullptr);
        if (producer && producer->graph && !node_has_uses(producer)) node_remove(model, producer);
    }
}

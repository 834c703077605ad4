// Replaces the matched values with the results of the new nodes. The original values are reused
// where possible, so they keep their names, types and statistics.
#include "runtime/engine/op_schema.h"
#include "runtime/engine/placement.h"
#include "runtime/engine/rewrite.h"
#include "runtime/engine/rule_monitor.h"

#include <ctype.h>
#include <inttypes.h>

enum { MAX_ORIGINS = 64 };

static bool is_new_value(const Value *value) {
    return value && value->producer && !value->producer->graph && !value->constant;
}

// Planning ----------------------------------------------------------------------------------------

static bool references_value(Nodes nodes, const Value *value) {
    EACH (node, nodes) {
        if (value->producer == node) return true;
        for (size_t slot = 0; slot < node->input_count; slot++)
            if (node_get_input(node, slot) == value) return true;
    }
    return false;
}

static bool is_inlined_output(const EvalContext *eval, const Value *value) {
    const SubgraphEdit *edit = &eval->subgraph_edit;
    if (edit->graph && !edit->preview)
        EACH (output, edit->graph->outputs)
            if (output->value == value) return true;
    return false;
}

static bool is_replaced(const Rewrite *rewrite, const Node *node) {
    EACH (replaced, rewrite->replaced)
        if (replaced == node) return true;
    return false;
}

// Returns `value`, or a copy of a constant, for the replacement to read. Only values that the
// pattern matched are guaranteed to be in scope and computed before the root.
static Value *resolve_operand(EvalContext *eval, const Rewrite *rewrite, Value *value) {
    if (!value || is_new_value(value)) return value;
    // With several roots, the graph decides whether one of them is an operand of another.
    if (is_replaced(rewrite, value->producer))
        (rewrite->replaced.count > 1 ? reject_match : raise_rule_error)(
            eval, "the replacement of '%s' cannot use that value as an input", value->name);
    else if (references_value(rewrite->matched, value) ||
             references_value(rewrite->shared, value) || is_inlined_output(eval, value))
        return value;
    else if (value->constant)
        return model_intern_constant(eval->engine->model, value->constant, value->name);
    else
        raise_rule_error(eval, "the replacement reads '%s', which the pattern did not match",
                         value->name);
    return nullptr;
}

static Value *plan_result(EvalContext *eval, const Rewrite *rewrite, const Value *old,
                          Datum result) {
    Value *value = resolve_operand(eval, rewrite, build_value(eval, result, old->type.element));
    if (!value) {
        reject_match(eval, "the result of the rewrite is unknown");
        return nullptr;
    }
    return value;
}

static void check_replacement(EvalContext *eval, Value *old, Value *value) {
    Type old_type = old->type, new_type = value->type;
    if (old_type.element && new_type.element && old_type.element != new_type.element)
        raise_rule_error(eval, "'%s' is %s, but its replacement is %s", old->name,
                         dtype_get_name(old_type.element), dtype_get_name(new_type.element));
    if (old_type.rank != UNKNOWN_RANK && new_type.rank != UNKNOWN_RANK &&
        old_type.rank != new_type.rank)
        reject_match(eval, "the rank would change from %d to %d", old_type.rank, new_type.rank);
    DatumList old_sizes = get_shape_list(eval->arena, datum_value(old)).list,
              new_sizes = get_shape_list(eval->arena, datum_value(value)).list;
    for (size_t axis = 0; old_type.sizes && axis < old_sizes.count && axis < new_sizes.count;
         axis++) {
        Datum before = old_sizes.items[axis], after = new_sizes.items[axis];
        if (before.kind == DATUM_INT && after.kind == DATUM_INT && before.integer != after.integer)
            reject_match(eval, "the size of axis %zu would change from %" PRId64 " to %" PRId64,
                         axis, before.integer, after.integer);
    }
}

static bool has_replacement(const Rewrite *rewrite, const Value *original) {
    EACH (replacement, rewrite->replacements)
        if (replacement.original == original) return true;
    return false;
}

static bool has_remaining_use(const Rewrite *rewrite, const Value *value) {
    EACH_USE (use, value)
        if (!use->node || !is_replaced(rewrite, use->node)) return true;
    return false;
}

static void plan_replacements(Match *match, Rewrite *rewrite) {
    EvalContext *eval = &match->eval;
    EACH (result, match->results) {
        Node *producer = result.original->producer;
        if (!producer || !(references_value(rewrite->matched, result.original) ||
                           references_value(rewrite->shared, result.original)))
            raise_rule_error(eval,
                             "`rewrite` replaces '%s', which is not the output of a matched node",
                             result.original->name);
        else if (producer->graph != eval->root->graph)
            reject_match(eval, "'%s' belongs to another graph", result.original->name);
        else if (!is_replaced(rewrite, producer))
            PUSH(eval->arena, rewrite->replaced, producer);
    }
    if (!rewrite->replaced.count) PUSH(eval->arena, rewrite->replaced, eval->root);
    EACH (result, match->results) {
        if (result.datum.kind == DATUM_NONE || eval_has_failed(eval)) continue;
        if (has_replacement(rewrite, result.original))
            raise_rule_error(eval, "`rewrite` replaces '%s' twice", result.original->name);
        PUSH(eval->arena, rewrite->replacements,
             (Replacement){.original = result.original,
                           .value = plan_result(eval, rewrite, result.original, result.datum)});
    }
    EACH (node, rewrite->replaced)
        for (size_t slot = 0; slot < node->output_count; slot++)
            if (node->outputs[slot] && has_remaining_use(rewrite, node->outputs[slot]) &&
                !has_replacement(rewrite, node->outputs[slot]))
                reject_match(eval, "it has an output that the rule does not replace");
    SubgraphEdit *edit = &eval->subgraph_edit;
    edit->value = resolve_operand(eval, rewrite, edit->value);
}

// Keeps the built nodes that the results depend on, and those that add a graph output.
static void plan_nodes(EvalContext *eval, Rewrite *rewrite) {
    Map needed = {};
    EACH (replacement, rewrite->replacements)
        if (is_new_value(replacement.value))
            map_put_by_address(eval->arena, &needed, replacement.value->producer, eval);
    EACH (node, eval->built)
        if (string_equal(node->op, OP_OUTPUT)) map_put_by_address(eval->arena, &needed, node, eval);
    for (size_t i = eval->built.count; i-- > 0;) {
        Node *node = eval->built.items[i];
        for (size_t slot = 0; slot < node->input_count && map_get_by_address(&needed, node);
             slot++) {
            Value *input = resolve_operand(eval, rewrite, node_get_input(node, slot));
            node_set_input(node, slot, input);
            if (is_new_value(input))
                map_put_by_address(eval->arena, &needed, input->producer, eval);
        }
    }
    EACH (node, eval->built)
        if (map_get_by_address(&needed, node)) PUSH(eval->arena, rewrite->built, node);
}

static bool has_invalid_node(EvalContext *eval, Nodes nodes) {
    EACH (node, nodes) {
        const Declaration *declaration = engine_find_declaration(eval->engine, node);
        if (declaration &&
            (infer_node(eval, declaration, node) || find_violation(eval, declaration, node)))
            return true;
    }
    return false;
}

// An invalid new node is an error in the rule, unless the rule only restates an invalid input.
static void check_new_nodes(EvalContext *eval, const Rewrite *rewrite) {
    EACH (violation, eval->violations)
        EACH (node, rewrite->built) {
            if (node != violation.node || eval_has_failed(eval)) continue;
            if (has_invalid_node(eval, rewrite->matched)) {
                reject_match(eval, "a matched node does not satisfy its declaration");
            } else {
                raise_rule_error(eval, "this %s is invalid: %s", node->op, violation.message);
                eval->failure.span = violation.span;
            }
        }
}

// Whether `old` can become the output of the node that produces its replacement, `value`.
static bool can_reuse_output(const Value *old, const Value *value) {
    return value->producer && !value->constant && value->graph == old->graph &&
           !value_is_output(value);
}

static bool is_no_op(const Rewrite *rewrite) {
    const Node *root = rewrite->matched.items[0];
    if (!string_equal(root->op, "Identity") || rewrite->replacements.count != 1) return false;
    Replacement only = rewrite->replacements.items[0];
    return only.value == node_get_input(root, 0) && value_is_output(only.original) &&
           !can_reuse_output(only.original, only.value);
}

// A `pin` for one tensor of the input model needs that tensor to remain until it is quantized.
static void check_pinned_values(EvalContext *eval, const Rewrite *rewrite) {
    if (!eval->rule || eval->rule->stage != STAGE_PREPARE || !eval->engine->rules->pins.count)
        return;
    EACH (node, rewrite->matched) {
        const Value *output = node_get_output(node, 0);
        bool remains =
            !output || output->constant || !is_pinned_by_name(eval->engine->rules, output);
        EACH (replacement, rewrite->replacements)
            remains |= replacement.original == output && is_new_value(replacement.value);
        if (!remains) reject_match(eval, "it would remove '%s', which a `pin` names", output->name);
    }
}

// Inheritance -------------------------------------------------------------------------------------

static void add_origins(Arena *arena, Node *node, Origins origins) {
    EACH (origin, origins) {
        bool is_known = node->origins.count == MAX_ORIGINS;
        EACH (known, node->origins) is_known |= known == origin;
        if (!is_known) PUSH(arena, node->origins, origin);
    }
}

static const char *copy_lowercase(Arena *arena, const char *string) {
    char *copy = string_copy(arena, string, strlen(string));
    for (char *c = copy; *c; c++) *c = (char)tolower((unsigned char)*c);
    return copy;
}

static bool has_constant_input(const Node *node) {
    for (size_t slot = 0; slot < node->input_count; slot++)
        if (node_get_input(node, slot) && node_get_input(node, slot)->constant) return true;
    return false;
}

// Removes and returns a node in `unpaired` with the operator of `node`, or nullptr. `node` inherits
// its metadata. One that agrees with `node` in having a constant input is preferred, and then the
// first.
static const Node *pop_source_node(Nodes *unpaired, const Node *node) {
    size_t index = SIZE_MAX;
    for (size_t i = unpaired->count; i-- > 0;) {
        const Node *candidate = unpaired->items[i];
        if (string_equal(candidate->op, node->op) &&
            (index == SIZE_MAX || has_constant_input(candidate) == has_constant_input(node) ||
             has_constant_input(unpaired->items[index]) != has_constant_input(node)))
            index = i;
    }
    if (index == SIZE_MAX) return nullptr;
    const Node *source_node = unpaired->items[index];
    memmove(unpaired->items + index, unpaired->items + index + 1,
            (--unpaired->count - index) * sizeof(Node *));
    return source_node;
}

static const char *get_name_prefix(const Rewrite *rewrite) {
    EACH (node, rewrite->matched)
        if (node->origins.count) return node->origins.items[0]->name;
    const Value *output = node_get_output(rewrite->matched.items[0], 0);
    return output ? output->name : "";
}

static void assign_names(Arena *arena, Node *node, const Node *source_node, const char *prefix) {
    node->name =
        source_node ? source_node->name : format(arena, "%s_%s", prefix, node_get_op_type(node));
    node->name_is_hint = *node->name;
    for (size_t slot = 0; slot < node->output_count; slot++) {
        const Value *source_output = source_node ? node_get_output(source_node, slot) : nullptr;
        node->outputs[slot]->name =
            source_output
                ? source_output->name
                : format(arena, "%s_%s", prefix, copy_lowercase(arena, node_get_op_type(node)));
    }
}

static void inherit_metadata(Arena *arena, const Rewrite *rewrite) {
    const Node *root = rewrite->matched.items[0];
    int generation = 0;
    Nodes unpaired = {};
    EACH (node, rewrite->matched) {
        PUSH(arena, unpaired, node);
        if (node->generation > generation) generation = node->generation;
    }
    // Rewrites that shrink the graph always terminate, so they do not increment the generation.
    generation += rewrite->built.count >= rewrite->matched.count;

    for (size_t i = rewrite->built.count; i-- > 0;) {
        Node *node = rewrite->built.items[i];
        const Node *source_node = pop_source_node(&unpaired, node);
        assign_names(arena, node, source_node, get_name_prefix(rewrite));
        node->generation = generation;
        node->rule = rewrite->rule ? rewrite->rule->header.name.text : nullptr;
        node->settings = (source_node ? source_node : root)->settings;
        node->distinct = (source_node ? source_node : root)->distinct;
        node->source = source_node ? source_node->source : nullptr;
        node->has_borrowed_origins = source_node && source_node->has_borrowed_origins;
        if (source_node) add_origins(arena, node, source_node->origins);
    }
    EACH (node, rewrite->built) {
        for (size_t i = unpaired.count; i-- > 0;)
            if (!unpaired.items[i]->has_borrowed_origins)
                add_origins(arena, node, unpaired.items[i]->origins);
        if (node->origins.count) continue;
        add_origins(arena, node, root->origins);
        node->has_borrowed_origins = true;
    }
}

// Replacing ---------------------------------------------------------------------------------------

static void reuse_output(Value *old, Value *value) {
    Node *producer = value->producer;
    for (size_t slot = 0; slot < producer->output_count; slot++)
        if (producer->outputs[slot] == value) node_set_output(producer, slot, old);
    if (!old->type.element) old->type.element = value->type.element;
    if (old->type.rank == UNKNOWN_RANK) {
        old->type.rank = value->type.rank;
        old->type.sizes = value->type.sizes;
    }
    value_replace_uses(value, old);
}

static void replace_value(Model *model, Rewrite *rewrite, Replacement *replacement, bool is_new,
                          Node *next) {
    Value *old = replacement->original, *value = replacement->value;
    const Node *root = old->producer;
    if (is_new || (value_is_output(old) && can_reuse_output(old, value))) {
        // If the root absorbs a consumer that a rule added, it keeps the name of its own output.
        if (is_new && old->name_is_hint && root != rewrite->matched.items[0] &&
            root->has_borrowed_origins)
            old->name = value->name;
        reuse_output(old, value);
        for (Replacement *later = replacement + 1; later <= &LAST(rewrite->replacements); later++)
            if (later->value == value) later->value = old;
    } else if (value_is_output(old)) {
        Node *identity = node_new(model, "", "Identity", 1, 1);
        node_set_input(identity, 0, value);
        node_set_output(identity, 0, old);
        add_origins(model->arena, identity, root->origins);
        node_insert(identity, root->graph, next);
    } else {
        value_replace_uses(old, value);
    }
}

// Imports the domain of `node`, and removes its unused optional outputs.
static void finalize_node(const Engine *engine, Node *node, int opset) {
    const Operator *op = map_get(&engine->rules->operators, node->op);
    const Declaration *declaration = find_operator_declaration(
        op, *op->domain ? model_get_opset(engine->model, op->domain) : opset);
    engine_import_domain(engine, node);
    for (size_t slot = 0; slot < node->output_count; slot++) {
        const Parameter *declared = find_slot_parameter(declaration->outputs, slot);
        const Value *output = node->outputs[slot];
        if (declared && declared->optional && output && output->name_is_hint && !output->use_count)
            node->outputs[slot] = nullptr;
    }
    while (node->output_count > 1 && !node->outputs[node->output_count - 1]) node->output_count--;
}

// A subgraph cannot return a value of an enclosing graph directly.
static void copy_with_identity(Model *model, Graph *graph, Use *output) {
    Node *identity = node_new(model, "", "Identity", 1, 1);
    Value *copy = value_new(model, output->value->name, true);
    copy->type = output->value->type;
    node_set_input(identity, 0, output->value);
    node_set_output(identity, 0, copy);
    node_insert(identity, graph, nullptr);
    use_set(output, copy);
}

static void apply_subgraph_edit(Model *model, const SubgraphEdit *edit) {
    Graph *graph = edit->graph;
    if (!edit->preview) {
        graph_hoist_contents(model, graph);
        return;
    }
    graph->inputs = (*edit->preview)->inputs;
    graph->outputs = (*edit->preview)->outputs;
    *edit->preview = graph;
    if (edit->output) {
        Node *producer = edit->output->value->producer;
        use_set(edit->output, nullptr);
        if (producer && producer->graph == graph && !node_has_uses(producer))
            node_remove(model, producer);
    }
    if (!edit->input) return;
    EACH (output, graph->outputs)
        if (output->value == edit->input) copy_with_identity(model, graph, output);
    value_replace_uses(edit->input, edit->value);
}

// A replaced value that only the matched nodes read need not be computed, if it is now an optional
// output. `inner_values` are the replaced values that the root did not produce.
static void drop_unused_outputs(const EvalContext *eval, const Rewrite *rewrite,
                                Values inner_values) {
    EACH (value, inner_values)
        EACH (node, rewrite->built) {
            if (value->use_count || value->producer != node || !node->graph) continue;
            value->name_is_hint = true;
            finalize_node(eval->engine, node, eval->opset);
        }
}

static void apply_rewrite(EvalContext *eval, Rewrite *rewrite, Placement placement,
                          Nodes *inserted) {
    Model *model = eval->engine->model;
    Graph *graph = eval->root->graph;
    Value **new_values = NEW_ARRAY(eval->arena, Value *, rewrite->replacements.count);
    for (size_t i = 0; i < rewrite->replacements.count; i++)
        if (is_new_value(rewrite->replacements.items[i].value))
            new_values[i] = rewrite->replacements.items[i].value;

    Values inner_values = {};
    EACH (replacement, rewrite->replacements)
        if (replacement.original->producer != eval->root)
            PUSH(eval->arena, inner_values, replacement.original);

    if (eval->subgraph_edit.graph) apply_subgraph_edit(model, &eval->subgraph_edit);
    EACH (node, placement.moved) node_move(node, graph, placement.next);
    Node *next = placement.moved.count ? placement.moved.items[0] : placement.next;
    EACH (node, rewrite->built) {
        node_insert(node, graph, next);
        PUSH(eval->arena, *inserted, node);
    }
    for (size_t i = 0; i < rewrite->replacements.count; i++) {
        Replacement *replacement = &rewrite->replacements.items[i];
        replace_value(model, rewrite, replacement, replacement->value == new_values[i], next);
    }
    EACH (node, rewrite->built) finalize_node(eval->engine, node, eval->opset);
    EACH (node, rewrite->replaced)
        if (node->graph) node_remove(model, node);
    drop_unused_outputs(eval, rewrite, inner_values);
}

static bool try_commit(Match *match, Nodes *inserted) {
    EvalContext *eval = &match->eval;
    Engine *engine = eval->engine;
    Rewrite rewrite = {.rule = eval->rule,
                       .matched = match->matched,
                       .shared = match->shared,
                       .opset = eval->opset};
    plan_replacements(match, &rewrite);
    if (eval_has_failed(eval)) return false;
    plan_nodes(eval, &rewrite);
    check_new_nodes(eval, &rewrite);
    EACH (replacement, rewrite.replacements)
        check_replacement(eval, replacement.original, replacement.value);
    check_pinned_values(eval, &rewrite);
    if (is_no_op(&rewrite)) reject_match(eval, "a graph output must be produced by a node");
    bool replaces_only_root =
        rewrite.replaced.count == 1 && rewrite.replaced.items[0] == eval->root;
    Placement placement = {.next = eval->root};
    if ((match->has_several_statements || !replaces_only_root) && rewrite.replacements.count &&
        !eval_has_failed(eval))
        placement = plan_placement(eval, &rewrite);
    if (eval_has_failed(eval)) return false;

    inherit_metadata(eval->arena, &rewrite);
    if (engine->observer.monitor) monitor_record_rewrite(engine, &rewrite);
    if (engine->observer.before_rewrite)
        engine->observer.before_rewrite(engine->observer.user, engine, &rewrite);
    if (eval->rule) engine->fired[eval->rule->index]++;
    apply_rewrite(eval, &rewrite, placement, inserted);
    return true;
}

bool commit_match(Match *match, Nodes *inserted) {
    if (try_commit(match, inserted)) return true;
    if (match->eval.engine->observer.monitor) monitor_record_rejected_rewrite(&match->eval);
    return false;
}

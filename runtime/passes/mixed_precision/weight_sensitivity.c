// A run for each weight would cost too much. But the blocks of a deep model repeat, and a weight's
// sensitivity depends mostly on its role in the block and on how near the block is to either end.
// So the weights of one role are measured in a few groups, each from its first node onward.
#include "runtime/passes/mixed_precision/weight_sensitivity.h"

#include "runtime/execute/array_store.h"
#include "runtime/execute/legalize.h"
#include "runtime/execute/probe_runner.h"
#include "runtime/passes/evaluate/metric.h"

#include <inttypes.h>
#include <math.h>

// Groups ------------------------------------------------------------------------------------------

typedef struct WeightGroup {
    Vec(BudgetWeight *) weights;
    double estimated_sensitivity; // of each weight, if there are no samples
} WeightGroup;
typedef Vec(WeightGroup *) WeightGroups;

// Weights have the same role if they have the same shape and the same operators follow them.
static const char *format_role(Arena *arena, Nodes nodes, WeightUse use) {
    enum { FOLLOWER_COUNT = 3 };
    const Node *node = nodes.items[use.node_index];
    const Tensor *weight = node_get_input(node, use.slot)->constant;
    Text role = {arena};
    for (int axis = 0; axis < weight->rank; axis++)
        text_add(&role, "%" PRId64 " ", weight->dims[axis]);
    for (int i = 0; i < FOLLOWER_COUNT && node; i++) {
        text_add(&role, "%s ", node->op);
        const Value *output = node_get_output(node, 0);
        node = output && output->use_count == 1 ? output->uses->node : nullptr;
    }
    return text_get_string(&role);
}

// Returns the range of depths of weight `index` of the `count` that have one role, from -2 to 2:
// the first, the next two, those in the middle, the two before the last, and the last.
static int get_depth_range(size_t index, size_t count) {
    size_t distance = index < count - 1 - index ? index : count - 1 - index;
    int magnitude = distance == 0 ? 2 : distance <= 2;
    return index == distance ? -magnitude : magnitude;
}

// The groups are in the order of their first use.
static WeightGroups group_weights(Arena *arena, Nodes nodes, BudgetWeights weights) {
    typedef struct Role {
        size_t count, next_index;
    } Role;
    Map roles = {}, groups_by_key = {};
    Role **weight_roles = NEW_ARRAY(arena, Role *, weights.count);
    for (size_t i = 0; i < weights.count; i++) {
        const char *name = format_role(arena, nodes, weights.items[i]->uses.items[0]);
        if (!map_get(&roles, name)) map_put(arena, &roles, name, NEW(arena, Role));
        weight_roles[i] = map_get(&roles, name);
        weight_roles[i]->count++;
    }
    WeightGroups groups = {};
    for (size_t i = 0; i < weights.count; i++) {
        Role *role = weight_roles[i];
        int range = get_depth_range(role->next_index++, role->count);
        const char *key = format(arena, "%p %d", (void *)role, range);
        WeightGroup *group = map_get(&groups_by_key, key);
        if (!group) {
            // A weight with a role of its own, such as an output head, has no others to average
            // with.
            double estimate = role->count == 1 ? (double)weights.count : pow(2, abs(range));
            group = BOX(arena, WeightGroup, .estimated_sensitivity = estimate);
            map_put(arena, &groups_by_key, key, group);
            PUSH(arena, groups, group);
        }
        PUSH(arena, group->weights, weights.items[i]);
    }
    return groups;
}

// Measuring ---------------------------------------------------------------------------------------

enum { STORE_MEMORY_BUDGET = 16 << 20 };

// Runs a float copy of the model, in which the weights of one group at a time are rounded.
typedef struct Perturber {
    Context *context;
    Arena *arena;
    Values *node_inputs; // for each node index of the prepared model, in the copy
    ProbeRunner *runner;
    size_t sample_count;
    Scores scores;  // the evaluated ones
    Values outputs; // for each score, in execution order
    ArrayStore *expected, *destination;
} Perturber;

static void store_output(void *user, const ProbeEvent *event) {
    const Perturber *perturber = user;
    if (array_type_is_numeric(event->array->type))
        array_store_put(perturber->destination,
                        event->sample_index * perturber->outputs.count + event->value_index,
                        event->array);
}

static Value *get_used_constant(const Perturber *perturber, WeightUse use) {
    return perturber->node_inputs[use.node_index].items[use.slot];
}

static Values get_group_constants(const Perturber *perturber, const WeightGroup *group) {
    Values constants = {};
    EACH (weight, group->weights)
        EACH (use, weight->uses)
            PUSH(perturber->arena, constants, get_used_constant(perturber, use));
    return constants;
}

// The next run resumes before the first use of `constants`. nullptr after `fail`.
static ArrayStore *compute_outputs(Perturber *perturber, Values constants, Arena *arena) {
    perturber->destination =
        array_store_new(perturber->context, arena,
                        perturber->sample_count * perturber->outputs.count, STORE_MEMORY_BUDGET);
    Observation observation = {
        .probes = {.values = perturber->outputs, .callback = store_output, .user = perturber},
        .pending_constants = constants};
    return probe_runner_observe(perturber->runner, observation) ? perturber->destination : nullptr;
}

// Stores the error of the worst output.
static bool compare_outputs(const Perturber *perturber, const ArrayStore *actual, Arena *arena,
                            double *error) {
    *error = 0;
    for (size_t i = 0; i < perturber->scores.count; i++) {
        Score score = score_reserve(arena, &perturber->scores.items[i], perturber->sample_count);
        for (size_t sample = 0; sample < perturber->sample_count; sample++) {
            size_t key = sample * perturber->outputs.count + i;
            Array before, after;
            if (!array_store_contains(perturber->expected, key) ||
                !array_store_contains(actual, key))
                continue;
            if (!array_store_get(perturber->expected, key, arena, &before) ||
                !array_store_get(actual, key, arena, &after))
                return false;
            score_add(&score, &before, &after, nullptr);
        }
        // An output that is all wrong has an error of about 1.
        if (score.sample_count && !score_is_blank(&score))
            *error = fmax(*error, fmin(compute_additive_error(arena, &score), 1));
    }
    return true;
}

static bool measure_group(Perturber *perturber, const WeightGroup *group) {
    Arena *arena = arena_new(perturber->arena);
    Values constants = get_group_constants(perturber, group);
    Vec(const Tensor *) originals = {};
    EACH (constant, constants) PUSH(arena, originals, constant->constant);
    EACH (weight, group->weights) {
        EACH (use, weight->uses) {
            Value *constant = get_used_constant(perturber, use);
            value_set_constant(
                constant, tensor_cast(perturber->context, use.rounded, constant->constant->type));
        }
    }
    double error = 0;
    const ArrayStore *actual = compute_outputs(perturber, constants, arena);
    bool succeeded = actual && compare_outputs(perturber, actual, arena, &error);
    for (size_t i = 0; i < originals.count; i++)
        value_set_constant(constants.items[i], originals.items[i]);
    EACH (weight, group->weights) weight->sensitivity = error / (double)group->weights.count;
    arena_free(arena);
    return succeeded;
}

static void find_evaluated_outputs(Perturber *perturber, const Model *model,
                                   const OutputSelection *selection) {
    Values values = model_collect_values(model, perturber->arena);
    EACH (value, values) {
        const Score *score = value_is_output(value) && value->graph == model->graph
                                 ? scores_find(selection->scores, value->name)
                                 : nullptr;
        if (!score || score->role != SCORE_EVALUATED) continue;
        PUSH(perturber->arena, perturber->scores, *score);
        PUSH(perturber->arena, perturber->outputs, value);
    }
}

static bool load_perturber(Perturber *perturber, const Compilation *compilation, Engine *fork,
                           Samples *samples) {
    Arena *arena = perturber->arena;
    Nodes nodes = model_collect_nodes(fork->model, arena);
    perturber->node_inputs = NEW_ARRAY(arena, Values, nodes.count);
    for (size_t i = 0; i < nodes.count; i++)
        for (size_t slot = 0; slot < nodes.items[i]->input_count; slot++)
            PUSH(arena, perturber->node_inputs[i], node_get_input(nodes.items[i], slot));

    OperatorTraits traits = get_operator_traits(fork);
    OutputSelection selection;
    if (!select_outputs(fork->model, &traits, compilation->job.evaluated_outputs, &selection))
        return false;
    expose_inner_values(fork->model, &selection);
    if (!legalize_model(fork)) return false;
    find_evaluated_outputs(perturber, fork->model, &selection);
    perturber->runner = probe_runner_new(fork, samples);
    return true;
}

static bool measure_groups(const Compilation *compilation, Samples *samples, WeightGroups groups) {
    Engine *fork = engine_fork(compilation->engine, compilation->engine->model);
    Perturber perturber = {.context = fork->context,
                           .arena = fork->model->arena,
                           .sample_count = samples_get_count(samples)};
    bool succeeded =
        load_perturber(&perturber, compilation, fork, samples) &&
        (perturber.expected = compute_outputs(
             &perturber, get_group_constants(&perturber, groups.items[0]), perturber.arena));
    for (size_t i = 0; succeeded && i < groups.count; i++) {
        succeeded = measure_group(&perturber, groups.items[i]);
        report_progress(perturber.context, "measuring weight sensitivity", i + 1, groups.count);
    }
    arena_free(fork->model->arena);
    return succeeded;
}

bool find_weight_sensitivities(const Compilation *compilation, Samples *samples,
                               BudgetWeights weights, Arena *arena) {
    WeightGroups groups =
        group_weights(arena, model_collect_nodes(compilation->engine->model, arena), weights);
    if (samples && groups.count) return measure_groups(compilation, samples, groups);
    EACH (group, groups)
        EACH (weight, group->weights) weight->sensitivity = group->estimated_sensitivity;
    return true;
}

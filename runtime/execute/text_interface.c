#include "runtime/execute/text_interface.h"

#include "runtime/engine/inference.h"
#include "runtime/execute/legalize.h"
#include "runtime/execute/model_runner.h"
#include "runtime/execute/static_size.h"
#include "runtime/execute/text_generation.h"
#include "runtime/support/globs.h"

#include <math.h>

// With fewer classes, logits for each token are labels.
enum { MIN_VOCABULARY_SIZE = 64 };

// Roles -------------------------------------------------------------------------------------------

static bool has_role_signature(Engine *engine, const Input *input, InputRole role) {
    static const struct {
        KnownOption names;
        int min_rank, max_rank;
    } signatures[] = {
        [ROLE_TOKENS] = {OPTION_TOKEN_INPUTS, 2, 2},
        [ROLE_MASK] = {OPTION_PADDING_MASKS, 2, 2},
        [ROLE_POSITIONS] = {OPTION_POSITION_INPUTS, 1, 2},
        [ROLE_TOKEN_TYPES] = {OPTION_TOKEN_TYPE_INPUTS, 2, 2},
        [ROLE_CACHE_FLAG] = {OPTION_CACHE_FLAG_INPUTS, 0, 1},
    };
    return !input->container && array_type_is_numeric(input->type) &&
           input->shape.rank >= signatures[role].min_rank &&
           input->shape.rank <= signatures[role].max_rank &&
           matches_any_glob(get_list_option(engine, signatures[role].names), input->name);
}

static Input *find_token_input(Engine *engine, Inputs inputs) {
    EACH_REF (input, inputs)
        if (has_role_signature(engine, input, ROLE_TOKENS) &&
            (input->type == DTYPE_S32 || input->type == DTYPE_S64))
            return input;
    return nullptr;
}

static void assign_roles_by_name(Engine *engine, Inputs inputs) {
    EACH_REF (input, inputs)
        for (InputRole role = ROLE_MASK; !input->role && role <= ROLE_CACHE_FLAG; role++)
            if (has_role_signature(engine, input, role)) input->role = role;
}

// Caches ------------------------------------------------------------------------------------------

// The declared or inferred size of `axis`, or DYNAMIC_DIM.
// The axis that shares its symbol with the tokens' first; or else the first of several dynamic
// axes.
static int find_batch_axis(const Input *cache, const Input *tokens) {
    int first_dynamic = -1, dynamic_count = 0;
    for (int axis = 0; axis < cache->shape.rank; axis++) {
        if (cache->shape.dims[axis] != DYNAMIC_DIM) continue;
        if (cache->symbols[axis] && tokens->symbols[0] &&
            string_equal(cache->symbols[axis], tokens->symbols[0]))
            return axis;
        if (!dynamic_count++) first_dynamic = axis;
    }
    return first_dynamic == 0 ||
                   (first_dynamic == 1 && dynamic_count > 1 && cache->shape.dims[0] != 1)
               ? first_dynamic
               : -1;
}

// The output gives the head count and the head size. Of the axes that it leaves unknown, the length
// is the last but one if that is among them, and the others are empty too.
static CacheLayout find_cache_layout(const Input *cache, const Input *tokens, const Value *output) {
    CacheLayout layout = {.output_name = output->name,
                          .shape = cache->shape,
                          .batch_axis = find_batch_axis(cache, tokens),
                          .length_axis = -1};
    int rank = cache->shape.rank;
    for (int axis = 0; axis < rank; axis++) {
        int64_t *size = &layout.shape.dims[axis];
        if (*size == DYNAMIC_DIM && axis != layout.batch_axis && output->type.rank == rank)
            *size = get_static_size(output, axis);
        if (*size != DYNAMIC_DIM) continue;
        *size = 0;
        if (axis != layout.batch_axis && (layout.length_axis < 0 || axis == rank - 2))
            layout.length_axis = axis;
    }
    return layout;
}

static bool assign_cache_roles(Engine *engine, const Model *inferred, TextModel *model) {
    Arena *arena = engine->context->arena;
    Strings patterns = get_list_option(engine, OPTION_CACHE_PAIRS);
    EACH (pattern, patterns) {
        NamePair pair;
        if (!parse_name_pair(engine->context, arena, "cache_pairs", pattern, &pair)) return false;
        EACH (output, inferred->graph->outputs) {
            const char *name = rename_by_pair(arena, pair, output->value->name);
            Input *input = name ? (Input *)inputs_find(model->inputs, name) : nullptr;
            if (!input || input->role || input->container || input->shape.rank == UNKNOWN_RANK ||
                !array_type_is_numeric(input->type))
                continue;
            input->role = ROLE_CACHE;
            input->cache = find_cache_layout(input, model->tokens, output->value);
        }
    }
    return true;
}

// Causal language models --------------------------------------------------------------------------

// Stores a copy of the output `name` for each input of `plan` in `results`. False after `fail`.
static bool compute_output(RunPlan plan, const char *name, Arena *arena, Array *results) {
    ModelRunner *runner = model_runner_new(plan, nullptr, arena);
    for (size_t i = 0; i < plan.input_count; i++) {
        Arrays outputs;
        if (!model_runner_run(runner, i, &outputs)) return false;
        const Array *output = arrays_find(outputs, name);
        if (output && output->data) results[i] = array_copy(arena, output);
    }
    return true;
}

// Whether the first row is the same in both results, but for rounding, and the second is not.
static bool differs_only_after_first_row(const Array *a, const Array *b) {
    static constexpr double max_rounding_error = 1e-3;
    size_t row_length = (size_t)a->shape.dims[2];
    double differences[2] = {};
    for (size_t i = 0; i < 2 * row_length; i++) {
        double difference = fabs((double)(array_get(a, i) - array_get(b, i)));
        if (isfinite(difference)) differences[i / row_length] += difference;
    }
    return differences[0] < max_rounding_error * differences[1];
}

// Runs two sequences that share only their first token. Returns the vocabulary size if the logits
// of that token are equal, and otherwise 0, as for a masked language model.
static int64_t test_causality(const TextModel *model, Segmentation segmentation, const char *logits,
                              Arena *arena) {
    enum { FIRST_ID = 5 }; // after the usual special tokens
    size_t length = get_token_axis_size(model, 1, 2), batch_size = get_token_axis_size(model, 0, 1);
    if (length < 2 || !batch_size || (double)length * (double)batch_size > MAX_SAMPLE_ELEMENTS)
        return 0;
    Arrays inputs[2] = {};
    for (int32_t i = 0; i < 2; i++) {
        TokenRows rows = {};
        while (rows.count < batch_size)
            PUSH(arena, rows, (TokenRow){.ids = BOX(arena, int32_t, FIRST_ID), .length = 1});
        PUSH(arena, inputs[i], create_token_array(model, arena, rows, length, FIRST_ID + 1 + i));
        if (!add_derived_inputs(model->context, model->inputs, arena, &inputs[i])) return 0;
    }
    RunPlan plan = {.model = model->runnable,
                    .segmentation = segmentation,
                    .inputs = inputs,
                    .input_count = COUNT_OF(inputs)};
    Array results[COUNT_OF(inputs)] = {};
    if (!compute_output(plan, logits, arena, results)) return 0;
    const Array *a = &results[0], *b = &results[1];
    return a->shape.rank == 3 && a->shape.dims[0] && a->shape.dims[1] == (int64_t)length &&
                   array_count(a) == array_count(b) && differs_only_after_first_row(a, b)
               ? a->shape.dims[2]
               : 0;
}

static const Value *find_token_logits(Engine *engine, const Model *model) {
    Strings globs = get_list_option(engine, OPTION_LOGIT_OUTPUTS);
    EACH (output, model->graph->outputs) {
        const Value *value = output->value;
        if (value->type.rank != 3 || !dtype_is_float(value->type.element) ||
            !matches_any_glob(globs, value->name))
            continue;
        int64_t class_count = get_static_size(value, 2);
        if (class_count == DYNAMIC_DIM || class_count >= MIN_VOCABULARY_SIZE) return value;
    }
    return nullptr;
}

static bool needs_only_tokens(Inputs inputs) {
    EACH_REF (input, inputs)
        if (input_is_required(input) && input->role != ROLE_TOKENS) return false;
    return true;
}

// Only a decoder has a cache, so such a model is run only if its vocabulary size is unknown.
static void identify_language_model(Engine *inferred, TextModel *model) {
    const Value *logits = find_token_logits(inferred, inferred->model);
    if (!logits || !needs_only_tokens(model->inputs)) return;
    const char *name = logits->name;
    int64_t size = get_static_size(logits, 2);
    if (!legalize_model(inferred)) return;
    model->runnable = model->generator = inferred->model;
    if (!text_model_has_cache(model) || size == DYNAMIC_DIM) {
        Arena *arena = arena_new(model->context->arena);
        size = test_causality(model, get_segmentation(inferred), name, arena);
        arena_free(arena);
    }
    if (size < MIN_VOCABULARY_SIZE) return;
    model->logits = name;
    model->vocabulary_size = size;
    model->generate_text = generate_text;
}

// A model that cannot be inferred or run is reported by the pass that needs that.
bool describe_text_model(Engine *engine, const TextModel **text_model) {
    Context *context = engine->context;
    *text_model = nullptr;
    Inputs inputs = {};
    if (!collect_model_inputs(engine->model, context->arena, (Strings){}, &inputs)) return false;
    Input *tokens = find_token_input(engine, inputs);
    if (!tokens) return context->status == STATUS_OK;
    double text_length = get_number_option(engine, OPTION_TEXT_LENGTH, 0);
    if (text_length < 1)
        return fail_usage(context, "text_length: expected at least 1; found %g", text_length);

    tokens->role = ROLE_TOKENS;
    assign_roles_by_name(engine, inputs);
    TextModel *model = BOX(context->arena, TextModel, .context = context, .inputs = inputs,
                           .tokens = tokens, .text_length = (size_t)text_length);
    *text_model = model;
    Engine *inferred = engine_fork(engine, engine->model);
    if (!infer_model(inferred)) clear_error(context);
    if (!assign_cache_roles(engine, inferred->model, model)) return false;
    identify_language_model(inferred, model);
    clear_error(context);
    return true;
}

#include "runtime/dataset/text_model.h"

#include "runtime/dataset/samples.h"

// Tokens ------------------------------------------------------------------------------------------

bool text_model_has_cache(const TextModel *model) {
    return inputs_find_role(model->inputs, ROLE_CACHE);
}

bool text_model_can_decode(const TextModel *model) {
    return text_model_has_cache(model) && get_token_axis_size(model, 1, 1) == 1;
}

size_t get_token_axis_size(const TextModel *model, int axis, size_t dynamic_size) {
    int64_t size = model->tokens->shape.dims[axis];
    return size == DYNAMIC_DIM ? dynamic_size : (size_t)size;
}

Array create_token_array(const TextModel *model, Arena *arena, TokenRows rows, size_t length,
                         int32_t padding_id) {
    Array array = array_new(arena, model->tokens->name, model->tokens->type,
                            (Shape){.rank = 2, .dims = {(int64_t)rows.count, (int64_t)length}});
    size_t index = 0;
    EACH (row, rows)
        for (size_t i = 0; i < length; i++)
            array_set(&array, index++, i < row.length ? row.ids[i] : padding_id);
    return array;
}

// The first array of `sample` whose input has `role`, or nullptr.
static const Array *find_array_with_role(Inputs inputs, Arrays sample, InputRole role) {
    EACH_REF (input, inputs) {
        const Array *array = input->role == role ? arrays_find(sample, input->name) : nullptr;
        if (array) return array;
    }
    return nullptr;
}

// Caches ------------------------------------------------------------------------------------------

static Array create_zero_cache(const Input *input, int64_t batch_size, int64_t past_length,
                               Arena *arena) {
    const CacheLayout *layout = &input->cache;
    Shape shape = layout->shape;
    if (layout->batch_axis >= 0) shape.dims[layout->batch_axis] = batch_size;
    if (layout->length_axis >= 0) shape.dims[layout->length_axis] = past_length;
    return array_new(arena, input->name, input->type, shape);
}

void add_zero_caches(Inputs inputs, int64_t past_length, Arena *arena, Arrays *sample) {
    int64_t batch_size = find_array_with_role(inputs, *sample, ROLE_TOKENS)->shape.dims[0];
    EACH_REF (input, inputs)
        if (input->role == ROLE_CACHE && !arrays_find(*sample, input->name) &&
            (past_length || input_is_derived(input)))
            PUSH(arena, *sample, create_zero_cache(input, batch_size, past_length, arena));
}

// The number of tokens in the caches of `sample`. A cache of fixed size has no length axis, and so
// the mask gives that number if it is there.
static int64_t find_past_length(Inputs inputs, Arrays sample, int64_t token_count) {
    EACH_REF (input, inputs) {
        if (input->role != ROLE_CACHE || input->cache.length_axis < 0) continue;
        const Array *cache = arrays_find(sample, input->name);
        if (cache) return cache->shape.dims[input->cache.length_axis];
    }
    const Input *cache = inputs_find_role(inputs, ROLE_CACHE);
    const Array *mask = find_array_with_role(inputs, sample, ROLE_MASK);
    return cache && cache->cache.length_axis < 0 && mask && mask->shape.dims[1] > token_count
               ? mask->shape.dims[1] - token_count
               : 0;
}

// Derived inputs ----------------------------------------------------------------------------------

typedef struct Sequences {
    int64_t batch_size, past_length, token_count;
    const Array *mask; // over the past and the new tokens, if the sample has one
} Sequences;

static Shape get_derived_shape(const Input *input, Sequences sequences) {
    int64_t length = sequences.token_count + (input->role == ROLE_MASK ? sequences.past_length : 0);
    if (input->role == ROLE_CACHE_FLAG) return (Shape){.rank = input->shape.rank, .dims = {1}};
    return input->shape.rank == 1 ? (Shape){.rank = 1, .dims = {length}}
                                  : (Shape){.rank = 2, .dims = {sequences.batch_size, length}};
}

static void fill_array(Array *array, double value) {
    for (size_t i = 0; i < array_count(array); i++) array_set(array, i, value);
}

// Padding does not advance the position, except in a vector, which all rows share.
static void fill_positions(Array *positions, Sequences sequences) {
    int64_t total = sequences.past_length + sequences.token_count;
    const Array *mask = sequences.mask;
    bool skips_padding = positions->shape.rank == 2 && mask &&
                         mask->shape.dims[0] == sequences.batch_size &&
                         mask->shape.dims[1] == total;
    for (size_t index = 0, mask_index = 0; index < array_count(positions);)
        for (int64_t column = 0, position = 0; column < total; column++) {
            if (column >= sequences.past_length) array_set(positions, index++, position);
            position += !skips_padding || array_get(mask, mask_index++) != 0;
        }
}

static Array derive_input(const Input *input, Sequences sequences, Arena *arena) {
    if (input->role == ROLE_CACHE)
        return create_zero_cache(input, sequences.batch_size, sequences.past_length, arena);
    Array array = array_new(arena, input->name, input->type, get_derived_shape(input, sequences));
    if (input->role == ROLE_MASK) fill_array(&array, 1);
    if (input->role == ROLE_CACHE_FLAG) fill_array(&array, sequences.past_length > 0);
    if (input->role == ROLE_POSITIONS) fill_positions(&array, sequences);
    return array;
}

static bool check_cache_size(Context *context, const Input *input, Arena *arena) {
    double element_count = 1;
    for (int axis = 0; input->role == ROLE_CACHE && axis < input->shape.rank; axis++)
        if (input->cache.shape.dims[axis]) element_count *= (double)input->cache.shape.dims[axis];
    return element_count <= MAX_SAMPLE_ELEMENTS ||
           fail(context, "the cache %s exceeds the limit of %d elements",
                format_input(arena, input), MAX_SAMPLE_ELEMENTS);
}

bool add_derived_inputs(Context *context, Inputs inputs, Arena *arena, Arrays *sample) {
    const Array *tokens = find_array_with_role(inputs, *sample, ROLE_TOKENS);
    if (!tokens) return true;
    Sequences sequences = {.batch_size = tokens->shape.dims[0],
                           .token_count = tokens->shape.dims[1],
                           .past_length = find_past_length(inputs, *sample, tokens->shape.dims[1]),
                           .mask = find_array_with_role(inputs, *sample, ROLE_MASK)};
    Arrays derived = {};
    EACH_REF (input, inputs) {
        if (!input_is_derived(input) || input->state_output_name ||
            arrays_find(*sample, input->name))
            continue;
        if (!check_cache_size(context, input, arena)) return false;
        Array array = derive_input(input, sequences, arena);
        if (!input_accepts_shape(input, array.shape))
            return fail(
                context, "cannot derive %s from the tokens, which give %s: add it to the samples",
                format_input(arena, input), format_tensor_type(arena, array.type, array.shape));
        PUSH(arena, derived, array);
    }
    EACH (array, derived) PUSH(arena, *sample, array);
    return true;
}

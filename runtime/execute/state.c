#include "runtime/execute/state.h"

// A candidate for the sizes of the dynamic axes in the initial state.
typedef struct StateSizes {
    // Whether the first dynamic axis is the batch axis, in an input where no axis has the batch
    // symbol.
    bool assumes_batch;
    // The size of the dynamic axes that nothing else determines. With 0, every dynamic axis except
    // the batch axis is empty.
    int64_t size;
    size_t length_index; // index among an input's candidate sequence-length axes
    const Shape
        *output_shapes; // indexed by input, from an earlier run; overrides `size`; or nullptr
} StateSizes;

typedef enum AxisRole {
    AXIS_FIXED,
    AXIS_BATCH,
    AXIS_ASSUMED_BATCH,
    AXIS_LENGTH,
    AXIS_INFERRED, // from a symbol in the sample, or from the output's declared shape
    AXIS_SEARCHED,
} AxisRole;

typedef struct StateShape {
    Shape shape;
    AxisRole roles[MAX_RANK];
} StateShape;

// Shapes ------------------------------------------------------------------------------------------

static bool is_same_symbol(const char *a, const char *b) {
    return a && b && string_equal(a, b);
}

// Returns the size of an axis named `symbol` in the tensors of `sample`, or DYNAMIC_DIM.
static int64_t find_symbol_size(Inputs inputs, Arrays sample, const char *symbol) {
    EACH_REF (input, inputs)
        for (int axis = 0; !input->container && axis < input->shape.rank; axis++) {
            if (!is_same_symbol(input->symbols[axis], symbol)) continue;
            const Array *array = arrays_find(sample, input->name);
            if (array) return array->shape.dims[axis];
        }
    return DYNAMIC_DIM;
}

// Returns the first tensor input in `sample` whose first axis is dynamic, or nullptr.
static const Input *find_batched_input(Inputs inputs, Arrays sample) {
    EACH_REF (input, inputs)
        if (!input->state_output_name && !input->container && input->shape.rank > 0 &&
            input->shape.dims[0] == DYNAMIC_DIM && arrays_find(sample, input->name))
            return input;
    return nullptr;
}

static void resolve_batch_axis(Inputs inputs, Arrays sample, const Input *input, bool assumes_batch,
                               StateShape *state) {
    const Input *batched = find_batched_input(inputs, sample);
    int batch_axis = -1;
    AxisRole role = AXIS_ASSUMED_BATCH;
    for (int axis = input->shape.rank; batched && axis-- > 0;) {
        if (input->shape.dims[axis] != DYNAMIC_DIM) continue;
        if (is_same_symbol(input->symbols[axis], batched->symbols[0])) {
            batch_axis = axis;
            role = AXIS_BATCH;
        } else if (role == AXIS_ASSUMED_BATCH && assumes_batch) {
            batch_axis = axis;
        }
    }
    if (batch_axis < 0) return;
    state->roles[batch_axis] = role;
    state->shape.dims[batch_axis] = arrays_find(sample, batched->name)->shape.dims[0];
}

static StateShape resolve_shape(Inputs inputs, Arrays sample, const Input *input,
                                StateSizes sizes) {
    StateShape state = {.shape = input->shape};
    resolve_batch_axis(inputs, sample, input, sizes.assumes_batch, &state);

    const DeclaredType *output = input->state_output_type;
    bool has_output_shape = output->shape.rank == input->shape.rank;
    size_t candidate_count = 0;
    int candidates[MAX_RANK]; // for the sequence-length axis
    bool changes_symbol = false;
    for (int axis = 0; axis < state.shape.rank; axis++) {
        int64_t *dim = &state.shape.dims[axis];
        if (*dim != DYNAMIC_DIM) continue;
        const char *symbol = input->symbols[axis];
        const char *output_symbol = has_output_shape ? output->symbols[axis] : nullptr;
        *dim = sizes.size ? find_symbol_size(inputs, sample, symbol) : 0;
        if (*dim == DYNAMIC_DIM && has_output_shape) *dim = output->shape.dims[axis];
        state.roles[axis] = sizes.size ? AXIS_INFERRED : AXIS_LENGTH;
        if (*dim != DYNAMIC_DIM) continue;
        *dim =
            sizes.output_shapes ? sizes.output_shapes[input - inputs.items].dims[axis] : sizes.size;
        state.roles[axis] = AXIS_SEARCHED;
        if (is_same_symbol(symbol, output_symbol)) continue;
        candidates[candidate_count++] = axis;
        changes_symbol = symbol && output_symbol;
    }
    // If the only candidate axis has different symbols in the input and the output, it is the
    // length axis regardless of `sizes.length_index`.
    size_t index = candidate_count == 1 && changes_symbol ? 0 : sizes.length_index;
    if (index < candidate_count) {
        state.shape.dims[candidates[index]] = 0;
        state.roles[candidates[index]] = AXIS_LENGTH;
    }
    return state;
}

// Whether qcc initializes `input` with a zero-filled tensor.
static bool is_zero_initialized(const Input *input, Arrays sample) {
    return input->state_output_name && !input->container && !input->is_optional &&
           !input->has_default && !arrays_find(sample, input->name);
}

// Returns the first zero-initialized input that has an axis with `role`, or nullptr.
static const Input *find_input_with_role(Inputs inputs, Arrays sample, StateSizes sizes,
                                         AxisRole role) {
    EACH_REF (input, inputs) {
        if (!is_zero_initialized(input, sample)) continue;
        StateShape state = resolve_shape(inputs, sample, input, sizes);
        for (int axis = 0; axis < state.shape.rank; axis++)
            if (state.roles[axis] == role) return input;
    }
    return nullptr;
}

static bool has_several_empty_axes(Inputs inputs, Arrays sample, StateSizes sizes) {
    EACH_REF (input, inputs) {
        if (!is_zero_initialized(input, sample)) continue;
        Shape shape = resolve_shape(inputs, sample, input, sizes).shape;
        int empty_count = 0;
        for (int axis = 0; axis < shape.rank; axis++) empty_count += !shape.dims[axis];
        if (empty_count > 1) return true;
    }
    return false;
}

static bool add_zeros(const Dataset *dataset, StateSizes sizes, Arena *arena, Arrays *inputs) {
    Arrays sample = *inputs;
    EACH_REF (input, dataset->inputs)
        if (is_zero_initialized(input, sample) &&
            !sample_add_array(dataset, arena, "--carry", input, input->type,
                              resolve_shape(dataset->inputs, sample, input, sizes).shape, inputs))
            return false;
    return true;
}

// Searching for the sizes -------------------------------------------------------------------------

typedef struct StateSearch {
    const Dataset *dataset;
    Session *session;
    Arena *arena;
    Arrays sample;
    const char *first_error;
    bool has_run;
    StateSizes first_runnable_sizes; // the first candidate with which the model ran
    Shape *output_shapes;            // shapes of the last run, by input
    bool has_output_shapes;
} StateSearch;

// A run confirms `sizes` if each state output is non-empty, and differs from its input only along
// the length axis.
static bool check_outputs(StateSearch *search, StateSizes sizes, Arrays outputs) {
    Inputs inputs = search->dataset->inputs;
    bool is_confirmed = true;
    EACH_REF (input, inputs) {
        if (!is_zero_initialized(input, search->sample)) continue;
        StateShape state = resolve_shape(inputs, search->sample, input, sizes);
        const Array *output = arrays_find(outputs, input->state_output_name);
        if (!output || output->shape.rank != state.shape.rank || !array_count(output)) return false;
        for (int axis = 0; axis < state.shape.rank; axis++)
            is_confirmed &= state.roles[axis] == AXIS_LENGTH ||
                            output->shape.dims[axis] == state.shape.dims[axis];
        search->output_shapes[input - inputs.items] = output->shape;
    }
    search->has_output_shapes = true;
    return is_confirmed;
}

static bool try_state_sizes(StateSearch *search, StateSizes sizes) {
    Context *context = search->dataset->context;
    Arena *scratch = arena_new(search->arena);
    Arrays inputs = {}, outputs;
    EACH (array, search->sample) PUSH(scratch, inputs, array);
    search->has_output_shapes = false;
    bool has_run = add_zeros(search->dataset, sizes, scratch, &inputs) &&
                   session_run(search->session, scratch, inputs, &outputs);
    bool is_confirmed = has_run && check_outputs(search, sizes, outputs);
    arena_free(scratch);
    if (!has_run) {
        if (!search->first_error) search->first_error = context->error;
        clear_error(context);
    } else if (!search->has_run) {
        search->has_run = true;
        search->first_runnable_sizes = sizes;
    }
    return is_confirmed;
}

// If the model broadcasts its state, or ignores an empty one, its output shapes give the sizes.
static bool try_output_sizes(StateSearch *search, StateSizes *sizes) {
    sizes->size = 1;
    if (try_state_sizes(search, *sizes)) return true;
    if (!search->has_output_shapes) return false;
    sizes->output_shapes = arena_copy(search->dataset->arena, search->output_shapes,
                                      search->dataset->inputs.count * sizeof(Shape));
    if (try_state_sizes(search, *sizes)) return true;
    sizes->output_shapes = nullptr;
    return false;
}

// Tries common head and hidden sizes (multiples of ALIGNMENT) before the other sizes.
static bool search_axis_size(StateSearch *search, StateSizes *sizes) {
    enum { MAX_ALIGNED_SIZE = 1024, MAX_UNALIGNED_SIZE = 256, ALIGNMENT = 8 };
    if (try_output_sizes(search, sizes)) return true;
    if (!find_input_with_role(search->dataset->inputs, search->sample, *sizes, AXIS_SEARCHED))
        return false;
    for (sizes->size = ALIGNMENT; sizes->size <= MAX_ALIGNED_SIZE; sizes->size += ALIGNMENT)
        if (try_state_sizes(search, *sizes)) return true;
    for (sizes->size = 2; sizes->size <= MAX_UNALIGNED_SIZE; sizes->size++)
        if (sizes->size % ALIGNMENT && try_state_sizes(search, *sizes)) return true;
    return false;
}

static bool search_state_sizes(StateSearch *search, StateSizes *sizes) {
    Inputs inputs = search->dataset->inputs;
    StateSizes empty = *sizes = (StateSizes){.assumes_batch = true};
    bool may_lack_batch = find_input_with_role(inputs, search->sample, empty, AXIS_ASSUMED_BATCH);
    if (!may_lack_batch && !find_input_with_role(inputs, search->sample, empty, AXIS_LENGTH))
        return true;
    if (try_state_sizes(search, empty) ||
        (may_lack_batch && try_state_sizes(search, *sizes = (StateSizes){}))) {
        // Some operators do not check the other axes of an empty input.
        StateSizes refined = *sizes;
        if (has_several_empty_axes(inputs, search->sample, *sizes) &&
            try_output_sizes(search, &refined))
            *sizes = refined;
        return true;
    }
    for (size_t length_index = 0; length_index < 2; length_index++)
        for (int omits_batch = 0; omits_batch <= may_lack_batch; omits_batch++) {
            *sizes = (StateSizes){.assumes_batch = !omits_batch, .length_index = length_index};
            if (search_axis_size(search, sizes)) return true;
        }
    *sizes = search->first_runnable_sizes;
    if (search->has_run && !sizes->size) return true;

    Context *context = search->dataset->context;
    const Input *input = find_input_with_role(inputs, search->sample, (StateSizes){}, AXIS_LENGTH);
    return fail(context,
                "%s%s--carry found no initial shape for %s with which the model runs. If the "
                "sample's other arrays are right, add that input to it as np.zeros(shape), with 0 "
                "for the sequence length of a cache",
                search->first_error ? search->first_error : "", search->first_error ? ". " : "",
                format_input(search->arena, input));
}

// The state of a run ------------------------------------------------------------------------------

bool add_initial_state(Dataset *dataset, Session *session, Arena *arena, Arrays *inputs) {
    EACH_REF (input, dataset->inputs) {
        if (!input->state_output_name || input->is_optional || input->has_default ||
            arrays_find(*inputs, input->name))
            continue;
        if (input->container ? input->key_type != DTYPE_UNKNOWN : input->shape.rank == UNKNOWN_RANK)
            return fail(dataset->context,
                        "the first sample must hold %s, since its shape is unknown",
                        format_input(arena, input));
        if (!input->container) continue;
        PUSH(arena, *inputs, array_new_container(arena, input->name, input->container, 0));
        LAST(*inputs).type = input->type;
    }
    bool needs_zeros = false;
    EACH_REF (input, dataset->inputs) needs_zeros |= is_zero_initialized(input, *inputs);
    if (!needs_zeros) return true;

    if (!dataset->state_sizes) {
        StateSearch search = {.dataset = dataset,
                              .session = session,
                              .arena = arena,
                              .sample = *inputs,
                              .output_shapes = NEW_ARRAY(arena, Shape, dataset->inputs.count)};
        StateSizes sizes;
        bool were_enabled = session_enable_probes(session, false);
        bool succeeded = search_state_sizes(&search, &sizes);
        session_enable_probes(session, were_enabled);
        if (!succeeded) return false;
        dataset->state_sizes = arena_copy(dataset->arena, &sizes, sizeof sizes);
    }
    return add_zeros(dataset, *dataset->state_sizes, arena, inputs);
}

static bool is_compatible_state_output(const Input *input, const Array *output) {
    return output->data && output->container == input->container &&
           (input->container ||
            (output->type == input->type && input_accepts_shape(input, output->shape)));
}

bool add_previous_state(const Dataset *dataset, Arrays outputs, Arena *arena, Arrays *inputs) {
    EACH_REF (input, dataset->inputs) {
        if (!input->state_output_name) continue;
        const Array *output = arrays_find(outputs, input->state_output_name);
        if (output && output->original) output = output->original;
        if (output && input->is_optional && output->container && !array_count(output)) continue;
        if (!output || !is_compatible_state_output(input, output))
            return fail(dataset->context, "--carry cannot feed %s from `%s`, which is %s",
                        format_input(arena, input), string_escape(arena, input->state_output_name),
                        !output ? "missing"
                        : output->container
                            ? "not a tensor"
                            : format_tensor_type(arena, output->type, output->shape));
        // A copy, since an output may be the memory of an input of its run.
        PUSH(arena, *inputs, array_copy(arena, output));
        LAST(*inputs).name = input->name;
        LAST(*inputs).type = input->type;
    }
    return true;
}

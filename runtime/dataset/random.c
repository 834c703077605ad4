// Random samples, for measuring speed and size.
#include "runtime/dataset/dataset.h"
#include "runtime/support/random_bits.h"

#include <math.h>

enum { DEFAULT_SAMPLE_COUNT = 16 };

typedef struct Generator {
    uint64_t seed;
    const Interval *intervals; // indexed by input; nullptr selects get_default_interval
} Generator;

static const char *get_sample_name(const SampleSource *, size_t index, Arena *arena) {
    return format(arena, "random sample %zu", index);
}

Interval get_default_interval(DType type) {
    return (Interval){.low = dtype_is_float(type) ? -1 : 0, .high = 1};
}

static bool has_static_non_batch_dims(Shape shape) {
    for (int axis = 1; axis < shape.rank; axis++)
        if (shape.dims[axis] == DYNAMIC_DIM) return false;
    return shape.rank != UNKNOWN_RANK;
}

// The runtime supplies default values, but an operator may need the value of an optional input. A
// mask of fixed length may also cover a cache of fixed size, so the tokens do not determine it.
static bool is_generated(const Input *input) {
    if (input_is_derived(input))
        return !input->state_output_name && input->shape.rank > 1 &&
               has_static_non_batch_dims(input->shape);
    return input_is_required(input) || (input->is_optional && !input->state_output_name &&
                                        !input->container && array_type_is_numeric(input->type));
}

static bool read_sample(SampleSource *source, size_t index, Arena *arena, Arrays *arrays) {
    const Dataset *dataset = source->dataset;
    const Generator *generator = source->reader;
    uint64_t state = derive_random_state(generator->seed, index);
    EACH_REF (input, dataset->inputs) {
        if (!is_generated(input)) continue;
        Shape shape = input->shape;
        if (shape.dims[0] == DYNAMIC_DIM) shape.dims[0] = 1;
        Array *array =
            sample_add_array(dataset, arena, dataset->path, input, input->type, shape, arrays);
        if (!array) return false;
        bool is_float = dtype_is_float(input->type);
        Interval interval = generator->intervals
                                ? generator->intervals[input - dataset->inputs.items]
                                : get_default_interval(input->type);
        double width = interval.high - interval.low;
        for (size_t i = 0, count = array_count(array); i < count; i++) {
            double bits = (double)(generate_random_bits(&state) >> 40);
            array_set(array, i,
                      interval.low + (is_float ? bits / 0x1p24 * width : fmod(bits, width + 1)));
        }
    }
    return true;
}

bool random_open(SampleSource *source) {
    const Dataset *dataset = source->dataset;
    Generator *generator = source->reader = NEW(dataset->arena, Generator);
    if (!parse_number(dataset->context, "--seed", dataset->options.seed, 0, &generator->seed))
        return false;
    EACH_REF (input, dataset->inputs) {
        if (!is_generated(input)) continue;
        if (input->container || !array_type_is_numeric(input->type))
            return fail_usage(dataset->context,
                              "random samples cannot fill %s: pass samples in an .npz file",
                              format_input(dataset->arena, input));
        if (has_static_non_batch_dims(input->shape)) continue;
        return fail_usage(
            dataset->context, "random samples need a shape for %s: give it with --shape %s=AxBx...",
            format_input(dataset->arena, input), string_escape(dataset->arena, input->name));
    }
    source->count = dataset->options.max_samples ? source->limit : DEFAULT_SAMPLE_COUNT;
    source->read = read_sample;
    source->get_name = get_sample_name;
    return true;
}

void random_configure(SampleSource *source, const Interval *intervals, size_t count) {
    Generator *generator = source->reader;
    generator->intervals = intervals;
    source->count = count;
}

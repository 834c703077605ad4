// Helpers for the sample formats.
#include "runtime/dataset/dataset.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>

bool parse_number(Context *context, const char *flag, const char *text, uint64_t min_value,
                  uint64_t *number) {
    if (!text) return true;
    char *end;
    errno = 0;
    *number = strtoull(text, &end, 10);
    return (isdigit((unsigned char)*text) && !*end && !errno && *number >= min_value) ||
           fail_usage(context, "%s: expected an integer of at least %" PRIu64 "; found '%s'", flag,
                      min_value, text);
}

bool parse_choice(Context *context, const char *flag, const char *text, const char *choices,
                  int *choice) {
    if (!text) return true;
    const char *word = choices;
    for (*choice = 1; *word; ++*choice) {
        size_t length = strcspn(word, "|");
        if (strlen(text) == length && strncmp(text, word, length) == 0) return true;
        word += length + (word[length] == '|');
    }
    return fail_usage(context, "%s takes %s; found '%s'", flag, choices, text);
}

Array *sample_add_array(const Dataset *dataset, Arena *arena, const char *location,
                        const Input *input, DType type, Shape shape, Arrays *sample) {
    double element_count = 1; // ignores empty axes: the model still receives the other sizes
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis]) element_count *= (double)shape.dims[axis];
    EACH_REF (array, *sample) element_count += (double)array_count(array);
    if (element_count > MAX_SAMPLE_ELEMENTS) {
        fail(dataset->context, "%s: with %s for `%s`, one sample exceeds the limit of %d elements",
             location, format_tensor_type(arena, type, shape), string_escape(arena, input->name),
             MAX_SAMPLE_ELEMENTS);
        return nullptr;
    }
    PUSH(arena, *sample, array_new(arena, input->name, type, shape));
    return &LAST(*sample);
}

void dataset_mark_supplied(Dataset *dataset, const Input *input) {
    map_put(dataset->arena, &dataset->supplied_inputs, input->name, dataset);
}

bool dataset_is_stateful(const Dataset *dataset) {
    return dataset->options.carry.count > 0;
}

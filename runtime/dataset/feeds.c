#include "runtime/dataset/feeds.h"

#include "runtime/dataset/input_conversion.h"

#include <ctype.h>

// Names -------------------------------------------------------------------------------------------

static void feed_whole_input(const Input *input, InputFeed *feed) {
    *feed = (InputFeed){.input = input, .role = FEED_TENSOR, .expected = *input};
    if (!input->container) return;
    feed->role = FEED_SEQUENCE;
    feed->expected = input_get_item(input);
    Shape *shape = &feed->expected.shape;
    if (shape->rank == MAX_RANK) shape->rank = UNKNOWN_RANK;
    if (shape->rank == UNKNOWN_RANK) return;
    memmove(shape->dims + 1, shape->dims, (size_t)shape->rank++ * sizeof *shape->dims);
    shape->dims[0] = DYNAMIC_DIM;
}

static bool feed_container_item(const Input *input, const char *item_name, InputFeed *feed) {
    if (input->container == CONTAINER_MAP) {
        bool is_keys = string_equal(item_name, "keys");
        *feed = (InputFeed){.input = input,
                            .role = is_keys ? FEED_MAP_KEYS : FEED_MAP_VALUES,
                            .item_index = !is_keys,
                            .expected =
                                input_get_column(input, is_keys ? input->key_type : input->type)};
        return is_keys || string_equal(item_name, "values");
    }
    char *end;
    *feed = (InputFeed){.input = input,
                        .role = FEED_SEQUENCE_ITEM,
                        .item_index = strtoull(item_name, &end, 10),
                        .expected = input_get_item(input)};
    return input->container && !input->key_type && isdigit((unsigned char)*item_name) && !*end;
}

bool feed_match_name(Inputs inputs, const char *name, bool is_unnamed, InputFeed *feed) {
    const Input *input = inputs_find(inputs, name);
    if (!input && is_unnamed) input = inputs_find_single(inputs);
    if (input && !input->key_type) {
        feed_whole_input(input, feed);
        return true;
    }
    EACH_REF (container, inputs) {
        size_t length = strlen(container->name);
        if (strncmp(name, container->name, length) == 0 && name[length] == '/' &&
            feed_container_item(container, name + length + 1, feed))
            return true;
    }
    const char *unnamed_prefix = "arr_0/";
    input = inputs_find_single(inputs);
    return input && strncmp(name, unnamed_prefix, strlen(unnamed_prefix)) == 0 &&
           feed_container_item(input, name + strlen(unnamed_prefix), feed);
}

// Checking ----------------------------------------------------------------------------------------

static size_t count_feeds(InputFeeds feeds, const Input *input) {
    size_t count = 0;
    EACH_REF (feed, feeds) count += feed->input == input;
    return count;
}

static bool has_all_feeds(InputFeeds feeds, const Input *input) {
    size_t count = count_feeds(feeds, input);
    if (!count) return !input_is_required(input);
    // No two feeds have the same input, role and item_index.
    EACH_REF (feed, feeds)
        if (feed->input == input &&
            (feed->item_index >= count || (feed->role == FEED_SEQUENCE && count > 1)))
            return false;
    return input->container != CONTAINER_MAP || count == 2;
}

static const char *get_naming_advice(const Input *input) {
    if (input->container == CONTAINER_MAP) return ". Save a map as NAME/keys and NAME/values";
    if (input->key_type) return ". Save a sequence of maps as test_data_set_0/input_0.pb";
    return input->container ? ". Save a sequence either as NAME/0, NAME/1 and so on, or as one "
                              "array NAME with a row for each item"
                            : "";
}

bool feeds_check(const Dataset *dataset, Arena *arena, const char *path, const char *array_names,
                 InputFeeds feeds) {
    EACH_REF (input, dataset->inputs)
        if (!has_all_feeds(feeds, input))
            return fail(dataset->context, "%s has %s for input `%s`: expected %s; found %s%s", path,
                        count_feeds(feeds, input) ? "missing or conflicting arrays" : "no array",
                        string_escape(arena, input->name),
                        format_input_list(arena, dataset->inputs), array_names,
                        get_naming_advice(input));
    EACH_REF (feed, feeds) {
        const NpyArray *array = &feed->array;
        // NumPy saves an empty list as f64[0], regardless of the intended element type.
        if (feed->role != FEED_TENSOR && array->shape.rank == 1 && !array->shape.dims[0]) {
            if (feed->role == FEED_SEQUENCE) feed->expected.shape = array->shape;
            feed->array.type = feed->expected.type;
        }
        if (!input_check_type(dataset->context, arena, &feed->expected, array->location,
                              array->type, array->shape))
            return false;
    }
    return true;
}

// Reading -----------------------------------------------------------------------------------------

// Pads an incomplete last batch by repeating its rows.
static bool read_batch(const InputFeed *feed, size_t index, Arena *arena, Array *array) {
    size_t size = array_count(array) * array_get_element_size(array->type);
    if (!size) return true;
    size_t first_row = feed->stacked ? index * feed->row_count : 0;
    size_t row_count = npy_get_row_count(&feed->array) - first_row;
    if (row_count > feed->row_count) row_count = feed->row_count;
    if (!npy_read_rows(&feed->array, first_row, row_count, arena, array->data)) return false;
    char *bytes = array->data;
    size_t period = size / feed->row_count * row_count;
    for (size_t i = period; i < size; i++) bytes[i] = bytes[i - period];
    return true;
}

static bool split_into_sequence(const Dataset *dataset, const Input *input, const char *location,
                                Arena *arena, const Array *rows, Array *sequence) {
    if (!rows->shape.rank || rows->shape.dims[0] > MAX_SEQUENCE_ITEMS)
        return fail(dataset->context,
                    "%s: expected at most %d rows, one for each item of %s; found %s", location,
                    MAX_SEQUENCE_ITEMS, format_input(arena, input),
                    format_tensor_type(arena, rows->type, rows->shape));
    size_t count = (size_t)rows->shape.dims[0];
    *sequence = array_new_container(arena, input->name, CONTAINER_SEQUENCE, count);
    Array item = *rows;
    memmove(item.shape.dims, item.shape.dims + 1,
            (size_t)--item.shape.rank * sizeof *item.shape.dims);
    for (size_t i = 0; i < count; i++) {
        item.data = (char *)rows->data + i * array_count(&item) * array_get_element_size(item.type);
        array_get_items(sequence)[i] = item;
    }
    return true;
}

bool feeds_read(const Dataset *dataset, InputFeeds feeds, size_t index, const char *location,
                Arena *arena, Arrays *sample) {
    Arrays tensors = {}; // indexed by feed
    EACH_REF (feed, feeds) {
        Array *tensor = sample_add_array(dataset, arena, location, feed->input, feed->array.type,
                                         feed->shape, &tensors);
        if (!tensor || !read_batch(feed, index, arena, tensor)) return false;
    }
    for (size_t i = 0; i < tensors.count; i++) {
        const InputFeed *feed = &feeds.items[i];
        const Input *input = feed->input;
        Array value = tensors.items[i];
        if (feed->item_index) continue; // all items are read with the feed of item 0
        if (feed->role == FEED_SEQUENCE) {
            if (!split_into_sequence(dataset, input, location, arena, &tensors.items[i], &value))
                return false;
        } else if (input->container) {
            value = array_new_container(arena, input->name, input->container,
                                        count_feeds(feeds, input));
            for (size_t k = 0; k < tensors.count; k++)
                if (feeds.items[k].input == input)
                    array_get_items(&value)[feeds.items[k].item_index] = tensors.items[k];
        }
        if (!input_convert_value(dataset->context, arena, input, location, &value)) return false;
        PUSH(arena, *sample, value);
    }
    return true;
}

#include "runtime/dataset/stacking.h"

// Interpretations of one array. Each updates `feed` if the shape matches its input. ---------------

static bool try_shape(InputFeed *feed, Shape shape, bool stacked, int64_t count) {
    if (!input_accepts_shape(&feed->expected, shape)) return false;
    feed->shape = shape;
    feed->stacked = stacked;
    feed->count = (size_t)count;
    feed->row_count = stacked ? 1 : npy_get_row_count(&feed->array);
    return true;
}

static bool try_unchanged_shape(InputFeed *feed) {
    return try_shape(feed, feed->array.shape, false, 1);
}

// An array [3, 8, 8] for an input [1, 3, 8, 8].
static bool try_adding_batch_axis(InputFeed *feed) {
    Shape actual = feed->array.shape, shape = {.rank = actual.rank + 1, .dims = {1}};
    if (actual.rank == MAX_RANK) return false;
    memcpy(shape.dims + 1, actual.dims, (size_t)actual.rank * sizeof *actual.dims);
    return try_shape(feed, shape, false, 1);
}

// An array [N, 1, 3, 8, 8] for an input [1, 3, 8, 8], as from np.stack.
static bool try_unstacking(InputFeed *feed) {
    Shape actual = feed->array.shape, shape = {.rank = actual.rank - 1};
    if (actual.rank == 0) return false;
    memcpy(shape.dims, actual.dims + 1, (size_t)shape.rank * sizeof *actual.dims);
    return try_shape(feed, shape, true, actual.dims[0]);
}

// An array [N, 3, 8, 8] for an input [1, 3, 8, 8], as from np.concatenate.
static bool try_splitting_batches(InputFeed *feed, bool allows_padding) {
    Shape shape = feed->array.shape, expected = feed->expected.shape;
    bool has_batch_axis = feed->role == FEED_TENSOR || feed->role == FEED_SEQUENCE_ITEM;
    if (!has_batch_axis || shape.rank == 0 || shape.rank != expected.rank) return false;
    int64_t rows = shape.dims[0],
            batch_size = expected.dims[0] == DYNAMIC_DIM ? 1 : expected.dims[0];
    shape.dims[0] = batch_size;
    if (batch_size == 0 || (rows % batch_size && !allows_padding) ||
        !try_shape(feed, shape, true, rows / batch_size + (rows % batch_size != 0)))
        return false;
    feed->row_count = (size_t)batch_size;
    return true;
}

static bool infer_sample_shape(InputFeed *feed, StackedOption stacked) {
    switch (stacked) {
    case STACKED_NO: return try_unchanged_shape(feed) || try_adding_batch_axis(feed);
    case STACKED_YES:
        return try_unstacking(feed) || try_splitting_batches(feed, true) ||
               try_unchanged_shape(feed);
    default:
        return try_unchanged_shape(feed) || try_unstacking(feed) ||
               try_splitting_batches(feed, false) || try_adding_batch_axis(feed) ||
               try_splitting_batches(feed, true);
    }
}

// Consistency across the arrays of a file ---------------------------------------------------------

static const char *format_feed(Arena *arena, const InputFeed *feed) {
    return format(arena, "%s for %s",
                  format_tensor_type(arena, feed->array.type, feed->array.shape),
                  format_input(arena, &feed->expected));
}

// Whether every non-scalar array has the same row count, above 1, on a dynamic first axis.
static bool is_one_large_batch(InputFeeds feeds) {
    int64_t rows = 0;
    EACH_REF (feed, feeds) {
        Shape expected = feed->expected.shape, actual = feed->array.shape;
        if (feed->stacked || feed->role != FEED_TENSOR) return false;
        if (actual.rank == 0) continue;
        if (expected.rank != UNKNOWN_RANK &&
            (expected.rank != actual.rank || expected.dims[0] != DYNAMIC_DIM))
            return false;
        if (rows && actual.dims[0] != rows) return false;
        rows = actual.dims[0];
    }
    return rows > 1;
}

// A dynamic first axis is nearly always the batch axis. It may be a sequence length if it is the
// only axis, or if it precedes a batch axis of size 1, as in recurrent operators.
static bool is_first_axis_batch(const Input *input) {
    return input->shape.rank >= 2 && !(input->shape.rank == 3 && input->shape.dims[1] == 1);
}

static bool split_into_samples(Context *context, Arena *arena, const char *path, InputFeeds feeds) {
    bool has_batch_axis = false;
    const InputFeed *ambiguous = nullptr;
    EACH_REF (feed, feeds) {
        if (feed->array.shape.rank == 0) continue;
        if (is_first_axis_batch(&feed->expected))
            has_batch_axis = true;
        else if (!ambiguous || feed->expected.shape.rank != 1)
            ambiguous = feed;
    }
    if (ambiguous && (!has_batch_axis || ambiguous->expected.shape.rank != 1))
        return fail(context,
                    "%s is ambiguous: %s may be one sample, or many along its first axis. Pass "
                    "--stacked no or --stacked yes",
                    path, format_feed(arena, ambiguous));
    EACH_REF (feed, feeds) try_splitting_batches(feed, false);
    return true;
}

static bool infer_sample_count(Context *context, Arena *arena, const char *path, InputFeeds feeds,
                               StackedOption stacked, size_t *count) {
    const InputFeed *first = nullptr;
    EACH_REF (feed, feeds)
        if (!first && feed->stacked) first = feed;
    *count = first ? first->count : 1;

    EACH_REF (feed, feeds) {
        bool is_shared = !feed->stacked && (stacked == STACKED_YES || feed->array.shape.rank == 0 ||
                                            feed->role == FEED_MAP_KEYS);
        if (!first || is_shared || feed->count == *count) continue;
        return fail(context, "%s is stacked ambiguously: %s makes %zu sample%s, but %s makes %zu%s",
                    path, format_feed(arena, first), *count, get_plural_suffix(*count),
                    format_feed(arena, feed), feed->count,
                    feed->stacked ? ""
                                  : ". With --stacked yes, every array that can be split is split, "
                                    "and all samples share the others");
    }
    return true;
}

static bool needs_padding(const InputFeed *feed) {
    return feed->stacked && npy_get_row_count(&feed->array) % feed->row_count;
}

// Padding by repeating rows is valid only along a batch axis, and only if the row counts are equal.
static bool check_padding(Context *context, Arena *arena, const char *path, InputFeeds feeds,
                          StackedOption stacked, bool *is_padded) {
    const InputFeed *padded = nullptr;
    EACH_REF (feed, feeds)
        if (needs_padding(feed) && (!padded || is_first_axis_batch(&feed->expected))) padded = feed;
    *is_padded = padded;
    if (!padded) return true;
    if (stacked != STACKED_YES && !is_first_axis_batch(&padded->expected))
        return fail(context,
                    "%s: expected %s or a stack of those, found %s. If its first axis is a batch, "
                    "--stacked yes repeats rows to fill the last one",
                    padded->array.location, format_input(arena, &padded->expected),
                    format_tensor_type(arena, padded->array.type, padded->array.shape));
    EACH_REF (feed, feeds)
        if (feed->stacked && feed->row_count == padded->row_count &&
            npy_get_row_count(&feed->array) != npy_get_row_count(&padded->array))
            return fail(context,
                        "%s: the arrays must have the same number of rows; found %s, but %s", path,
                        format_feed(arena, padded), format_feed(arena, feed));
    return true;
}

bool infer_stacking(Context *context, Arena *arena, const char *path, InputFeeds feeds,
                    StackedOption stacked, bool is_whole_dataset, Stacking *stacking) {
    EACH_REF (feed, feeds) {
        if (infer_sample_shape(feed, stacked)) continue;
        return fail(context, "%s: expected %s%s, found %s", feed->array.location,
                    format_input(arena, &feed->expected),
                    stacked == STACKED_NO ? "" : " or a stack of those",
                    format_tensor_type(arena, feed->array.type, feed->array.shape));
    }
    stacking->splits_batch =
        stacked == STACKED_UNSPECIFIED && is_whole_dataset && is_one_large_batch(feeds);
    if (stacking->splits_batch && !split_into_samples(context, arena, path, feeds)) return false;
    return check_padding(context, arena, path, feeds, stacked, &stacking->pads_last_batch) &&
           infer_sample_count(context, arena, path, feeds, stacked, &stacking->count);
}

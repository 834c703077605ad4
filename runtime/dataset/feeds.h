// Matching named NumPy arrays to the model's inputs. Private to runtime/dataset.
#pragma once

#include "runtime/dataset/dataset.h"
#include "runtime/dataset/npy.h"

// Which part of its input an array supplies, as determined by the array's name.
typedef enum FeedRole {
    FEED_TENSOR,        // NAME
    FEED_SEQUENCE,      // NAME: each row is an item
    FEED_SEQUENCE_ITEM, // NAME/0, NAME/1 and so on
    FEED_MAP_KEYS,      // NAME/keys
    FEED_MAP_VALUES,    // NAME/values
} FeedRole;

typedef struct InputFeed {
    const Input *input;
    FeedRole role;
    size_t item_index; // in the sequence or map
    Input expected;    // the tensor that one sample takes from the array
    NpyArray array;

    // Set by infer_stacking.
    bool stacked;     // if false, each sample of the file gets the whole array
    size_t count;     // number of samples
    size_t row_count; // number of array rows in one sample
    Shape shape;      // in one sample
} InputFeed;
typedef Vec(InputFeed) InputFeeds;

// Sets the feed's fields up to `expected`. False if the name belongs to no input. An unnamed array
// belongs to the model's only input.
bool feed_match_name(Inputs inputs, const char *name, bool is_unnamed, InputFeed *feed);

// Checks the feeds' types, and that no input lacks an array. `array_names` lists the arrays in
// `path`, for messages. False after `fail`.
bool feeds_check(const Dataset *dataset, Arena *arena, const char *path, const char *array_names,
                 InputFeeds feeds);

// Reads sample `index` of `feeds`. `location` is for messages. False after `fail`.
bool feeds_read(const Dataset *dataset, InputFeeds feeds, size_t index, const char *location,
                Arena *arena, Arrays *sample);

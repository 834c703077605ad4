// The interface that each sample format implements. Private to runtime/dataset and
// runtime/execute.
#pragma once

#include "runtime/dataset/samples.h"
#include "runtime/dataset/text_model.h"

typedef enum SampleFormat {
    SAMPLE_FORMAT_NONE,
    SAMPLE_FORMAT_NUMPY,
    SAMPLE_FORMAT_IMAGES,
    SAMPLE_FORMAT_TEST_DATA,
    SAMPLE_FORMAT_TEXT,
    SAMPLE_FORMAT_SYNTHETIC,
    SAMPLE_FORMAT_RANDOM
} SampleFormat;

typedef struct Dataset Dataset;

// The samples of one format. A directory may hold several formats.
typedef struct SampleSource SampleSource;
struct SampleSource {
    Dataset *dataset;
    SampleFormat sample_format;
    Strings files; // in order
    size_t limit;  // --max-samples minus the sample count of the preceding sources

    // The format's open function sets the remaining fields.
    size_t count; // number of samples; may exceed `limit`
    bool (*read)(SampleSource *source, size_t index, Arena *arena, Arrays *arrays);
    const char *(*get_name)(const SampleSource *source, size_t index, Arena *arena);
    void *reader;
};

struct Dataset {
    Context *context;
    Arena *arena;
    const char *path;
    SampleOptions options;
    Inputs inputs;
    Vec(SampleSource) sources;
    size_t count;                   // number of samples; may exceed --max-samples
    size_t stateful_sample_count;   // number of samples that contain a state input
    Map supplied_inputs;            // keyed by name, the inputs that any sample holds
    bool has_unopened_files;        // because of --max-samples
    bool pads_batches;              // repeats rows or images to fill a batch of fixed size
    struct SkipList *skip_list;     // see skipped.h
    struct StateSizes *state_sizes; // see execute/state.h; nullptr until the search has run
};

struct Samples {
    Dataset *dataset;
    size_t first, count;
    const size_t *selection; // ascending dataset indices that `first` indexes; nullptr for all
};

// Maps an index into `samples` to an index into their dataset.
size_t samples_get_dataset_index(const Samples *samples, size_t index);

// Adds a source for each file format at `dataset->path`, in descending order of file count.
bool dataset_find_files(Dataset *dataset);
void dataset_mark_supplied(Dataset *dataset, const Input *input);
// See samples_are_stateful.
bool dataset_is_stateful(const Dataset *dataset);
// Reads the arrays as they are stored, without the derived inputs.
bool dataset_read(Dataset *dataset, size_t index, Arena *arena, Arrays *arrays);
const char *dataset_get_name(const Dataset *dataset, size_t index, Arena *arena);

// Each skips the files that it cannot use (see skipped.h). False after `fail`.
bool numpy_open(SampleSource *source);
bool images_open(SampleSource *source);
bool test_data_open(SampleSource *source);
bool text_open(SampleSource *source);
bool synthetic_open(SampleSource *source);
bool random_open(SampleSource *source);
// Changes the sample count of an open random source, and the range of each input.
void random_configure(SampleSource *source, const Interval *intervals, size_t count);

// Appends a zero-filled array for `input` to `sample`. `location` is for messages. nullptr after
// `fail`.
Array *sample_add_array(const Dataset *dataset, Arena *arena, const char *location,
                        const Input *input, DType type, Shape shape, Arrays *sample);

// Flag parsers. If `text` is nullptr, the result is unchanged. False after `fail_usage`.
bool parse_number(Context *context, const char *flag, const char *text, uint64_t min_value,
                  uint64_t *number);
// `choices` has the form "rgb|bgr". `*choice` is the 1-based index of the match.
bool parse_choice(Context *context, const char *flag, const char *text, const char *choices,
                  int *choice);

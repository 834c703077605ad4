// Calibration and evaluation inputs for a model, read one sample at a time.
#pragma once

#include "runtime/ir/graph.h"
#include "runtime/tensor/array.h"

// Samples that exceed one of these limits are rejected.
enum {
    MAX_SAMPLE_ELEMENTS = 1 << 29,    // in all the arrays of one sample
    MAX_STACKED_SAMPLES = 1 << 24,    // a tiny file can stack any number of empty arrays
    MAX_SEQUENCE_ITEMS = 1 << 20,     // split from the rows of one array
    MAX_NPZ_COMPRESSION_RATIO = 1100, // array size / archive size; deflate reaches 1032
    MAX_IMAGE_PIXELS = 1 << 28,
};

// The values of the flags, as typed; nullptr where a flag was not given.
typedef struct SampleOptions {
    const char *max_samples;  // --max-samples N
    const char *stacked;      // --stacked yes|no: whether an array's first axis counts samples
    const char *seed;         // --seed N, for random samples
    const char *normalize;    // --normalize 0..1|-1..1|0..255|0..65535|imagenet|MEAN/STD
    const char *image_size;   // --image-size HEIGHTxWIDTH, for dynamic axes
    const char *image_fit;    // --image-fit resize|crop|letterbox
    const char *image_colors; // --image-colors rgb|bgr
    const char *image_layout; // --image-layout nchw|nhwc
    Strings carry;            // --carry 'OUTPUT=INPUT', repeatable; each side may hold one `*`
    const char *tokenizer;    // --tokenizer FILE

    // Not flags. Without them, samples must hold every input, and cannot be text.
    const struct TextModel *text_model; // see text_model.h; nullptr if the model reads no tokens
    const char *model_path;
} SampleOptions;

typedef struct Samples Samples;

// Finds the samples at `path`, or generates them if `path` is "random", and checks their names and
// shapes against the model's inputs, whose `dims` give the static sizes. The result has at least
// one sample; notes and warnings list the skipped files. It has the lifetime of the context, and is
// valid for any model with the same inputs and outputs. nullptr after `fail`.
Samples *samples_open(const Model *model, const char *path, const SampleOptions *options);

// The inclusive value range of a random input.
typedef struct Interval {
    double low, high;
} Interval;

// Returns [-1, 1] for floats and [0, 1] for integers, which is valid for both indices and masks.
Interval get_default_interval(DType type);

// Creates `count` random samples. `intervals` is borrowed, and has an entry for each input of
// `model`. nullptr after `fail`.
Samples *samples_generate_random(const Model *model, const Interval *intervals, size_t count);

// Rejects a flag that affects neither `calibration` nor `evaluation`. Either may be nullptr.
bool samples_check_flags(Context *context, const SampleOptions *options, const Samples *calibration,
                         const Samples *evaluation);

// Warns of the inputs with a default value that no sample supplies.
void samples_report_unsupplied_defaults(const Samples *samples);

size_t samples_get_count(const Samples *samples);
// A model calibrated on random samples must not be deployed.
bool samples_are_random(const Samples *samples);
// Whether each sample's state inputs come from the previous run (--carry).
bool samples_are_stateful(const Samples *samples);

// The model's description, if it is a causal language model and each sample is a whole sequence;
// otherwise nullptr.
const struct TextModel *samples_get_language_model(const Samples *samples);

// Whether both were opened from one path.
bool samples_are_same(const Samples *a, const Samples *b);

// Returns the `count` samples that start at index `first`.
Samples *samples_slice(const Samples *samples, size_t first, size_t count);
// The samples at `indices`, which must ascend and are copied.
Samples *samples_select(const Samples *samples, const size_t *indices, size_t count);

// Reads the arrays of sample `index`, converted to the inputs' types, and adds the derived inputs.
// Optional inputs and those with a default value may be missing, and so may state inputs, which the
// executor supplies. Sequential access is fastest.
bool samples_read(Samples *samples, size_t index, Arena *arena, Arrays *arrays);
// Returns the location of sample `index`, for messages.
const char *samples_get_name(const Samples *samples, size_t index, Arena *arena);

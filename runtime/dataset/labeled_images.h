// Images in a directory that has one subdirectory per class.
#pragma once

#include "runtime/dataset/samples.h"

typedef struct ImageClass {
    const char *name; // of its subdirectory
    size_t index;     // in the model's output
} ImageClass;

typedef struct LabeledImages {
    const char *directory;
    Samples *samples;
    size_t batch_size;              // images per sample; the last sample may repeat some
    Vec(const ImageClass *) labels; // the class of each image, in the order of the samples
    const char *mapping;            // how the class indices were derived, for messages
} LabeledImages;

// A subdirectory's class index is the line that names it in the file `labels_path`, unless that is
// nullptr; else its name, if all the names are numbers; else its position in sorted order. Only the
// image flags of `options` apply. nullptr after `fail`.
LabeledImages *open_labeled_images(const Model *model, const char *directory,
                                   const char *labels_path, const SampleOptions *options);

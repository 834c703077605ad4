// The fraction of labeled images for which the top class of a model's first output is the label.
#include "runtime/execute/legalize.h"
#include "runtime/execute/model_runner.h"
#include "runtime/passes/task_metric/scorers.h"

#include <math.h>

// An accuracy must exceed chance by both of these: a fraction, and a number of standard errors.
static constexpr double min_margin = 0.05;
static constexpr double min_standard_errors = 2;

typedef struct Predictions {
    Vec(size_t) classes; // for each image; SIZE_MAX if it has no top class
    size_t class_count;  // 0 if the output holds class indices instead of scores
} Predictions;

// Predicting --------------------------------------------------------------------------------------

static size_t find_top_class(const Array *scores, size_t first, size_t class_count) {
    size_t top = 0;
    for (size_t i = 0; i < class_count; i++) {
        long double score = array_get(scores, first + i);
        if (isnan(score)) return SIZE_MAX;
        if (score > array_get(scores, first + top)) top = i;
    }
    return top;
}

static size_t get_class_index(const Array *indices, size_t row) {
    long double index = array_get(indices, row);
    return index < 0 ? SIZE_MAX : (size_t)index;
}

static bool add_predictions(Context *context, Arena *arena, const LabeledImages *images,
                            const Array *output, Predictions *predictions) {
    size_t count = array_count(output), row_length = count / images->batch_size,
           class_axis_count = 0;
    for (int axis = 0; axis < output->shape.rank; axis++)
        class_axis_count += output->shape.dims[axis] > 1;
    class_axis_count -= images->batch_size > 1;
    bool has_indices = row_length == 1 && !dtype_is_float(output->type);
    if (!output->data || output->original || !array_type_is_numeric(output->type) ||
        count % images->batch_size || !(has_indices || (row_length > 1 && class_axis_count == 1)))
        return fail(context,
                    "--top1 needs class scores or a class index for each image, but the first "
                    "output, '%s', is neither",
                    output->name);
    predictions->class_count = has_indices ? 0 : row_length;
    for (size_t row = 0; row < images->batch_size; row++)
        if (predictions->classes.count < images->labels.count)
            PUSH(arena, predictions->classes,
                 has_indices ? get_class_index(output, row)
                             : find_top_class(output, row * row_length, row_length));
    return true;
}

static bool predict_classes(const LabeledImages *images, const Model *model,
                            Segmentation segmentation, Predictions *predictions) {
    RunPlan plan = {.model = model,
                    .segmentation = segmentation,
                    .options = {.optimize = true, .rounds_float16 = true},
                    .samples = images->samples};
    ModelRunner *runner = model_runner_new(plan, nullptr, model->arena);
    for (size_t i = 0, count = samples_get_count(images->samples); i < count; i++) {
        Arrays outputs;
        if (!model_runner_run(runner, i, &outputs) ||
            !add_predictions(model->context, model->arena, images, outputs.items, predictions))
            return false;
        report_progress(model->context, "measuring top-1 accuracy", i + 1, count);
    }
    return true;
}

static double compute_accuracy(const LabeledImages *images, const Predictions *predictions) {
    size_t correct_count = 0;
    for (size_t i = 0; i < predictions->classes.count; i++)
        correct_count += predictions->classes.items[i] == images->labels.items[i]->index;
    return (double)correct_count / (double)images->labels.count;
}

// Checking the class indices ----------------------------------------------------------------------

static bool check_class_range(Context *context, const LabeledImages *images, size_t class_count) {
    EACH (label, images->labels)
        if (class_count && label->index >= class_count)
            return fail(context,
                        "the model has %zu classes, but '%s' in %s has class index %zu, by %s",
                        class_count, label->name, images->directory, label->index, images->mapping);
    return true;
}

// The accuracy if the same predictions were independent of the labels. The images of a class are
// adjacent. With only one class, any accuracy is independent, so chance is a uniform guess.
static double compute_chance_accuracy(const LabeledImages *images, const Predictions *predictions) {
    size_t count = images->labels.count;
    if (images->labels.items[0] == LAST(images->labels))
        return predictions->class_count ? 1 / (double)predictions->class_count : 0;
    double match_count = 0;
    for (size_t first = 0, end = 0; first < count; first = end) {
        const ImageClass *label = images->labels.items[first];
        while (end < count && images->labels.items[end] == label) end++;
        EACH (predicted, predictions->classes)
            if (predicted == label->index) match_count += (double)(end - first);
    }
    return match_count / (double)count / (double)count;
}

static const char *describe_first_error(Arena *arena, const LabeledImages *images,
                                        const Predictions *predictions) {
    for (size_t i = 0; i < predictions->classes.count; i++) {
        const ImageClass *label = images->labels.items[i];
        size_t predicted = predictions->classes.items[i];
        if (predicted != label->index)
            return format(
                arena,
                ": '%s' has class index %zu, by %s, and the model predicts %s for an image of it",
                label->name, label->index, images->mapping,
                predicted == SIZE_MAX ? "no class" : format(arena, "%zu", predicted));
    }
    return "";
}

static bool check_above_chance(Context *context, const LabeledImages *images,
                               const Predictions *predictions) {
    double accuracy = compute_accuracy(images, predictions),
           chance = compute_chance_accuracy(images, predictions),
           standard_error = sqrt(chance * (1 - chance) / (double)images->labels.count);
    return accuracy == 1 ||
           accuracy >= chance + fmax(min_margin, min_standard_errors * standard_error) ||
           fail(context,
                "its top-1 accuracy on the %zu images in %s is %.1f%%, which is no better than "
                "chance%s. Pass the model's class names with --labels FILE, and check --normalize "
                "and the other image flags",
                images->labels.count, images->directory, 100 * accuracy,
                describe_first_error(context->arena, images, predictions));
}

bool measure_top1_accuracy(const LabeledImages *images, Engine *engine, bool is_float_model,
                           double *accuracy) {
    Context *context = engine->context;
    Model *runnable = legalize_copy(engine, engine->model);
    if (!runnable) return false;
    Predictions predictions = {};
    bool succeeded =
        predict_classes(images, runnable, get_segmentation(engine), &predictions) &&
        (!is_float_model || (check_class_range(context, images, predictions.class_count) &&
                             check_above_chance(context, images, &predictions)));
    if (succeeded) *accuracy = compute_accuracy(images, &predictions);
    arena_free(runnable->arena);
    return succeeded;
}

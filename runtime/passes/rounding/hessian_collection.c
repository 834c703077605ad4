#include "runtime/passes/rounding/hessian_collection.h"

#include "runtime/execute/array_store.h"
#include "runtime/execute/legalize.h"
#include "runtime/execute/probe_runner.h"
#include "runtime/passes/evaluate/median.h"
#include "runtime/passes/rounding/im2col.h"
#include "runtime/tensor/kernel.h"

#include <math.h>

// One in this many samples is held out or, if there are fewer samples, that fraction of each one's
// rows. Whole samples validate better, since the rows of one sample are correlated.
enum { HOLDOUT_INTERVAL = 8 };

enum { FLOAT_INPUT_MEMORY_BUDGET = 32 << 20 };

// A legalized copy of the model.
typedef struct ModelCopy {
    Model *model;
    Map values; // from each value that a node of the original model reads to its copy
    ProbeRunner *runner;
} ModelCopy;

struct HessianCollector {
    Context *context;
    Arena *arena;
    const Model *original;
    ModelCopy float_copy, quantized_copy; // the latter only for sequential rounding
    bool has_replaced_weights;
    int64_t sample_count;

    // Of the current pass
    Vec(HessianInputs *) inputs_by_probe;
    ArrayStore *float_inputs; // the float model's input of each sample, or nullptr
    int read_error;           // an errno from `float_inputs`
};

static bool is_sequential(const HessianCollector *collector) {
    return collector->quantized_copy.model;
}

// Rows --------------------------------------------------------------------------------------------

// Stratified sampling: divides [0, count) into `pick_count` intervals, and returns a seeded random
// index in interval `pick`. A constant stride could stay in one column of an image.
static int64_t pick_stratified_index(int64_t pick, int64_t pick_count, int64_t count,
                                     int64_t seed) {
    uint64_t hash = (uint64_t)(seed + 1) * 0x9E3779B97F4A7C15U;
    hash = (hash ^ hash >> 32) * 0x9E3779B97F4A7C15U >> 32;
    int64_t first = pick * count / pick_count, end = (pick + 1) * count / pick_count;
    return first + (int64_t)(hash % (uint64_t)(end - first));
}

// The rows of one sample for one Hessian.
typedef struct RowSource {
    HessianCollector *collector;
    const Hessian *hessian;
    Im2colView view;
    size_t sample_index;
    double max_square_norm; // a longer row is scaled down
} RowSource;

static void read_input_error(const RowSource *source, int64_t index, const float *row,
                             float *errors) {
    HessianCollector *collector = source->collector;
    size_t width = (size_t)source->hessian->width;
    Shape shape = array_store_get_shape(collector->float_inputs, source->sample_index);
    if (!array_store_contains(collector->float_inputs, source->sample_index) ||
        (size_t)shape_count_elements(&shape) != array_count(source->view.array)) {
        memset(errors, 0, width * sizeof *errors); // a quantized layer changed the shape
        return;
    }
    int error = array_store_read_floats(collector->float_inputs, source->sample_index,
                                        (size_t)index * width, width, errors);
    if (error) collector->read_error = error;
    for (size_t i = 0; i < width; i++) errors[i] -= row[i];
}

static double compute_square_norm(const float *row, int64_t length) {
    double sum = 0;
    for (int64_t i = 0; i < length; i++) sum += (double)row[i] * row[i];
    return sum;
}

static void read_row(const RowSource *source, int64_t index, float *row) {
    const Hessian *hessian = source->hessian;
    int64_t length = hessian->groups * hessian->width;
    im2col_read_row(&source->view, index, row);
    if (hessian->has_input_errors) read_input_error(source, index, row, row + length);
    if (source->max_square_norm == INFINITY) return;
    float factor = (float)sqrt(source->max_square_norm / compute_square_norm(row, length));
    for (int64_t i = 0; factor < 1 && i < hessian->pending.rows; i++) row[i] *= factor;
}

// A transformer has a few tokens with huge activations. They would dominate the Hessian, although
// the next normalization scales their errors down with them. So no row may count for more than two
// typical ones.
static double find_norm_limit(const Im2colView *view, const Hessian *hessian) {
    enum { PICK_COUNT = 15 };
    double square_norms[PICK_COUNT];
    size_t count = 0;
    for (int64_t pick = 0; view->count >= PICK_COUNT && pick < PICK_COUNT; pick++) {
        im2col_read_row(view, pick_stratified_index(pick, PICK_COUNT, view->count, pick),
                        hessian->scratch_row);
        double square_norm =
            compute_square_norm(hessian->scratch_row, hessian->groups * hessian->width);
        if (square_norm > 0) square_norms[count++] = square_norm;
    }
    return count ? 2 * sort_and_find_median(square_norms, count) : INFINITY;
}

static void collect_rows(HessianCollector *collector, HessianInput input, const ProbeEvent *event) {
    Hessian *hessian = input.hessian;
    Im2colView view =
        im2col_make_view(input.im2col, event->array, hessian->groups * hessian->width);
    RowSource source = {.collector = collector,
                        .hessian = hessian,
                        .view = view,
                        .sample_index = event->sample_index,
                        .max_square_norm = is_sequential(collector) && !hessian->is_centered
                                               ? find_norm_limit(&view, hessian)
                                               : INFINITY};
    int64_t holdout_sample_count = collector->sample_count / HOLDOUT_INTERVAL;
    int64_t holdout_count = !holdout_sample_count ? view.count / HOLDOUT_INTERVAL
                            : event->sample_index % HOLDOUT_INTERVAL == HOLDOUT_INTERVAL - 1
                                ? view.count
                                : 0;
    int64_t calibration_count = view.count - holdout_count;

    int64_t pick_count =
        min_int64(calibration_count, divide_round_up(input.im2col->rows, collector->sample_count -
                                                                             holdout_sample_count));
    for (int64_t pick = 0; pick < pick_count; pick++) {
        int64_t index = pick_stratified_index(pick, pick_count, calibration_count, hessian->count);
        read_row(&source, index, hessian_append_row(hessian, event->workers));
    }
    pick_count =
        min_int64(holdout_count,
                  divide_round_up(HOLDOUT_ROWS, holdout_sample_count ? holdout_sample_count
                                                                     : collector->sample_count));
    float *row;
    for (int64_t pick = 0; pick < pick_count && (row = hessian_append_holdout_row(hessian)); pick++)
        read_row(&source,
                 calibration_count + pick_stratified_index(pick, pick_count, holdout_count,
                                                           hessian->holdout.columns),
                 row);
}

static void handle_probe(void *user, const ProbeEvent *event) {
    HessianCollector *collector = user;
    EACH (input, *collector->inputs_by_probe.items[event->value_index])
        collect_rows(collector, input, event);
}

// The probed model --------------------------------------------------------------------------------

static Map map_values_to_copies(const Model *model, Model *copy) {
    Arena *arena = copy->arena;
    Map copies = {};
    Nodes nodes = model_collect_nodes(model, arena), copied = model_collect_nodes(copy, arena);
    for (size_t i = 0; i < nodes.count; i++)
        for (size_t slot = 0; slot < nodes.items[i]->input_count; slot++)
            map_put_by_address(arena, &copies, node_get_input(nodes.items[i], slot),
                               node_get_input(copied.items[i], slot));
    return copies;
}

static bool create_copy(const Engine *engine, Samples *samples, ModelCopy *copy) {
    Engine *fork = engine_fork(engine, engine->model);
    *copy = (ModelCopy){.model = fork->model,
                        .values = map_values_to_copies(engine->model, fork->model)};
    if (!legalize_model(fork)) return false;
    copy->runner = probe_runner_new(fork, samples);
    return true;
}

HessianCollector *hessian_collector_new(const Engine *engine, RounderOptions options) {
    Arena *arena = arena_new(engine->context->arena);
    HessianCollector *collector =
        BOX(arena, HessianCollector, .context = engine->context, .arena = arena,
            .original = engine->model, .sample_count = (int64_t)samples_get_count(options.samples));
    return create_copy(engine, options.samples, &collector->float_copy) &&
                   (!options.is_sequential ||
                    create_copy(engine, options.samples, &collector->quantized_copy))
               ? collector
               : nullptr;
}

void hessian_collector_free(HessianCollector *collector) {
    if (is_sequential(collector)) arena_free(collector->quantized_copy.model->arena);
    arena_free(collector->float_copy.model->arena);
    arena_free(collector->arena);
}

// Observing ---------------------------------------------------------------------------------------

// Maps each value of `copy` to the elements of `inputs` that read it.
static Map map_inputs_by_value(const ModelCopy *copy, HessianInputs inputs, Arena *arena) {
    Map by_value = {};
    EACH (input, inputs) {
        const Value *value = map_get_by_address(&copy->values, input.im2col->input);
        if (!value) continue;
        if (!map_get_by_address(&by_value, value))
            map_put_by_address(arena, &by_value, value, NEW(arena, HessianInputs));
        HessianInputs *consumers = map_get_by_address(&by_value, value);
        PUSH(arena, *consumers, input);
    }
    return by_value;
}

static bool observe_inputs(HessianCollector *collector, const ModelCopy *copy, HessianInputs inputs,
                           void (*callback)(void *, const ProbeEvent *), Arena *arena) {
    Observation observation = {.phase = is_sequential(collector) ? nullptr : "collecting Hessians",
                               .probes = {.callback = callback, .user = collector},
                               .skips_later_nodes = true};
    Map by_value = map_inputs_by_value(copy, inputs, arena);
    Values values = model_collect_values(copy->model, arena);
    collector->inputs_by_probe = (typeof(collector->inputs_by_probe)){};
    EACH (value, values) {
        HessianInputs *consumers = map_get_by_address(&by_value, value);
        if (!consumers) continue;
        PUSH(arena, observation.probes.values, value);
        PUSH(arena, collector->inputs_by_probe, consumers);
    }
    EACH (input, inputs)
        if (is_sequential(collector))
            PUSH(arena, observation.pending_constants,
                 map_get_by_address(&copy->values, input.im2col->weight));
    return probe_runner_observe(copy->runner, observation);
}

static void store_float_input(void *user, const ProbeEvent *event) {
    const HessianCollector *collector = user;
    if (array_type_is_numeric(event->array->type))
        array_store_put(collector->float_inputs, event->sample_index, event->array);
}

bool collect_hessians(HessianCollector *collector, HessianInputs inputs) {
    Arena *arena = arena_new(collector->arena);
    collector->float_inputs =
        inputs.items[0].hessian->has_input_errors
            ? array_store_new(collector->context, arena, (size_t)collector->sample_count,
                              FLOAT_INPUT_MEMORY_BUDGET)
            : nullptr;
    const ModelCopy *source =
        is_sequential(collector) ? &collector->quantized_copy : &collector->float_copy;
    bool succeeded =
        (!collector->float_inputs ||
         observe_inputs(collector, &collector->float_copy, inputs, store_float_input, arena)) &&
        observe_inputs(collector, source, inputs, handle_probe, arena) &&
        (!collector->read_error ||
         array_store_fail(collector->float_inputs, collector->read_error));
    arena_free(arena);
    return succeeded;
}

// The quantized copy ------------------------------------------------------------------------------

// The rows must be contiguous, and be computed once for each sample.
bool can_collect_input_errors(const HessianCollector *collector, const Im2colSpec *im2col) {
    int64_t axis = im2col->input_channel_axis;
    return collector->has_replaced_weights && im2col->weight->constant->rank == 2 &&
           im2col->groups == 1 && (axis == -1 || axis == im2col->input->type.rank - 1) &&
           im2col->input->graph == collector->original->graph;
}

// Whether the consumer reads a transpose of `layer->weight`.
static bool has_other_axis_order(const LinearLayer *layer, const Im2colSpec *im2col) {
    for (int i = 0; i < layer->weight->rank; i++)
        if (layer->axes[i] != (i < 2 ? i ^ im2col->outputs : i)) return true;
    return false;
}

void replace_layer_weight(HessianCollector *collector, const LinearLayer *layer) {
    Context *context = collector->context;
    const Tensor *rounded = quant_dequantize_tensor(context, layer->result.quantized,
                                                    layer->result.parameters, layer->grouping);
    EACH (im2col, layer->im2col_specs) {
        Value *weight = map_get_by_address(&collector->quantized_copy.values, im2col->weight);
        int permutation[MAX_RANK];
        bool is_transposed = has_other_axis_order(layer, im2col) &&
                             tensor_match_transpose(im2col->weight->constant, permutation);
        value_set_constant(
            weight,
            tensor_cast(context,
                        is_transposed ? tensor_transpose(context, rounded, permutation) : rounded,
                        weight->constant->type));
    }
    collector->has_replaced_weights = true;
}

#include "runtime/passes/evaluate/layer_errors.h"

#include "runtime/execute/segment_runner.h"

#include <math.h>

enum { ACTIVATION_BUDGET = 64 << 20 }; // bytes in memory
enum { BLOCK_SIZE = 16384 };           // elements that a probe converts at a time

// The measurement state of one layer.
typedef struct ProbedLayer {
    LayerScore layer;
    const Value *original, *match; // in the float model and in the quantized model
    size_t key;                    // in the store of float activations
    Shape expected_shape;
    bool is_pending; // the float activation of the current sample has not been compared
    LayerHistogram *distribution;
} ProbedLayer;

typedef struct LayerComparison {
    Context *context;
    Arena *arena;
    LayerOptions options;
    size_t sample_count;
    Vec(ProbedLayer *) layers;
    ValueIndex quantized_index;
    Map by_original;
    Map upstream_errors; // keyed by the float model's values
    ArrayStore *expected_activations;
    // Probes run inside the runtime, so they can neither use an arena nor fail.
    float *expected_block, *actual_block;
    bool is_out_of_memory;
    int store_error; // errno of a failed access to the store
} LayerComparison;

// One model, with a probe for some of the layers.
typedef struct InstrumentedModel {
    LayerComparison *comparison;
    void (*handle_array)(LayerComparison *comparison, ProbedLayer *probed_layer,
                         const Array *array);
    Values probed_values;
    Vec(ProbedLayer *) probed; // for each of `probed_values`
    SegmentRunner *runner;
    size_t segment_end; // node index
} InstrumentedModel;

double get_layer_error(const LayerScore *layer) {
    return decibels_to_error(score_get_sqnr(&layer->score));
}

double get_added_error(const LayerScore *layer) {
    if (!layer->is_error_source || layer->score.total.noise == 0) return 0;
    return fmax(get_layer_error(layer) - layer->error_before, 0);
}

double get_representable_min(ScalarQuantParams qparams) {
    return (dtype_get_min(qparams.type) - qparams.zero_point) * qparams.scale;
}

double get_representable_max(ScalarQuantParams qparams) {
    return (dtype_get_max(qparams.type) - qparams.zero_point) * qparams.scale;
}

// Probe callbacks ---------------------------------------------------------------------------------

// Reads the block of `array` that starts at `first`, and returns its length.
static size_t read_block(const Array *array, size_t first, float *values) {
    size_t count = array_count(array) - first;
    if (count > BLOCK_SIZE) count = BLOCK_SIZE;
    array_read_floats(array, first, count, values);
    return count;
}

static void record_expected(LayerComparison *comparison, ProbedLayer *probed_layer,
                            const Array *array) {
    if (probed_layer->is_pending || !dtype_is_float(array->type)) return;
    array_store_put(comparison->expected_activations, probed_layer->key, array);
    probed_layer->expected_shape = array->shape;
    probed_layer->is_pending = true;
    LayerScore *layer = &probed_layer->layer;
    float *values = comparison->expected_block;
    for (size_t first = 0; first < array_count(array); first += BLOCK_SIZE)
        for (size_t i = 0, count = read_block(array, first, values); i < count; i++) {
            if (!isfinite(values[i])) continue;
            if (values[i] < layer->min_value) layer->min_value = values[i];
            if (values[i] > layer->max_value) layer->max_value = values[i];
        }
}

// Fills the f32 array `expected` with the elements from index `first`.
static void read_expected(LayerComparison *comparison, const ProbedLayer *probed_layer,
                          size_t first, Array *expected) {
    int error = array_store_read_floats(comparison->expected_activations, probed_layer->key, first,
                                        array_count(expected), expected->data);
    if (error) comparison->store_error = error;
}

// Likewise for `actual`, from a float or quantized `source`.
static void read_actual(const Array *source, ScalarQuantParams qparams, size_t first,
                        Array *actual) {
    float *values = actual->data;
    size_t count = array_count(actual);
    array_read_floats(source, first, count, values);
    if (dtype_is_float(source->type)) return;
    for (size_t i = 0; i < count; i++)
        values[i] = (values[i] - (float)qparams.zero_point) * (float)qparams.scale;
}

// The metric of a value that is evaluated for an output depends on its rows.
static void score_whole_array(LayerComparison *comparison, ProbedLayer *probed_layer,
                              const Array *array) {
    Array expected = {.type = DTYPE_F32, .shape = probed_layer->expected_shape},
          actual = {.type = DTYPE_F32, .shape = array->shape};
    expected.data = calloc(array_count(&expected) + 1, sizeof(float));
    actual.data = calloc(array_count(&actual) + 1, sizeof(float));
    if (expected.data && actual.data) {
        read_expected(comparison, probed_layer, 0, &expected);
        read_actual(array, probed_layer->layer.qparams, 0, &actual);
        score_add(&probed_layer->layer.score, &expected, &actual, nullptr);
    } else {
        comparison->is_out_of_memory = true;
    }
    free(expected.data);
    free(actual.data);
}

// Any other layer needs only the sums over its elements.
static void score_blocks(LayerComparison *comparison, ProbedLayer *probed_layer,
                         const Array *array) {
    const Shape *shape = &probed_layer->expected_shape;
    SampleError sum = {
        .has_shape_mismatch =
            shape->rank != array->shape.rank ||
            memcmp(shape->dims, array->shape.dims, (size_t)shape->rank * sizeof *shape->dims) != 0};
    size_t total = sum.has_shape_mismatch ? 0 : array_count(array);
    for (size_t first = 0; first < total; first += BLOCK_SIZE) {
        int64_t count = total - first < BLOCK_SIZE ? (int64_t)(total - first) : BLOCK_SIZE;
        Shape block_shape = {.rank = 1, .dims = {count}};
        Array expected = {.type = DTYPE_F32,
                          .shape = block_shape,
                          .data = comparison->expected_block},
              actual = {.type = DTYPE_F32, .shape = block_shape, .data = comparison->actual_block};
        read_expected(comparison, probed_layer, first, &expected);
        read_actual(array, probed_layer->layer.qparams, first, &actual);
        SampleError error = compute_sample_error(&expected, &actual, (SampleErrorOptions){});
        sum.signal += error.signal;
        sum.noise += error.noise;
        sum.energy += error.energy;
    }
    probed_layer->layer.score.is_float = true;
    score_add_error(&probed_layer->layer.score, &sum);
}

static void compare_actual(LayerComparison *comparison, ProbedLayer *probed_layer,
                           const Array *array) {
    if (!probed_layer->is_pending || !array_type_is_numeric(array->type) ||
        (!dtype_is_float(array->type) && array->type != probed_layer->layer.qparams.type))
        return;
    if (probed_layer->layer.score.proxy_for)
        score_whole_array(comparison, probed_layer, array);
    else
        score_blocks(comparison, probed_layer, array);
    probed_layer->is_pending = false;
}

static void update_histogram(LayerComparison *comparison, ProbedLayer *probed_layer,
                             const Array *array) {
    if (probed_layer->is_pending) return;
    float *values = comparison->expected_block;
    probed_layer->is_pending = true;
    LayerHistogram *histogram = probed_layer->distribution;
    ScalarQuantParams qparams = probed_layer->layer.qparams;
    double bins_per_unit = histogram->high > histogram->low
                               ? LAYER_BINS / (histogram->high - histogram->low)
                               : 0,
           lowest = qparams.type ? get_representable_min(qparams) - qparams.scale / 2 : -INFINITY,
           highest = qparams.type ? get_representable_max(qparams) + qparams.scale / 2 : INFINITY;
    for (size_t first = 0; first < array_count(array); first += BLOCK_SIZE)
        for (size_t i = 0, count = read_block(array, first, values); i < count; i++) {
            if (!isfinite(values[i])) continue;
            histogram->counts[(size_t)fmin(fmax((values[i] - histogram->low) * bins_per_unit, 0),
                                           LAYER_BINS - 1)]++;
            histogram->clipped += values[i] < lowest || values[i] > highest;
        }
}

static void handle_probe(void *user, const ProbeEvent *event) {
    const InstrumentedModel *instrumented = user;
    instrumented->handle_array(instrumented->comparison,
                               instrumented->probed.items[event->value_index], event->array);
}

// Running -----------------------------------------------------------------------------------------

// `layer_by_value` maps the values of `model` to layers.
static void instrument_model(InstrumentedModel *instrumented, const Model *model,
                             const Map *layer_by_value, Samples *samples) {
    Arena *arena = instrumented->comparison->arena;
    Values values = model_collect_values(model, arena);
    EACH (value, values) {
        ProbedLayer *probed_layer = map_get_by_address(layer_by_value, value);
        if (!probed_layer) continue;
        PUSH(arena, instrumented->probed_values, value);
        PUSH(arena, instrumented->probed, probed_layer);
    }
    RunPlan plan = {.model = model,
                    .segmentation = instrumented->comparison->options.segmentation,
                    .options = {.rounds_float16 = true, .frees_activations = true},
                    .samples = samples};
    instrumented->runner = segment_runner_new(plan, arena);
}

static bool is_before_segment_end(const InstrumentedModel *model, const Value *value) {
    return partition_get_index(&model->runner->partition, value) < model->segment_end;
}

// Moves the end of the next segment to the first cut after `value`.
static void extend_segment(InstrumentedModel *model, const Value *value) {
    const Partition *partition = &model->runner->partition;
    size_t end = partition_get_index(partition, value) + 1;
    while (end < partition->nodes.count && !partition_can_cut(partition, end)) end++;
    model->segment_end = end;
}

// Extends the next segments of the two models until they contain the same layers.
static void align_segments(const LayerComparison *comparison, InstrumentedModel *original,
                           InstrumentedModel *quantized) {
    for (bool has_changed = true; has_changed;) {
        has_changed = false;
        EACH (layer, comparison->layers) {
            bool is_in_original = is_before_segment_end(original, layer->original);
            if (is_in_original == is_before_segment_end(quantized, layer->match)) continue;
            extend_segment(is_in_original ? quantized : original,
                           is_in_original ? layer->match : layer->original);
            has_changed = true;
        }
    }
}

static bool run_sample(LayerComparison *comparison, InstrumentedModel *models, size_t model_count,
                       size_t index) {
    for (size_t i = 0; i < model_count; i++)
        if (!segment_runner_run(models[i].runner, index, &(Arrays){})) return false;
    if (comparison->is_out_of_memory) arena_fail_out_of_memory(comparison->arena);
    if (comparison->store_error)
        return array_store_fail(comparison->expected_activations, comparison->store_error);
    array_store_clear(comparison->expected_activations);
    EACH (probed_layer, comparison->layers) probed_layer->is_pending = false;
    return true;
}

// Runs every sample through the next segment of each model. The progress counts the first model's
// nodes.
static bool run_next_segments(LayerComparison *comparison, InstrumentedModel *models,
                              size_t model_count, bool is_final) {
    for (InstrumentedModel *model = models; model < models + model_count; model++) {
        ProbeSet probes = {.values = model->probed_values, .callback = handle_probe, .user = model};
        SegmentOptions options = {
            .end = model->segment_end, .is_final = is_final, .probes = probes};
        if (!segment_runner_load(model->runner, options)) return false;
    }
    Segment range = models->runner->segment->range;
    size_t sample_count = comparison->sample_count;
    for (size_t done = 0;; done++) {
        report_progress(comparison->context, "measuring layer errors",
                        range.first * sample_count + (range.end - range.first) * done,
                        models->runner->partition.nodes.count * sample_count);
        if (done == sample_count) return true;
        if (!run_sample(comparison, models, model_count, done)) return false;
    }
}

// `models` are the float model, and optionally the quantized model.
static bool run_samples(LayerComparison *comparison, InstrumentedModel *models,
                        size_t model_count) {
    for (bool is_final = false; !is_final;) {
        models[0].segment_end = segment_runner_find_cut(models[0].runner);
        if (model_count > 1) align_segments(comparison, &models[0], &models[1]);
        for (size_t i = 0; i < model_count; i++)
            is_final |= models[i].segment_end >= models[i].runner->partition.nodes.count;
        if (is_final && model_count > 1)
            models[1].segment_end = models[1].runner->partition.nodes.count;
        if (!run_next_segments(comparison, models, model_count, is_final)) return false;
        for (size_t i = 0; i < model_count; i++) segment_runner_advance(models[i].runner);
    }
    return true;
}

static ProbedLayer *probed_layer_new(LayerComparison *comparison, Value *value,
                                     MatchedValue match) {
    Arena *result_arena = comparison->context->arena;
    LayerScore layer = {
        .score = {.name = format(result_arena, "%s", value->name), .class_axis = -1},
        .op = format(result_arena, "%s",
                     value->producer ? node_get_op_type(value->producer) : "input"),
        .qparams = match.qparams,
        .min_value = INFINITY,
        .max_value = -INFINITY};
    EACH (score, comparison->options.selected)
        if (!value->graph->owner && string_equal(score.name, value->name))
            layer.score = score_reserve(result_arena, &score, comparison->sample_count);
    ProbedLayer *probed_layer =
        BOX(comparison->arena, ProbedLayer, .layer = layer, .original = value, .match = match.value,
            .key = comparison->layers.count);
    PUSH(comparison->arena, comparison->layers, probed_layer);
    return probed_layer;
}

// A layer that is all zeros in both models is not reported.
static bool is_measured(const ProbedLayer *probed_layer) {
    const Score *score = probed_layer ? &probed_layer->layer.score : nullptr;
    return score && score->sample_count && (!score_is_blank(score) || score->proxy_for);
}

// The maximum error of the nearest measured layers that a value depends on, including itself.
typedef struct UpstreamError {
    double error;
    bool has_changed_weight;
} UpstreamError;

static void merge_upstream_error(const LayerComparison *comparison, const Value *value,
                                 UpstreamError *sum) {
    const UpstreamError *upstream =
        value ? map_get_by_address(&comparison->upstream_errors, value) : nullptr;
    if (!upstream) return;
    sum->error = fmax(sum->error, upstream->error);
    sum->has_changed_weight |= upstream->has_changed_weight;
}

static void propagate_error(LayerComparison *comparison, const Value *value,
                            UpstreamError upstream) {
    if (!value || (value->type.element && !dtype_is_float(value->type.element))) return;
    ProbedLayer *probed_layer = map_get_by_address(&comparison->by_original, value);
    if (is_measured(probed_layer)) {
        probed_layer->layer.error_before = upstream.error;
        probed_layer->layer.is_error_source =
            upstream.has_changed_weight || probed_layer->layer.qparams.type;
        upstream = (UpstreamError){get_layer_error(&probed_layer->layer)};
    }
    map_put_by_address(comparison->arena, &comparison->upstream_errors, value,
                       arena_copy(comparison->arena, &upstream, sizeof upstream));
}

static void trace_errors(LayerComparison *comparison, const Graph *graph) {
    EACH (input, graph->inputs) propagate_error(comparison, input, (UpstreamError){});
    EACH_NODE (node, graph) {
        UpstreamError upstream = {.has_changed_weight = weight_is_changed(
                                      comparison->context, &comparison->quantized_index, node)};
        for (size_t slot = 0; slot < node->input_count; slot++)
            merge_upstream_error(comparison, node_get_input(node, slot), &upstream);
        EACH_SUBGRAPH (body, node) {
            trace_errors(comparison, body);
            EACH (output, body->outputs) merge_upstream_error(comparison, output->value, &upstream);
        }
        for (size_t slot = 0; slot < node->output_count; slot++)
            propagate_error(comparison, node->outputs[slot], upstream);
    }
}

static bool is_only_clamped(const LayerComparison *comparison, const Value *value) {
    return value && value->use_count == 1 &&
           node_has_trait(value->uses->node, comparison->options.clamping_operators);
}

// The input of a clamp may be quantized with the range of the clamp's output, so that it saturates
// on purpose. The quantized value then represents that output, which may no longer have its own
// name.
static MatchedValue find_layer_match(const LayerComparison *comparison, const Value *value) {
    MatchedValue direct =
        find_matching_value(comparison->context, &comparison->quantized_index, value);
    if (direct.value)
        return direct.qparams.type && is_only_clamped(comparison, value) ? (MatchedValue){}
                                                                         : direct;
    const Value *clamp_input = value->producer ? node_get_input(value->producer, 0) : nullptr;
    if (!is_only_clamped(comparison, clamp_input)) return direct;
    MatchedValue input_match =
        find_matching_value(comparison->context, &comparison->quantized_index, clamp_input);
    return input_match.qparams.type ? input_match : direct;
}

static bool score_layers(LayerComparison *comparison, const Model *original, const Model *quantized,
                         Samples *samples) {
    comparison->quantized_index = value_index_new(quantized, comparison->arena);
    Map by_match = {};
    Values values = model_collect_values(original, comparison->arena);
    EACH (value, values) {
        if (value->constant || !dtype_is_float(value->type.element)) continue;
        MatchedValue match = find_layer_match(comparison, value);
        if (!match.value || map_get_by_address(&by_match, match.value)) continue;
        ProbedLayer *probed_layer = probed_layer_new(comparison, value, match);
        map_put_by_address(comparison->arena, &comparison->by_original, value, probed_layer);
        map_put_by_address(comparison->arena, &by_match, match.value, probed_layer);
    }
    comparison->expected_activations = array_store_new(comparison->context, comparison->arena,
                                                       comparison->layers.count, ACTIVATION_BUDGET);
    comparison->expected_block = NEW_ARRAY(comparison->arena, float, BLOCK_SIZE);
    comparison->actual_block = NEW_ARRAY(comparison->arena, float, BLOCK_SIZE);
    InstrumentedModel *models = NEW_ARRAY(comparison->arena, InstrumentedModel, 2);
    models[0] = (InstrumentedModel){.comparison = comparison, .handle_array = record_expected};
    models[1] = (InstrumentedModel){.comparison = comparison, .handle_array = compare_actual};
    instrument_model(&models[0], original, &comparison->by_original, samples);
    instrument_model(&models[1], quantized, &by_match, samples);
    if (!run_samples(comparison, models, 2)) return false;
    trace_errors(comparison, original->graph);
    return true;
}

// The worst layers --------------------------------------------------------------------------------

static ProbedLayer *find_next_worst_layer(const LayerComparison *comparison) {
    ProbedLayer *worst = nullptr;
    EACH (probed_layer, comparison->layers)
        if (!probed_layer->distribution &&
            probed_layer->layer.min_value <= probed_layer->layer.max_value &&
            get_added_error(&probed_layer->layer) > (worst ? get_added_error(&worst->layer) : 0))
            worst = probed_layer;
    return worst;
}

// Needs a second pass over the samples, since the first one determines the histograms' ranges.
static bool compute_histograms(LayerComparison *comparison, const Model *original, Samples *samples,
                               size_t count) {
    Map layer_by_value = {};
    for (ProbedLayer *probed_layer;
         layer_by_value.count < count && (probed_layer = find_next_worst_layer(comparison));) {
        LayerScore *layer = &probed_layer->layer;
        ScalarQuantParams qparams = layer->qparams;
        layer->distribution = probed_layer->distribution = BOX(
            comparison->context->arena, LayerHistogram,
            .low = fmin(layer->min_value, qparams.type ? get_representable_min(qparams) : INFINITY),
            .high =
                fmax(layer->max_value, qparams.type ? get_representable_max(qparams) : -INFINITY));
        map_put_by_address(comparison->arena, &layer_by_value, probed_layer->original,
                           probed_layer);
    }
    InstrumentedModel *instrumented =
        BOX(comparison->arena, InstrumentedModel, .comparison = comparison,
            .handle_array = update_histogram);
    instrument_model(instrumented, original, &layer_by_value, samples);
    return !layer_by_value.count || run_samples(comparison, instrumented, 1);
}

bool layers_compare(const Model *original, const Model *quantized, Samples *samples,
                    LayerOptions options, LayerScores *layers) {
    Context *context = original->context;
    LayerComparison comparison = {.context = context,
                                  .arena = arena_new(context->arena),
                                  .options = options,
                                  .sample_count = samples_get_count(samples)};
    bool done = score_layers(&comparison, original, quantized, samples) &&
                compute_histograms(&comparison, original, samples, options.distributions);
    *layers = (LayerScores){};
    EACH (probed_layer, comparison.layers)
        if (is_measured(probed_layer)) PUSH(context->arena, *layers, probed_layer->layer);
    arena_free(comparison.arena);
    return done;
}

// Schedules the rounding algorithms: selects the layers, groups those that share a Hessian, and
// divides them into passes over the samples.
#include "runtime/passes/rounding/algorithm.h"
#include "runtime/passes/rounding/hessian_collection.h"
#include "runtime/passes/rounding/im2col.h"
#include "runtime/tensor/kernel.h"

#include <inttypes.h>

enum { MIN_ROWS_PER_CORRECTED_INPUT = 4 };

// The result for one weight, algorithm, scheme and set of initial parameters.
typedef struct CachedResult {
    QuantParameters initial_parameters;
    QuantizedWeight result;
    struct CachedResult *next; // with other initial parameters
} CachedResult;

struct WeightRounder {
    Context *context;
    RounderOptions options;
    const Blas *blas;
    RoundingResources resources; // its pool is nullptr until the first layer
    Map result_cache;
    int64_t latest_row_count; // of a Hessian, which predicts that of the next

    // The Hessians of the latest passes, for a weight that is requested again with another scheme.
    Arena *hessian_arena;
    double hessian_cache_size;
    Map hessian_cache;
};

// Layers that multiply the same rows.
typedef struct LayerFamily {
    Hessian *hessian;
    LinearLayers layers;
} LayerFamily;
typedef Vec(LayerFamily *) LayerFamilies;

WeightRounder *rounder_new(Context *context, RounderOptions options) {
    enum { RESULT_MEMORY_BUDGET = 32 << 20 };
    return BOX(context->arena, WeightRounder, .context = context, .options = options,
               .resources = {.context = context,
                             .results = spill_store_new(context, RESULT_MEMORY_BUDGET)});
}

// Result cache ------------------------------------------------------------------------------------

// Identifies the weight and its inputs. The key is the same in every snapshot of a model.
static Text format_product_key(Arena *arena, const LinearLayer *layer) {
    Text key = {arena};
    text_add(&key, "%p %d %" PRId64, (const void *)layer->weight, layer->axes[0],
             layer->im2col_specs.items[0]->groups);
    EACH (im2col, layer->im2col_specs) text_add(&key, " %s", im2col->input->name);
    return key;
}

static const char *format_result_key(Arena *arena, const LinearLayer *layer) {
    Text key = format_product_key(arena, layer);
    QuantScheme scheme = layer->scheme;
    text_add(&key, " %s %d %" PRId64 " %d %d %d %d %d %d %d", layer->algorithm->name,
             layer->grouping.axis, layer->grouping.block, layer->pair_axis,
             layer->has_adjustable_bias, scheme.type, scheme.symmetric, scheme.reduce_range,
             scheme.scale_method, scheme.scale_type);
    return text_get_string(&key);
}

static const char *format_hessian_key(Arena *arena, const LinearLayer *layer) {
    Text key = format_product_key(arena, layer);
    return text_get_string(&key);
}

// Parameters compare by content, since a limit on the scales seldom changes any of them.
static bool load_cached_result(WeightRounder *rounder, Arena *arena, LinearLayer *layer) {
    QuantParameters initial_parameters = layer->result.parameters;
    const CachedResult *cached = map_get(&rounder->result_cache, format_result_key(arena, layer));
    for (; cached; cached = cached->next) {
        if (tensor_is_equal(rounder->context, cached->initial_parameters.scale,
                            initial_parameters.scale) &&
            tensor_is_equal(rounder->context, cached->initial_parameters.zero_point,
                            initial_parameters.zero_point)) {
            layer->result = cached->result;
            return true;
        }
    }
    return false;
}

static void cache_result(WeightRounder *rounder, const LinearLayer *layer,
                         QuantParameters initial_parameters) {
    Arena *arena = rounder->context->arena;
    const char *key = format_result_key(arena, layer);
    map_put(arena, &rounder->result_cache, key,
            BOX(arena, CachedResult, .initial_parameters = initial_parameters,
                .result = layer->result, .next = map_get(&rounder->result_cache, key)));
}

// Planning ----------------------------------------------------------------------------------------

// Blocks have equal sizes and hold whole channels. They shrink until the Hessian fits in `memory`
// bytes, or each holds one channel.
static Hessian plan_hessian(const LinearLayer *layer, double memory) {
    const Im2colSpec *im2col = layer->im2col_specs.items[0];
    int64_t tap_count = count_kernel_taps(im2col), channels = layer->weight->dims[layer->axes[1]];
    Hessian hessian = {.groups = im2col->groups,
                       .width = channels * tap_count,
                       .is_centered = layer->has_adjustable_bias};
    for (int64_t block_count = divide_round_up(hessian.width, im2col->span);; block_count *= 2) {
        hessian.block_size = divide_round_up(channels, block_count) * tap_count;
        if (hessian.block_size == tap_count || hessian_get_byte_size(&hessian) <= memory)
            return hessian;
    }
}

// The key contains everything that determines the Hessian of `layer`.
static const char *format_family_key(Arena *arena, const LinearLayer *layer) {
    Text key = {arena};
    text_add(&key, "%" PRId64, layer->weight->dims[layer->axes[1]]);
    EACH (im2col, layer->im2col_specs) {
        text_add(&key, "; %p %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64, (void *)im2col->input,
                 im2col->input_channel_axis, im2col->groups, im2col->rows, im2col->span);
        for (const WindowAxis *window_axis = im2col->window;
             window_axis < im2col->window + im2col->window_rank; window_axis++)
            text_add(&key, ", %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64,
                     window_axis->size, window_axis->stride, window_axis->dilation,
                     window_axis->pad_before, window_axis->pad_after);
    }
    return text_get_string(&key);
}

static LayerFamilies plan_families(Arena *arena, LinearLayers layers, double memory) {
    LayerFamilies families = {};
    Map by_key = {};
    EACH (layer, layers) {
        const char *key = format_family_key(arena, layer);
        LayerFamily *family = map_get(&by_key, key);
        if (!family) {
            Hessian hessian = plan_hessian(layer, memory);
            family =
                BOX(arena, LayerFamily, .hessian = arena_copy(arena, &hessian, sizeof hessian));
            map_put(arena, &by_key, key, family);
            PUSH(arena, families, family);
        }
        PUSH(arena, family->layers, layer);
    }
    return families;
}

static LayerFamilies pop_families(LayerFamilies *families, size_t count) {
    LayerFamilies popped = {.items = families->items, .count = count};
    *families = (LayerFamilies){.items = families->items + count, .count = families->count - count};
    return popped;
}

static void clear_hessian_cache(WeightRounder *rounder) {
    arena_free(rounder->hessian_arena);
    rounder->hessian_arena = arena_new(rounder->context->arena);
    rounder->hessian_cache_size = 0;
    rounder->hessian_cache = (Map){};
}

static const Im2colSpec *get_first_im2col(const LayerFamily *family) {
    return family->layers.items[0]->im2col_specs.items[0];
}

// A subgraph runs as a whole, so in sequential rounding its layers share a pass too.
static bool can_join_pass(const WeightRounder *rounder, const LayerFamily *first,
                          const LayerFamily *family) {
    return !rounder->options.is_sequential ||
           (graph_get_parent(get_first_im2col(first)->input->graph) &&
            graph_get_parent(get_first_im2col(family)->input->graph));
}

// Removes and returns the leading `families` that fit in `options.memory`, and at least one. Clears
// the Hessian cache if they do not fit beside it.
static LayerFamilies pop_families_for_pass(WeightRounder *rounder, LayerFamilies *families) {
    size_t count = 0;
    double size = 0, memory = rounder->options.memory;
    for (; count < families->count; count++) {
        double family_size = hessian_get_byte_size(families->items[count]->hessian);
        if (count && (size + family_size > memory ||
                      !can_join_pass(rounder, families->items[0], families->items[count])))
            break;
        size += family_size;
    }
    if (!rounder->hessian_arena || rounder->options.is_sequential ||
        rounder->hessian_cache_size + size > memory)
        clear_hessian_cache(rounder);
    rounder->hessian_cache_size += size;
    return pop_families(families, count);
}

// Running -----------------------------------------------------------------------------------------

typedef struct FactorTask {
    const Hessian *hessian;
    HessianBlock *diagonal_block;
} FactorTask;

static void run_factor_task(void *tasks, size_t index, int) {
    FactorTask task = ((FactorTask *)tasks)[index];
    hessian_factor_block(task.hessian, task.diagonal_block);
}

static void factor_hessians(WeightRounder *rounder, Arena *arena, LayerFamilies families) {
    Vec(FactorTask) tasks = {};
    EACH (family, families) {
        const Hessian *hessian = family->hessian;
        for (int64_t i = 0; i < hessian->groups * hessian->blocks_per_group; i++)
            PUSH(arena, tasks,
                 (FactorTask){.hessian = hessian, .diagonal_block = &hessian->blocks[i]});
    }
    pool_run(rounder->resources.pool, tasks.count, run_factor_task, tasks.items);
}

// Returns whether the algorithm reduced the error.
static bool round_layer(WeightRounder *rounder, Arena *arena, Hessian *hessian,
                        LinearLayer *layer) {
    if (hessian->is_centered != layer->has_adjustable_bias) {
        hessian->is_centered = layer->has_adjustable_bias;
        LayerFamily *family = &(LayerFamily){.hessian = hessian};
        factor_hessians(rounder, arena, (LayerFamilies){.items = &family, .count = 1});
    }
    QuantParameters initial_parameters = layer->result.parameters;
    bool improved = hessian_is_usable(hessian) &&
                    layer->algorithm->round_layer(rounder->resources, hessian, layer);
    cache_result(rounder, layer, initial_parameters);
    return improved;
}

// With few rows for its width, the errors of a layer's input cannot be predicted, and summing them
// would triple the cost of its Hessian.
static bool needs_input_errors(const WeightRounder *rounder, const HessianCollector *collector,
                               const LayerFamily *family) {
    return rounder->latest_row_count >= MIN_ROWS_PER_CORRECTED_INPUT * family->hessian->width &&
           family->layers.items[0]->im2col_specs.count == 1 &&
           can_collect_input_errors(collector, get_first_im2col(family));
}

static bool run_pass(WeightRounder *rounder, HessianCollector *collector, Arena *arena,
                     LayerFamilies pass, size_t *improved) {
    HessianInputs inputs = {};
    EACH (family, pass) {
        family->hessian =
            arena_copy(rounder->hessian_arena, family->hessian, sizeof *family->hessian);
        family->hessian->has_input_errors = needs_input_errors(rounder, collector, family);
        family->hessian->is_strongly_damped = rounder->options.is_sequential;
        hessian_allocate(family->hessian, rounder->hessian_arena, rounder->blas);
        EACH (im2col, family->layers.items[0]->im2col_specs)
            PUSH(arena, inputs, (HessianInput){.im2col = im2col, .hessian = family->hessian});
    }
    if (!collect_hessians(collector, inputs)) return false;
    rounder->latest_row_count = LAST(pass)->hessian->count;
    factor_hessians(rounder, arena, pass);
    EACH (family, pass) {
        EACH (layer, family->layers) {
            map_put(rounder->hessian_arena, &rounder->hessian_cache,
                    format_hessian_key(arena, layer), family->hessian);
            *improved += round_layer(rounder, arena, family->hessian, layer);
            if (rounder->options.is_sequential) replace_layer_weight(collector, layer);
        }
    }
    return true;
}

// A prequantized model contains qcc's internal Q and DQ operators at this stage, and cannot be run.
static bool is_model_executable(const Model *model, Arena *arena) {
    Nodes nodes = model_collect_nodes(model, arena);
    EACH (node, nodes)
        if (string_equal(node->op, OP_QUANTIZE) || string_equal(node->op, OP_DEQUANTIZE))
            return false;
    return true;
}

static bool run_passes(WeightRounder *rounder, const Engine *engine, Arena *arena,
                       LinearLayers layers) {
    Context *context = rounder->context;
    bool is_first = !rounder->resources.pool;
    if (is_first) {
        rounder->resources.pool = pool_new(context->arena, context->threads);
        Blas *blas = blas_load(context->arena);
        if (!blas_reserve_buffers(context, blas)) return false;
        rounder->blas = blas;
        if (!rounder->blas)
            warn_user(
                context,
                "error-compensated rounding is skipped because OpenBLAS was not found: install "
                "libopenblas.so.0, set QCC_OPENBLAS to its path, or pass -D refine=false");
    }
    if (!rounder->blas) return true;

    LayerFamilies families = plan_families(arena, layers, rounder->options.memory);
    HessianCollector *collector = hessian_collector_new(engine, rounder->options);
    if (!collector) return false;
    size_t improved = 0, pass_count = 0;
    for (size_t family_count = families.count; families.count; pass_count++) {
        if (!run_pass(rounder, collector, arena, pop_families_for_pass(rounder, &families),
                      &improved))
            return false;
        if (rounder->options.is_sequential)
            report_progress(context, "rounding layers", family_count - families.count,
                            family_count);
    }
    hessian_collector_free(collector);
    if (rounder->options.is_sequential) clear_hessian_cache(rounder);
    if (is_first)
        add_note(context, "error-compensated rounding improved %zu of %zu weight%s, %s", improved,
                 layers.count, get_plural_suffix(layers.count),
                 rounder->options.is_sequential
                     ? "layer by layer"
                     : format(arena, "in %zu pass%s", pass_count, pass_count == 1 ? "" : "es"));
    return true;
}

bool rounder_round_layers(WeightRounder *rounder, const Engine *engine, LinearLayers layers) {
    Arena *arena = arena_new(rounder->context->arena);
    LinearLayers uncached = {};
    EACH (layer, layers) {
        if (!layer->algorithm->supports_layer(layer) || load_cached_result(rounder, arena, layer))
            continue;
        Hessian *hessian = map_get(&rounder->hessian_cache, format_hessian_key(arena, layer));
        if (hessian)
            round_layer(rounder, arena, hessian, layer);
        else
            PUSH(arena, uncached, layer);
    }
    bool succeeded = !uncached.count || !is_model_executable(engine->model, arena) ||
                     run_passes(rounder, engine, arena, uncached);
    arena_free(arena);
    return succeeded;
}

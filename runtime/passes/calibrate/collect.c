// Parallelism across samples is more efficient than within one sample, so samples run concurrently
// in batches. The statistics are independent of sample order, except for the moving average, which
// is updated after each batch.
#include "runtime/passes/calibrate/collect.h"

#include "runtime/execute/probe_runner.h"
#include "runtime/statistics/accumulator.h"
#include "runtime/tensor/kernel.h"

#include <pthread.h>

enum { MIN_CHUNK_SIZE = 16 << 10 }; // elements; a smaller chunk does not justify another thread

typedef struct ValueAccumulator {
    pthread_mutex_t lock;
    Statistics *statistics;
    Range sample_ranges[MAX_BATCH_SIZE]; // range of each sample in the current batch
} ValueAccumulator;

typedef struct StatisticsCollector {
    Vec(ValueAccumulator) accumulators; // indexed by probe number
} StatisticsCollector;

// Accumulation ------------------------------------------------------------------------------------

typedef struct AccumulationJob {
    const Array *array;
    ValueAccumulator *accumulator;
    Range *min_max;
    size_t chunk_count;
} AccumulationJob;

static void accumulate_chunk(void *user, size_t index) {
    const AccumulationJob *job = user;
    Statistics *total = job->accumulator->statistics;
    Statistics partial =
        statistics_create_empty(total->choice, total->histogram ? &(Histogram){} : nullptr);
    size_t count = array_count(job->array);
    size_t first = count * index / job->chunk_count, end = count * (index + 1) / job->chunk_count;
    statistics_add(&partial, job->array, first, end - first);

    pthread_mutex_lock(&job->accumulator->lock);
    statistics_merge(total, &partial);
    *job->min_max = range_merge(*job->min_max, partial.min_max);
    pthread_mutex_unlock(&job->accumulator->lock);
}

static void record_array(void *user, const ProbeEvent *event) {
    const StatisticsCollector *collector = user;
    const Array *array = event->array;
    const Workers *workers = event->workers;
    if (!dtype_is_float(array->type)) return;
    ValueAccumulator *accumulator = &collector->accumulators.items[event->value_index];
    Range *min_max = &accumulator->sample_ranges[event->run_index];
    size_t count = array_count(array);
    size_t chunk_count = (size_t)min_int64(workers->count, (int64_t)count / MIN_CHUNK_SIZE);

    pthread_mutex_lock(&accumulator->lock);
    statistics_add_channels(accumulator->statistics, array);
    if (chunk_count < 2)
        *min_max = range_merge(*min_max, statistics_add(accumulator->statistics, array, 0, count));
    pthread_mutex_unlock(&accumulator->lock);
    if (chunk_count >= 2)
        workers->run(workers, accumulate_chunk, chunk_count,
                     &(AccumulationJob){.array = array,
                                        .accumulator = accumulator,
                                        .min_max = min_max,
                                        .chunk_count = chunk_count});
}

// Derived histograms ------------------------------------------------------------------------------

// A histogram that is detached while the samples run, and then derived from that of the source.
typedef struct DeferredHistogram {
    ValueAlias alias;
    Histogram *histogram;
} DeferredHistogram;
typedef Vec(DeferredHistogram) DeferredHistograms;

static bool has_histogram(const Value *value) {
    return value->statistics && value->statistics->histogram && !value->constant;
}

static DeferredHistograms defer_histograms(Arena *arena, ValueAliases value_aliases) {
    DeferredHistograms deferred_histograms = {};
    // A subgraph may read a value from outside any number of times.
    EACH (alias, value_aliases)
        if (has_histogram(alias.value) && has_histogram(alias.source) &&
            alias.value->graph == alias.source->graph)
            PUSH(arena, deferred_histograms,
                 (DeferredHistogram){.alias = alias,
                                     .histogram = alias.value->statistics->histogram});
    EACH (deferred, deferred_histograms) deferred.alias.value->statistics->histogram = nullptr;
    return deferred_histograms;
}

static bool derive_histograms(Context *context, DeferredHistograms deferred_histograms) {
    EACH (deferred, deferred_histograms) {
        const Value *value = deferred.alias.value, *source = deferred.alias.source;
        value->statistics->histogram = deferred.histogram;
        if (!statistics_derive_histogram(value->statistics, source->statistics))
            return fail(context,
                        "the declaration of %s says `shared`, but `%s` has elements that are not "
                        "in its input",
                        value->producer->op, string_escape(context->arena, value->name));
    }
    return true;
}

// Running -----------------------------------------------------------------------------------------

static void finish_batch(void *user, size_t value_index, size_t run_count) {
    const StatisticsCollector *collector = user;
    ValueAccumulator *accumulator = &collector->accumulators.items[value_index];
    for (size_t run = 0; run < run_count; run++) {
        statistics_end_sample(accumulator->statistics, accumulator->sample_ranges[run]);
        accumulator->sample_ranges[run] = EMPTY_RANGE;
    }
}

bool collect_calibration_statistics(Engine *engine, Samples *samples, CollectOptions options) {
    Model *model = engine->model;
    Values values = collect_observed_values(model, model->arena);
    if (!values.count) return true;
    StatisticsCollector collector = {};
    EACH (value, values) {
        PUSH(
            model->arena, collector.accumulators,
            (ValueAccumulator){.lock = PTHREAD_MUTEX_INITIALIZER, .statistics = value->statistics});
        for (size_t run = 0; run < MAX_BATCH_SIZE; run++)
            LAST(collector.accumulators).sample_ranges[run] = EMPTY_RANGE;
    }
    DeferredHistograms deferred_histograms = defer_histograms(model->arena, options.value_aliases);
    Observation observation = {
        .phase = "calibrating",
        .probes = {.values = values, .callback = record_array, .user = &collector},
        .finish_batch = finish_batch,
        .overlap = options.overlap};
    return probe_runner_observe(probe_runner_new(engine, samples), observation) &&
           derive_histograms(model->context, deferred_histograms);
}

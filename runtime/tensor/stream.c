// Streams one weight at a time on all threads, so that the weight is still in cache from the
// reduction pass when the conversion pass reads it.
#include "runtime/tensor/stream.h"

#include "runtime/tensor/tile_evaluation.h"

#include <stdatomic.h>
#include <stdlib.h>

enum {
    MAX_QUEUED = 256,
    // A band is a range of rows evaluated at once. Each band of a transposed tensor reads from the
    // entire operand, so those bands are larger.
    BAND_SIZE = 4 << 20,
    TRANSPOSED_BAND_SIZE = 32 << 20,
};

typedef struct StreamChunk {
    size_t index;
    int64_t first, count;
    char *elements; // nullptr if not evaluated yet
} StreamChunk;

typedef struct TensorStream {
    Context *context;
    Arena *arena;
    const char *task;
    const Tensor *const *tensors;
    TensorSink *sink;
    void *user;
    atomic_bool stopped;
    uint64_t done, total; // in bytes

    char **buffers; // one chunk buffer per thread
    StreamChunk queue[MAX_QUEUED];
    size_t queued;
    int64_t queued_elements;

    char *band_buffer;                  // TRANSPOSED_BAND_SIZE bytes, allocated on first use
    Vec(StreamChunk) pending_bands;     // evaluated, and not yet emitted
    int64_t pending_begin, pending_end; // their byte range in `band_buffer`
} TensorStream;

static uint64_t get_raw_size(const Tensor *tensor, int64_t count) {
    return divide_round_up(count * dtype_get_bit_width(tensor->type), 8);
}

static void emit_chunk(TensorStream *stream, StreamChunk chunk, int thread) {
    if (stream->stopped) return;
    const Tensor *tensor = stream->tensors[chunk.index];
    TileReader reader = stream->context->tensors->readers[thread];
    uint64_t offset = get_raw_size(tensor, chunk.first), size = get_raw_size(tensor, chunk.count);

    const char *bytes = tensor_get_raw_bytes(tensor);
    if (bytes) {
        resident_pages_track(reader.resident_pages,
                             tensor_get_storage(tensor_strip_reshape(tensor)), offset,
                             offset + size);
        bytes += offset;
    } else {
        if (!chunk.elements) {
            chunk.elements = stream->buffers[thread];
            read_range(tensor, chunk.first, chunk.count, chunk.elements, reader);
        }
        pack_in_place(tensor->type, chunk.elements, chunk.count);
        bytes = chunk.elements;
    }
    if (!stream->sink(stream->user, chunk.index, offset, bytes, size)) stream->stopped = true;
}

static void report_chunks(TensorStream *stream, const StreamChunk *chunks, size_t count) {
    for (size_t i = 0; i < count; i++)
        stream->done += get_raw_size(stream->tensors[chunks[i].index], chunks[i].count);
    if (stream->task && count)
        report_progress(stream->context, stream->task, stream->done, stream->total);
}

// Chunks ------------------------------------------------------------------------------------------

static void emit_queued_chunk(void *job, size_t queue_index, int thread) {
    TensorStream *stream = job;
    emit_chunk(stream, stream->queue[queue_index], thread);
}

static void flush_queue(TensorStream *stream) {
    pool_run(stream->context->tensors->pool, stream->queued, emit_queued_chunk, stream);
    report_chunks(stream, stream->queue, stream->queued);
    stream->queued = 0;
    stream->queued_elements = 0;
}

// Splits the tensor at `index` into chunks and enqueues them.
static void enqueue_tensor(TensorStream *stream, size_t index) {
    const Tensor *tensor = stream->tensors[index];
    int64_t depth =
        min_int64(max_int64(tensor->expression->tile_shape.depth, 1), CHUNK_SIZE / TILE_SIZE);
    int64_t step = CHUNK_SIZE / TILE_SIZE / depth * TILE_SIZE;
    for (int64_t first = 0; first < tensor->count && !stream->stopped; first += step) {
        StreamChunk chunk = {
            .index = index, .first = first, .count = min_int64(step, tensor->count - first)};
        stream->queue[stream->queued++] = chunk;
        stream->queued_elements += chunk.count;
        if (stream->queued == MAX_QUEUED) flush_queue(stream);
    }
    if (stream->queued_elements >= CHUNK_SIZE) flush_queue(stream);
}

// Bands -------------------------------------------------------------------------------------------

// File systems serialize the writes to a file, so one thread emits the pending bands while the
// others evaluate the next one.
static void emit_pending_bands(void *job, size_t, int thread) {
    TensorStream *stream = job;
    EACH (band, stream->pending_bands) emit_chunk(stream, band, thread);
}

static void clear_pending_bands(TensorStream *stream, int64_t next_offset) {
    report_chunks(stream, stream->pending_bands.items, stream->pending_bands.count);
    stream->pending_bands.count = 0;
    stream->pending_begin = stream->pending_end = next_offset;
}

static void flush_pending_bands(TensorStream *stream) {
    emit_pending_bands(stream, 0, 0);
    clear_pending_bands(stream, 0);
}

static void evaluate_band(TensorStream *stream, StreamChunk band) {
    const Tensor *tensor = stream->tensors[band.index];
    int64_t size =
        divide_round_up(band.count * get_element_size(tensor->type), CACHE_LINE) * CACHE_LINE;
    // A much smaller band would be evaluated long before the pending ones are emitted.
    bool emits_pending = 2 * size >= stream->pending_end - stream->pending_begin;
    int64_t offset = emits_pending && size <= stream->pending_begin ? 0 : stream->pending_end;
    if (offset + size > TRANSPOSED_BAND_SIZE) {
        flush_pending_bands(stream);
        offset = 0;
    }
    if (!stream->band_buffer)
        stream->band_buffer = arena_alloc(stream->arena, 1, TRANSPOSED_BAND_SIZE);
    band.elements = stream->band_buffer + offset;
    read_in_parallel(stream->context, tensor, band.first, band.count, band.elements,
                     emits_pending && stream->pending_bands.count ? emit_pending_bands : nullptr,
                     stream);
    if (emits_pending) clear_pending_bands(stream, offset);
    PUSH(stream->arena, stream->pending_bands, band);
    stream->pending_end = offset + size;
}

// Returns the element count of a band for the tile shape of `tensor`, or 0 if it needs no bands.
static int64_t compute_band_size(const Tensor *tensor) {
    TileShape tile_shape = tensor->expression->tile_shape;
    if (tile_shape.height <= 1 || tensor->count <= TILE_SIZE || tensor->expression->materialized)
        return 0;
    int64_t row_size = tile_shape.width * get_element_size(tensor->type);
    int64_t byte_aligned_rows =
        divide_round_up(8, dtype_get_bit_width(tensor->type)); // rows per byte boundary
    int64_t unit = byte_aligned_rows * tile_shape.height;
    int64_t rows = TRANSPOSED_BAND_SIZE / row_size;
    if (!tile_shape.transposed) rows = min_int64(rows, max_int64(BAND_SIZE / row_size, unit));
    return (rows - rows % (rows < unit ? byte_aligned_rows : unit)) * tile_shape.width;
}

// Scheduling --------------------------------------------------------------------------------------

static void stream_tensor(TensorStream *stream, size_t index) {
    const Tensor *tensor = stream->tensors[index];
    if (tensor->count == 0 || !is_readable(tensor)) return;
    const Tensor *memo_target = tensor->expression->memo_target;
    // Queued chunks may read the memoized tensor that is about to be evicted.
    if (memo_target && memo_target != stream->context->tensors->memoized) flush_queue(stream);
    tensor_prepare(stream->context, tensor);
    int64_t band = compute_band_size(tensor);
    if (band == 0) {
        enqueue_tensor(stream, index);
        return;
    }
    for (int64_t first = 0; first < tensor->count && !stream->stopped; first += band)
        evaluate_band(stream, (StreamChunk){.index = index,
                                            .first = first,
                                            .count = min_int64(band, tensor->count - first)});
}

typedef struct StreamTask {
    size_t order; // sort key; equal for tensors that share a memoization target
    int64_t count;
    size_t index;
} StreamTask;

static int compare_tasks(const void *left, const void *right) {
    const StreamTask *a = left, *b = right;
    if (a->order != b->order) return a->order < b->order ? -1 : 1;
    if (a->count != b->count) return a->count > b->count ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

// Orders quantization parameters after the weights whose evaluation computes them: per-block
// parameters immediately, while they are memoized; scalars and vectors, which are materialized,
// last.
static const StreamTask *schedule_tasks(Arena *arena, const Tensor *const *tensors, size_t count) {
    StreamTask *tasks = NEW_ARRAY(arena, StreamTask, count);
    Map first_consumers = {};
    for (size_t i = 0; i < count; i++) {
        tasks[i] = (StreamTask){
            .order = tensors[i]->rank <= 1 ? count + i : i, .count = tensors[i]->count, .index = i};
        const Tensor *memo_target = tensors[i]->expression->memo_target;
        if (!memo_target) continue;
        const StreamTask *first = map_get_by_address(&first_consumers, memo_target);
        if (first)
            tasks[i].order = first->order;
        else
            map_put_by_address(arena, &first_consumers, memo_target, &tasks[i]);
    }
    qsort(tasks, count, sizeof *tasks, compare_tasks);
    return tasks;
}

bool tensor_stream(Context *context, const char *task, const Tensor *const *tensors, size_t count,
                   TensorSink *sink, void *user) {
    TensorStore *store = get_tensor_store(context);
    TensorStream stream = {.context = context,
                           .arena = arena_new(context->arena),
                           .task = task,
                           .tensors = tensors,
                           .sink = sink,
                           .user = user};
    int64_t max_chunk_size = 0;
    for (size_t i = 0; i < count; i++) {
        if (!is_readable(tensors[i])) continue;
        stream.total += tensor_get_byte_size(tensors[i]);
        if (!tensor_get_raw_bytes(tensors[i]))
            max_chunk_size = max_int64(max_chunk_size, min_int64(tensors[i]->count, CHUNK_SIZE) *
                                                           get_element_size(tensors[i]->type));
    }
    stream.buffers = NEW_ARRAY(stream.arena, char *, store->threads);
    for (int i = 0; i < store->threads; i++)
        stream.buffers[i] = arena_alloc(stream.arena, 1, max_chunk_size);

    const StreamTask *tasks = schedule_tasks(stream.arena, tensors, count);
    for (size_t i = 0; i < count && !stream.stopped; i++) stream_tensor(&stream, tasks[i].index);
    flush_queue(&stream);
    flush_pending_bands(&stream);
    for (int i = 0; i < store->threads; i++)
        resident_pages_release(store->readers[i].resident_pages);
    arena_free(stream.arena);
    return !stream.stopped;
}

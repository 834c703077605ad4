#include "runtime/tensor/tile_evaluation.h"

#include "runtime/tensor/copy.h"
#include "runtime/tensor/memo.h"

enum {
    STRIPS_PER_TASK = 4,
    // The maximum scratch bytes that one expression holds while its operands are evaluated.
    SCRATCH_PER_EXPRESSION = MAX_INPUTS * (TILE_SIZE * sizeof(double) + CACHE_LINE),
};

static void *allocate_scratch(TileReader *reader, int64_t size) {
    char *allocation = reader->scratch + -(uintptr_t)reader->scratch % CACHE_LINE;
    reader->scratch = allocation + size;
    return allocation;
}

static Window normalize_window(Window window) {
    bool is_contiguous = window.rows == 1 || window.pitch == window.columns;
    return is_contiguous ? make_contiguous_window(window.first, window.rows * window.columns)
                         : window;
}

static bool is_same_window(Window a, Window b) {
    return a.first == b.first && a.rows == b.rows && a.columns == b.columns && a.pitch == b.pitch;
}

// Returns the elements of `window` if they are already contiguous in memory; otherwise nullptr.
static const void *find_window(const Tensor *tensor, Window window, const TileReader *reader) {
    const EvaluatedWindow *evaluated = reader->evaluated;
    if (evaluated && evaluated->tensor == tensor && is_same_window(evaluated->window, window))
        return evaluated->elements;
    if (window.rows > 1) return nullptr;
    const char *elements = tensor->expression->elements;
    return elements ? elements + window.first * get_element_size(tensor->type)
                    : tensor_find_stored_window(tensor_strip_reshape(tensor), window,
                                                reader->resident_pages);
}

const void *read_window_to_scratch(const Tensor *tensor, Window window, TileReader *reader) {
    const void *elements = find_window(tensor, normalize_window(window), reader);
    if (elements) return elements;
    void *out =
        allocate_scratch(reader, window.rows * window.columns * get_element_size(tensor->type));
    read_window(tensor, window, out, *reader);
    return out;
}

static void evaluate_expression(const Tensor *tensor, Window window, void *out, TileReader reader) {
    const TensorExpression *expression = tensor->expression;
    if (!expression->vtable->map) {
        expression->vtable->read(tensor, window, out, reader);
        return;
    }
    const void *inputs[MAX_INPUTS] = {
        read_window_to_scratch(expression->operands[0], window, &reader)};
    EvaluatedWindow first = {
        .tensor = expression->operands[0], .window = window, .elements = inputs[0]};
    reader.evaluated = &first;
    for (size_t i = 1; i < expression->operand_count; i++)
        inputs[i] = read_window_to_scratch(expression->operands[i], window, &reader);
    expression->vtable->map(tensor, inputs, out, window.rows * window.columns);
}

void read_window(const Tensor *tensor, Window window, void *out, TileReader reader) {
    const TensorExpression *expression = tensor->expression;
    window = normalize_window(window);
    if (expression->elements) {
        int size = get_element_size(tensor->type);
        StridedMatrix in = {.start = (const char *)expression->elements + window.first * size,
                            .row_stride = window.pitch,
                            .column_stride = 1};
        copy_rectangle(out, window.columns, in, window.rows, window.columns, size);
    } else if (!expression->memo) {
        evaluate_expression(tensor, window, out, reader);
    } else if (!memo_load_window(expression->memo, window, out)) {
        evaluate_expression(tensor, window, out, reader);
        memo_store_window(expression->memo, window, out);
    }
}

void read_window_strided(const Tensor *tensor, Window window, void *out, int64_t pitch,
                         TileReader reader) {
    if (window.rows == 1 || pitch == window.columns) {
        read_window(tensor, window, out, reader);
    } else {
        StridedMatrix in = {.start = read_window_to_scratch(tensor, window, &reader),
                            .row_stride = window.columns,
                            .column_stride = 1};
        copy_rectangle(out, pitch, in, window.rows, window.columns, get_element_size(tensor->type));
    }
}

void read_range(const Tensor *tensor, int64_t first, int64_t count, void *out, TileReader reader) {
    int size = get_element_size(tensor->type);
    for (int64_t done = 0; done < count; done += TILE_SIZE)
        read_window(tensor,
                    make_contiguous_window(first + done, min_int64(TILE_SIZE, count - done)),
                    (char *)out + done * size, reader);
}

// Tiling -----------------------------------------------------------------------------------------

Tiling compute_tiling(TileShape tile_shape, int64_t first, int64_t count) {
    int64_t width = tile_shape.height > 1 ? tile_shape.width : count;
    Tiling tiling = {
        .area = {.first = first, .rows = count / width, .columns = width, .pitch = width},
        .transposed = tile_shape.transposed};
    int64_t height =
        min_int64(min_int64(max_int64(tile_shape.height, 1), tiling.area.rows), TILE_SIZE);
    tiling.columns = min_int64(width, TILE_SIZE / height);
    tiling.rows = TILE_SIZE / tiling.columns / height * height;
    tiling.vertical_count = divide_round_up(tiling.area.rows, tiling.rows);
    tiling.horizontal_count = divide_round_up(width, tiling.columns);
    tiling.count = tiling.vertical_count * tiling.horizontal_count;
    return tiling;
}

Window tiling_get_window(const Tiling *tiling, int64_t index) {
    int64_t tile_row =
        tiling->transposed ? index % tiling->vertical_count : index / tiling->horizontal_count;
    int64_t tile_column =
        tiling->transposed ? index / tiling->vertical_count : index % tiling->horizontal_count;
    int64_t row = tile_row * tiling->rows, column = tile_column * tiling->columns;
    Window area = tiling->area;
    return (Window){.first = area.first + row * area.pitch + column,
                    .rows = min_int64(tiling->rows, area.rows - row),
                    .columns = min_int64(tiling->columns, area.columns - column),
                    .pitch = area.pitch};
}

typedef struct ParallelRead {
    const Tensor *tensor;
    Tiling tiling;
    int64_t windows_per_task;
    char *out;
    const TileReader *readers;
    Task *side_task;
    void *side_job;
} ParallelRead;

static void run_read_task(void *job, size_t index, int thread) {
    const ParallelRead *parallel_read = job;
    if (parallel_read->side_task && index-- == 0) {
        parallel_read->side_task(parallel_read->side_job, 0, thread);
        return;
    }
    const Tiling *tiling = &parallel_read->tiling;
    int size = get_element_size(parallel_read->tensor->type);
    int64_t begin = (int64_t)index * parallel_read->windows_per_task;
    for (int64_t i = begin; i < min_int64(begin + parallel_read->windows_per_task, tiling->count);
         i++) {
        Window window = tiling_get_window(tiling, i);
        char *out = parallel_read->out + (window.first - tiling->area.first) * size;
        // Each row of a tall window is stored to another cache line.
        for (int64_t row = 0; row < window.rows; row++)
            __builtin_prefetch(out + row * window.pitch * size, 1, 2);
        read_window_strided(parallel_read->tensor, window, out, window.pitch,
                            parallel_read->readers[thread]);
    }
}

void read_in_parallel(Context *context, const Tensor *tensor, int64_t first, int64_t count,
                      void *out, Task *side_task, void *side_job) {
    TensorStore *store = get_tensor_store(context);
    TileShape tile_shape = tensor->expression->tile_shape;
    ParallelRead parallel_read = {.tensor = tensor,
                                  .tiling = compute_tiling(tile_shape, first, count),
                                  .windows_per_task = TASK_SIZE / TILE_SIZE,
                                  .out = out,
                                  .readers = store->readers,
                                  .side_task = side_task,
                                  .side_job = side_job};
    // Threads that share a strip of columns would fault on the same pages. Threads on adjacent
    // strips could both fit a block that spans the two strips.
    int64_t strip = parallel_read.tiling.vertical_count;
    if (parallel_read.tiling.horizontal_count >= STRIPS_PER_TASK * store->threads)
        strip *= STRIPS_PER_TASK;
    if (tile_shape.transposed && parallel_read.tiling.horizontal_count >= store->threads)
        parallel_read.windows_per_task =
            divide_round_up(parallel_read.windows_per_task, strip) * strip;
    int64_t task_count =
        divide_round_up(parallel_read.tiling.count, parallel_read.windows_per_task);
    pool_run(store->pool, task_count + (side_task != nullptr), run_read_task, &parallel_read);
}

// Preparation ------------------------------------------------------------------------------------

// An expression's depth is at most its `cost`. Unused scratch pages never become resident.
static void reserve_scratch(Context *context, int cost) {
    TensorStore *store = get_tensor_store(context);
    if (cost <= store->max_supported_cost) return;
    store->max_supported_cost = (int)max_int64(2 * (int64_t)cost, 32);
    for (int i = 0; i < store->threads; i++)
        store->readers[i].scratch =
            arena_alloc(context->arena, store->max_supported_cost + 1, SCRATCH_PER_EXPRESSION);
}

static void prepare_node(Context *context, const Tensor *tensor) {
    TensorExpression *expression = tensor->expression;
    reserve_scratch(context, expression->cost);
    if (!expression->materialized || tensor->count == 0) return;
    void *elements = arena_alloc(context->arena, tensor->count, get_element_size(tensor->type));
    if (expression->vtable->compute)
        expression->vtable->compute(context, tensor, elements);
    else
        read_in_parallel(context, tensor, 0, tensor->count, elements, nullptr, nullptr);
    expression->elements = elements;
}

void tensor_prepare(Context *context, const Tensor *tensor) {
    if (tensor->expression->memo_target)
        memo_select_tensor(context, tensor->expression->memo_target);
    expression_visit_postorder(context, tensor, PASS_PREPARE, prepare_node);
}

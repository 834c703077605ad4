#include "runtime/execute/text_generation.h"

#include "runtime/execute/executor.h"
#include "runtime/execute/segmentation.h"
#include "runtime/support/random_bits.h"

#include <math.h>

enum {
    MAX_PASSAGE_LENGTH = 64,   // see choose_passage_length
    UNIQUE_NGRAM_LENGTH = 4,   // no sequence of this many tokens occurs twice in a row of ids
    REFINEMENT_PASS_COUNT = 4, // see refine_batch
};

typedef struct Generator {
    const TextModel *model;
    uint64_t seed;
    Arena *arena;
    Executor *executor;
    float *scores; // one row of logits
    TokenRows all_rows;
    size_t length; // of each row

    TokenRows batch; // a slice of `all_rows`
    size_t first_row;
} Generator;

// Sampling ----------------------------------------------------------------------------------------

// The random numbers of a token depend only on its row and its position.
static uint64_t get_random_state(const Generator *generator, size_t row, size_t position) {
    return derive_random_state(generator->seed,
                               (generator->first_row + row) * generator->length + position);
}

static void exclude_repetitions(const Generator *generator, const int32_t *ids, size_t position) {
    enum { CONTEXT_LENGTH = UNIQUE_NGRAM_LENGTH - 1 };
    for (size_t i = CONTEXT_LENGTH; i < position; i++)
        if (!memcmp(ids + i - CONTEXT_LENGTH, ids + position - CONTEXT_LENGTH,
                    CONTEXT_LENGTH * sizeof *ids))
            generator->scores[ids[i]] = -INFINITY;
}

// Samples the softmax of `scores` by the Gumbel-max trick, so that similar scores with the same
// `state` mostly give the same token.
static int32_t sample_softmax(const float *scores, size_t count, uint64_t state) {
    double best_score = -INFINITY;
    size_t best_index = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = generate_random_bits(&state) | 1;
        // The noise is at most -log(uniform), and the leading zeros bound that.
        if (scores[i] + (__builtin_clzll(bits) + 1) * M_LN2 <= best_score) continue;
        double score = scores[i] - log(-log1p(-(double)bits * 0x1p-64));
        if (score > best_score) {
            best_score = score;
            best_index = i;
        }
    }
    return (int32_t)best_index;
}

// Sets the token at `position` of a row of the batch, from entry `step` of that row of `logits`.
static void sample_token(const Generator *generator, const Array *logits, size_t step, size_t row,
                         size_t position) {
    size_t size = (size_t)generator->model->vocabulary_size;
    int32_t *ids = generator->batch.items[row].ids;
    array_read_floats(logits, (row * (size_t)logits->shape.dims[1] + step) * size, size,
                      generator->scores);
    exclude_repetitions(generator, ids, position);
    ids[position] =
        sample_softmax(generator->scores, size, get_random_state(generator, row, position));
}

// A uniformly random first token makes the rows diverse.
static void randomize_batch(const Generator *generator) {
    for (size_t row = 0; row < generator->batch.count; row++)
        for (size_t position = 0; position < generator->length; position++)
            generator->batch.items[row].ids[position] =
                (int32_t)(get_random_state(generator, row, position) %
                          (uint64_t)generator->model->vocabulary_size);
}

// Running the model -------------------------------------------------------------------------------

// Runs `count` tokens of each row from `first`, with the caches in `inputs`. Returns the logits, or
// nullptr after `fail`.
static const Array *run_tokens(const Generator *generator, size_t first, size_t count, Arena *arena,
                               Arrays inputs, Arrays *outputs) {
    const TextModel *model = generator->model;
    TokenRows rows = {};
    EACH (row, generator->batch)
        PUSH(arena, rows, (TokenRow){.ids = row.ids + first, .length = count});
    PUSH(arena, inputs, create_token_array(model, arena, rows, count, 0));
    if (!add_derived_inputs(model->context, model->inputs, arena, &inputs) ||
        !executor_run(generator->executor, arena, inputs, outputs))
        return nullptr;
    const Array *logits = arrays_find(*outputs, model->logits);
    Input expected = {
        .name = model->logits,
        .type = logits->type,
        .shape = {.rank = 3,
                  .dims = {(int64_t)rows.count, (int64_t)count, model->vocabulary_size}}};
    if (input_accepts_shape(&expected, logits->shape)) return logits;
    fail(model->context, "expected the output %s; found %s", format_input(arena, &expected),
         format_tensor_type(arena, logits->type, logits->shape));
    return nullptr;
}

static void report_rows(const Generator *generator, size_t done, size_t total) {
    report_progress(generator->model->context, "generating text",
                    generator->first_row * total + generator->batch.count * done,
                    generator->all_rows.count * total);
}

// Names each updated cache as its input. An output that is the memory of an input is copied.
static Arrays collect_caches(const TextModel *model, Arrays old_caches, Arrays outputs,
                             Arena *arena) {
    Arrays caches = {};
    EACH_REF (input, model->inputs) {
        if (input->role != ROLE_CACHE) continue;
        const Array *output = arrays_find(outputs, input->cache.output_name);
        bool is_alias = false;
        EACH_REF (cache, old_caches) is_alias |= cache->data == output->data;
        PUSH(arena, caches, is_alias ? array_copy(arena, output) : *output);
        LAST(caches).name = input->name;
    }
    return caches;
}

static bool decode_batch(const Generator *generator) {
    Arena *cache_arena = nullptr;
    Arrays caches = {};
    for (size_t position = 1; position < generator->length; position++) {
        Arena *arena = arena_new(generator->arena);
        Arrays inputs = {}, outputs;
        EACH (cache, caches) PUSH(arena, inputs, cache);
        const Array *logits = run_tokens(generator, position - 1, 1, arena, inputs, &outputs);
        if (!logits) return false;
        for (size_t row = 0; row < generator->batch.count; row++)
            sample_token(generator, logits, 0, row, position);
        caches = collect_caches(generator->model, caches, outputs, arena);
        arena_free(cache_arena);
        cache_arena = arena;
        report_rows(generator, position + 1, generator->length);
    }
    arena_free(cache_arena);
    return true;
}

// Without a cache, decoding would run the whole prefix for each token. Jacobi iteration instead
// samples every position again from the previous pass. Its fixed point is the decoded text, which a
// few passes approximate.
static bool refine_batch(const Generator *generator) {
    for (size_t pass = 0; pass < REFINEMENT_PASS_COUNT; pass++) {
        Arena *arena = arena_new(generator->arena);
        const Array *logits =
            run_tokens(generator, 0, generator->length, arena, (Arrays){}, &(Arrays){});
        if (!logits) return false;
        for (size_t row = 0; row < generator->batch.count; row++)
            for (size_t position = 1; position < generator->length; position++)
                sample_token(generator, logits, position - 1, row, position);
        arena_free(arena);
        report_rows(generator, pass + 1, REFINEMENT_PASS_COUNT);
    }
    return true;
}

// Batches -----------------------------------------------------------------------------------------

static double compute_cache_bytes(const TextModel *model, size_t length) {
    double total = 0;
    EACH_REF (input, model->inputs) {
        if (input->role != ROLE_CACHE) continue;
        double bytes = (double)array_get_element_size(input->type);
        for (int axis = 0; axis < input->shape.rank; axis++)
            bytes *= axis == input->cache.length_axis
                         ? (double)length
                         : fmax((double)input->cache.shape.dims[axis], 1);
        total += bytes;
    }
    return total;
}

// For the caches of one batch, which a run holds twice: as inputs and as outputs.
static double compute_cache_budget(const TextModel *model) {
    enum { MIN_BUDGET = 64 << 20, WEIGHT_BYTES_PER_CACHE_BYTE = 8 };
    return fmax(MIN_BUDGET, compute_weight_bytes(model->generator) / WEIGHT_BYTES_PER_CACHE_BYTE);
}

// A step reads every weight once for the whole batch, so the batches are as large as the caches
// allow, and of about equal size.
static size_t choose_batch_size(const Generator *generator) {
    const TextModel *model = generator->model;
    if (!text_model_can_decode(model)) return get_token_axis_size(model, 0, 1);
    double row_count = (double)generator->all_rows.count;
    double max_size =
        fmax(floor(compute_cache_budget(model) / compute_cache_bytes(model, generator->length)), 1);
    return get_token_axis_size(model, 0, (size_t)ceil(row_count / ceil(row_count / max_size)));
}

static bool generate_batches(Generator *generator) {
    TokenRows rows = generator->all_rows;
    size_t batch_size = choose_batch_size(generator);
    for (; generator->first_row < rows.count; generator->first_row += batch_size) {
        size_t remaining_count = rows.count - generator->first_row;
        generator->batch =
            (TokenRows){.items = rows.items + generator->first_row,
                        .count = remaining_count < batch_size ? remaining_count : batch_size};
        randomize_batch(generator);
        if (!(text_model_can_decode(generator->model) ? decode_batch : refine_batch)(generator))
            return false;
    }
    return true;
}

// Shorter sequences have smaller caches, and so allow larger batches. A long row thus consists of
// independent passages, as a window of packed documents does.
static size_t choose_passage_length(const TextModel *model, size_t row_length) {
    size_t length = row_length;
    while (text_model_can_decode(model) && length > MAX_PASSAGE_LENGTH && length % 2 == 0)
        length /= 2;
    return length;
}

static TokenRows split_into_passages(TokenRows rows, size_t length, Arena *arena) {
    TokenRows passages = {};
    EACH (row, rows)
        for (size_t first = 0; first < row.length; first += length)
            PUSH(arena, passages, (TokenRow){.ids = row.ids + first, .length = length});
    return passages;
}

bool generate_text(const TextModel *model, uint64_t seed, TokenRows rows) {
    Arena *arena = arena_new(model->context->arena);
    size_t length = choose_passage_length(model, rows.items->length);
    Generator generator = {
        .model = model,
        .seed = seed,
        .arena = arena,
        .executor = executor_new(model->generator, arena, (ExecutorOptions){.optimize = true}),
        .scores = NEW_ARRAY(arena, float, (size_t)model->vocabulary_size),
        .all_rows = split_into_passages(rows, length, arena),
        .length = length};
    bool succeeded = generator.executor && generate_batches(&generator);
    arena_free(arena);
    return succeeded || prefix_error(model->context, "cannot generate synthetic text");
}

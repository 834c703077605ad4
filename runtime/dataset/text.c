// Samples of text, from a file or from the model itself.
#include "runtime/dataset/dataset.h"
#include "runtime/dataset/tokenizer.h"
#include "runtime/support/file.h"

#include <errno.h>
#include <unistd.h>

enum { MAX_TEXT_TOKENS = 1 << 28 };

// A sample is one step through one batch of rows. Without --carry, the step is the whole row.
typedef struct TextReader {
    const TextModel *model;
    size_t batch_size, row_length, step_length;
    TokenizedText text;
    bool needs_generation; // of the ids in `text`
    uint64_t seed;
} TextReader;

static size_t get_steps_per_row(const TextReader *reader) {
    return reader->row_length / reader->step_length;
}

// Reading -----------------------------------------------------------------------------------------

static const char *get_sample_name(const SampleSource *source, size_t index, Arena *arena) {
    return format(arena, "%s[%zu]", source->dataset->path, index);
}

// Fills an incomplete last batch with the first rows.
static TokenRows select_rows(const TextReader *reader, size_t index, Arena *arena) {
    size_t first_row = index / get_steps_per_row(reader) * reader->batch_size,
           offset = index % get_steps_per_row(reader) * reader->step_length;
    TokenRows rows = {};
    for (size_t i = 0; i < reader->batch_size; i++) {
        TokenRow row = reader->text.rows.items[(first_row + i) % reader->text.rows.count];
        size_t start = offset < row.length ? offset : row.length, length = row.length - start;
        PUSH(arena, rows,
             (TokenRow){.ids = row.ids + start,
                        .length = length < reader->step_length ? length : reader->step_length});
    }
    return rows;
}

static void add_padding_masks(Inputs inputs, TokenRows rows, Shape shape, Arena *arena,
                              Arrays *sample) {
    EACH_REF (input, inputs) {
        if (input->role != ROLE_MASK || !input_accepts_shape(input, shape)) continue;
        Array mask = array_new(arena, input->name, input->type, shape);
        for (size_t row = 0; row < rows.count; row++)
            for (size_t i = 0; i < rows.items[row].length; i++)
                array_set(&mask, row * (size_t)shape.dims[1] + i, 1);
        PUSH(arena, *sample, mask);
    }
}

static bool read_sample(SampleSource *source, size_t index, Arena *arena, Arrays *sample) {
    TextReader *reader = source->reader;
    const TextModel *model = reader->model;
    if (reader->needs_generation && !model->generate_text(model, reader->seed, reader->text.rows))
        return false;
    reader->needs_generation = false;

    TokenRows rows = select_rows(reader, index, arena);
    size_t longest = 1;
    EACH (row, rows)
        if (row.length > longest) longest = row.length;
    Array tokens = create_token_array(model, arena, rows, get_token_axis_size(model, 1, longest),
                                      reader->text.padding_id);
    PUSH(arena, *sample, tokens);
    if (!dataset_is_stateful(source->dataset))
        add_padding_masks(model->inputs, rows, tokens.shape, arena, sample);
    else if (index % get_steps_per_row(reader) == 0)
        add_zero_caches(model->inputs, 0, arena, sample);
    return true;
}

// Opening -----------------------------------------------------------------------------------------

static bool check_inputs(const Dataset *dataset) {
    Context *context = dataset->context;
    const TextModel *model = dataset->options.text_model;
    if (!model)
        return fail_usage(context,
                          "%s: text needs an integer input of rank 2 that the option "
                          "`token_inputs` names, such as `input_ids`; the model's inputs are %s",
                          dataset->path, format_input_list(dataset->arena, dataset->inputs));
    EACH_REF (input, dataset->inputs)
        if (input_is_required(input) && input->role != ROLE_TOKENS)
            return fail_usage(context, "%s: text cannot supply %s; pass samples in .npz files",
                              dataset->path, format_input(dataset->arena, input));
    if (dataset_is_stateful(dataset))
        return (model->logits && text_model_has_cache(model)) ||
               fail_usage(context, "%s: --carry with text needs a language model with a cache",
                          dataset->path);
    return !text_model_has_cache(model) || model->tokens->shape.dims[1] != 1 ||
           fail_usage(context,
                      "%s: %s takes one token in each run; pass --carry to feed the cache back, "
                      "as in --carry 'present*=past_key_values*'",
                      dataset->path, format_input(dataset->arena, model->tokens));
}

// The width of the hidden state, from a matrix that has the vocabulary as one axis; or 0.
static int64_t find_hidden_width(const TextModel *model) {
    EACH (initializer, model->runnable->graph->initializers) {
        const Tensor *weight = initializer->constant;
        if (weight && weight->rank == 2 &&
            (weight->dims[0] == model->vocabulary_size ||
             weight->dims[1] == model->vocabulary_size))
            return weight->count / model->vocabulary_size;
    }
    return 0;
}

// GPTQ needs several tokens for each input of a layer.
static size_t get_default_window_count(const TextModel *model) {
    enum { MIN_WINDOW_COUNT = 20, WIDTH_PER_WINDOW = 50 };
    size_t count = (size_t)find_hidden_width(model) / WIDTH_PER_WINDOW;
    return count > MIN_WINDOW_COUNT ? count : MIN_WINDOW_COUNT;
}

// Without --max-samples. Fewer are used if each token takes a run of the model, or several passes.
static size_t get_default_batch_count(const SampleSource *source) {
    enum { RECORD_COUNT = 256, UNBATCHED_COUNT = 16, CARRIED_COUNT = 4 };
    const TextModel *model = source->dataset->options.text_model;
    if (!model->logits) return RECORD_COUNT;
    if (dataset_is_stateful(source->dataset)) return CARRIED_COUNT;
    bool decodes_batches =
        text_model_can_decode(model) && model->tokens->shape.dims[0] == DYNAMIC_DIM;
    return source->sample_format == SAMPLE_FORMAT_TEXT || decodes_batches
               ? get_default_window_count(model)
               : UNBATCHED_COUNT;
}

// Returns the reader, and the number of rows to fetch. nullptr after `fail`.
static TextReader *create_reader(SampleSource *source, size_t *row_count) {
    const Dataset *dataset = source->dataset;
    if (!check_inputs(dataset)) return nullptr;
    const TextModel *model = dataset->options.text_model;
    bool is_carried = dataset_is_stateful(dataset);
    size_t step_length = get_token_axis_size(model, 1, is_carried ? 1 : model->text_length),
           batch_size = get_token_axis_size(model, 0, 1);
    size_t step_count = is_carried && step_length ? (model->text_length - 1) / step_length + 1 : 1;
    size_t batch_count = dataset->options.max_samples ? (source->limit - 1) / step_count + 1
                                                      : get_default_batch_count(source);
    double batch_tokens = (double)batch_size * (double)step_count * (double)step_length;
    if (batch_tokens == 0 || batch_tokens > MAX_TEXT_TOKENS) {
        fail_usage(dataset->context, "%s: expected 1 to %d tokens in a sample of %s; found %.0f",
                   dataset->path, MAX_TEXT_TOKENS, format_input(dataset->arena, model->tokens),
                   batch_tokens);
        return nullptr;
    }
    size_t max_batch_count = MAX_TEXT_TOKENS / (size_t)batch_tokens;
    *row_count = (batch_count < max_batch_count ? batch_count : max_batch_count) * batch_size;
    source->read = read_sample;
    source->get_name = get_sample_name;
    return source->reader =
               BOX(dataset->arena, TextReader, .model = model, .batch_size = batch_size,
                   .row_length = step_count * step_length, .step_length = step_length);
}

static void count_samples(SampleSource *source) {
    const TextReader *reader = source->reader;
    TokenRows rows = reader->text.rows;
    size_t batch_count = (rows.count - 1) / reader->batch_size + 1;
    size_t last_step_count = (LAST(rows).length - 1) / reader->step_length + 1;
    source->count = (batch_count - 1) * get_steps_per_row(reader) + last_step_count;
    source->dataset->pads_batches = rows.count % reader->batch_size;
    if (dataset_is_stateful(source->dataset)) source->dataset->stateful_sample_count = batch_count;
    dataset_mark_supplied(source->dataset, reader->model->tokens);
    EACH_REF (input, reader->model->inputs)
        if (input->role == ROLE_MASK) dataset_mark_supplied(source->dataset, input);
}

// Files -------------------------------------------------------------------------------------------

// Exporters put the tokenizer beside the model, or beside the model's directory `onnx`.
static const char *find_tokenizer(const Dataset *dataset) {
    Arena *arena = dataset->arena;
    const char *path = dataset->options.tokenizer;
    if (path) {
        const char *nested = format(arena, "%s/tokenizer.json", path);
        if (access(nested, F_OK) == 0) return nested;
        if (access(path, R_OK) == 0) return path;
        file_fail(dataset->context, "read", path, strerror(errno));
        return nullptr;
    }
    const char *directory = path_get_directory(arena, dataset->options.model_path);
    for (int depth = 0; depth < 2; depth++) {
        path = format(arena, "%s/%stokenizer.json", directory, depth ? "../" : "");
        if (access(path, F_OK) == 0) return path;
    }
    fail_usage(
        dataset->context,
        "%s: found no tokenizer.json in %s or in its parent directory; pass --tokenizer FILE",
        dataset->path, directory);
    return nullptr;
}

static void describe_text(const Dataset *dataset, const TextReader *reader, const char *tokenizer) {
    size_t row_count = reader->text.rows.count, token_count = 0;
    EACH (row, reader->text.rows) token_count += row.length;
    add_note(dataset->context, "%s: %zu tokens in %zu %s%s, by %s%s", dataset->path, token_count,
             row_count, reader->model->logits ? "window" : "text", get_plural_suffix(row_count),
             tokenizer,
             reader->text.has_unused_text ? "; spread over the file, as --max-samples allows" : "");
}

bool text_open(SampleSource *source) {
    const Dataset *dataset = source->dataset;
    size_t row_count;
    TextReader *reader = create_reader(source, &row_count);
    const char *tokenizer = reader ? find_tokenizer(dataset) : nullptr;
    if (!tokenizer || !file_check_not_lfs_pointer(dataset->context, tokenizer) ||
        !file_check_not_lfs_pointer(dataset->context, dataset->path))
        return false;
    file_register_input(dataset->context, tokenizer);
    if (!tokenize_text(dataset->context,
                       (TokenizerRequest){.text_path = dataset->path,
                                          .tokenizer_path = tokenizer,
                                          .cuts_windows = reader->model->logits,
                                          .max_length = reader->row_length,
                                          .max_row_count = row_count},
                       &reader->text))
        return false;
    count_samples(source);
    describe_text(dataset, reader, tokenizer);
    return true;
}

// Synthetic text ----------------------------------------------------------------------------------

// The text is generated when the first sample is read, after every flag has been checked.
bool synthetic_open(SampleSource *source) {
    const Dataset *dataset = source->dataset;
    const TextModel *model = dataset->options.text_model;
    if (!model || !model->logits)
        return fail_usage(dataset->context,
                          "synthetic text needs a causal language model, which takes only tokens "
                          "and outputs `logits` that depend on no later token; pass samples "
                          "instead, such as a .txt file. The model's inputs are %s",
                          format_input_list(dataset->arena, dataset->inputs));
    size_t row_count;
    TextReader *reader = create_reader(source, &row_count);
    if (!reader ||
        !parse_number(dataset->context, "--seed", dataset->options.seed, 0, &reader->seed))
        return false;
    while (reader->text.rows.count < row_count)
        PUSH(dataset->arena, reader->text.rows,
             (TokenRow){.ids = NEW_ARRAY(dataset->arena, int32_t, reader->row_length),
                        .length = reader->row_length});
    reader->needs_generation = true;
    count_samples(source);
    add_note(dataset->context, "synthetic: the model generated %zu sequence%s of %zu tokens%s",
             row_count, get_plural_suffix(row_count), reader->row_length,
             text_model_can_decode(model)
                 ? ""
                 : ", approximately, since it has no cache to decode with");
    return true;
}

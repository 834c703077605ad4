#include "runtime/dataset/skipped.h"
#include "runtime/support/flag_usage.h"

// Flags -------------------------------------------------------------------------------------------

// Whether `samples` is not nullptr and has a source of `sample_format`. SAMPLE_FORMAT_NONE matches
// any source.
static bool has_sample_format(const Samples *samples, SampleFormat sample_format) {
    if (!samples) return false;
    EACH_REF (source, samples->dataset->sources)
        if (!sample_format || source->sample_format == sample_format) return true;
    return false;
}

bool samples_check_flags(Context *context, const SampleOptions *options, const Samples *calibration,
                         const Samples *evaluation) {
    static const char *const requirements[] = {
        [SAMPLE_FORMAT_NONE] = "samples",
        [SAMPLE_FORMAT_NUMPY] = ".npy or .npz samples",
        [SAMPLE_FORMAT_IMAGES] = "images as samples",
        [SAMPLE_FORMAT_TEXT] = "a .txt or .jsonl file as samples",
        [SAMPLE_FORMAT_RANDOM] = "random samples or synthetic text",
    };
    bool is_synthetic = has_sample_format(calibration, SAMPLE_FORMAT_SYNTHETIC) ||
                        has_sample_format(evaluation, SAMPLE_FORMAT_SYNTHETIC);
    const struct {
        const char *name;
        bool is_set;
        SampleFormat sample_format; // SAMPLE_FORMAT_NONE for any
    } flags[] = {
        {"--max-samples", options->max_samples != nullptr, SAMPLE_FORMAT_NONE},
        {"--carry", options->carry.count > 0, SAMPLE_FORMAT_NONE},
        {"--stacked", options->stacked != nullptr, SAMPLE_FORMAT_NUMPY},
        {"--seed", options->seed && !is_synthetic, SAMPLE_FORMAT_RANDOM},
        {"--tokenizer", options->tokenizer != nullptr, SAMPLE_FORMAT_TEXT},
        {"--normalize", options->normalize != nullptr, SAMPLE_FORMAT_IMAGES},
        {"--image-size", options->image_size != nullptr, SAMPLE_FORMAT_IMAGES},
        {"--image-fit", options->image_fit != nullptr, SAMPLE_FORMAT_IMAGES},
        {"--image-colors", options->image_colors != nullptr, SAMPLE_FORMAT_IMAGES},
        {"--image-layout", options->image_layout != nullptr, SAMPLE_FORMAT_IMAGES},
    };
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        SampleFormat sample_format = flags[i].sample_format;
        if (flags[i].is_set && !has_sample_format(calibration, sample_format) &&
            !has_sample_format(evaluation, sample_format) &&
            !report_unused_flag(context, flags[i].name, "", "%s has no effect without %s",
                                flags[i].name, requirements[sample_format]))
            return false;
    }
    return true;
}

// Samples -----------------------------------------------------------------------------------------

static bool open_source(SampleSource *source) {
    switch (source->sample_format) {
    case SAMPLE_FORMAT_NUMPY: return numpy_open(source);
    case SAMPLE_FORMAT_IMAGES: return images_open(source);
    case SAMPLE_FORMAT_TEST_DATA: return test_data_open(source);
    case SAMPLE_FORMAT_TEXT: return text_open(source);
    case SAMPLE_FORMAT_SYNTHETIC: return synthetic_open(source);
    default: return random_open(source);
    }
}

// Text is expected to lack them.
static void report_derived_inputs(const Dataset *dataset) {
    if (dataset->sources.items->sample_format >= SAMPLE_FORMAT_TEXT) return;
    Text names = {.arena = dataset->arena};
    size_t cache_count = 0;
    EACH_REF (input, dataset->inputs) {
        if (!input_is_derived(input) || input->state_output_name ||
            map_get(&dataset->supplied_inputs, input->name))
            continue;
        if (input->role == ROLE_CACHE)
            cache_count++;
        else
            text_add(&names, "%s`%s`", names.length ? ", " : "", input->name);
    }
    if (cache_count)
        text_add(&names, "%s%zu empty cache%s", names.length ? ", " : "", cache_count,
                 get_plural_suffix(cache_count));
    if (names.length)
        add_note(dataset->context, "%s: derived from the tokens: %s", dataset->path,
                 text_get_string(&names));
}

static bool open_dataset(Dataset *dataset, size_t limit) {
    SampleFormat generated_format = string_equal(dataset->path, "random") ? SAMPLE_FORMAT_RANDOM
                                    : string_equal(dataset->path, "synthetic")
                                        ? SAMPLE_FORMAT_SYNTHETIC
                                        : SAMPLE_FORMAT_NONE;
    if (generated_format)
        PUSH(dataset->arena, dataset->sources,
             (SampleSource){.dataset = dataset, .sample_format = generated_format});
    else if (!dataset_find_files(dataset))
        return false;
    EACH_REF (source, dataset->sources) {
        if (dataset->count >= limit) {
            dataset->has_unopened_files = true;
            break;
        }
        source->limit = limit - dataset->count;
        if (!open_source(source)) return false;
        if (source->sample_format == SAMPLE_FORMAT_IMAGES && source->count)
            dataset_mark_supplied(dataset, inputs_find_single(dataset->inputs));
        dataset->count += source->count;
    }
    if (!dataset->count) return fail_without_samples(dataset);

    report_skipped_items(dataset);
    report_derived_inputs(dataset);
    if (dataset->count > limit || dataset->has_unopened_files)
        add_note(dataset->context, "%s: skipped the samples after the first %zu: --max-samples",
                 dataset->path, limit);
    if (dataset->pads_batches)
        add_note(dataset->context,
                 "%s does not fill its last batch; the rows of that batch are repeated up to the "
                 "model's fixed batch size",
                 dataset->path);
    return true;
}

// Makes `index` relative to the source that is returned.
static SampleSource *find_source(const Dataset *dataset, size_t *index) {
    SampleSource *source = dataset->sources.items;
    for (; *index >= source->count; source++) *index -= source->count;
    return source;
}

bool dataset_read(Dataset *dataset, size_t index, Arena *arena, Arrays *arrays) {
    *arrays = (Arrays){};
    SampleSource *source = find_source(dataset, &index);
    return source->read(source, index, arena, arrays);
}

const char *dataset_get_name(const Dataset *dataset, size_t index, Arena *arena) {
    const SampleSource *source = find_source(dataset, &index);
    return source->get_name(source, index, arena);
}

static void copy_input_roles(Dataset *dataset) {
    const TextModel *model = dataset->options.text_model;
    for (size_t i = 0; model && i < model->inputs.count; i++) {
        Input *input = (Input *)inputs_find(dataset->inputs, model->inputs.items[i].name);
        input->role = model->inputs.items[i].role;
        input->cache = model->inputs.items[i].cache;
    }
}

static bool has_carried_input(Inputs inputs) {
    EACH_REF (input, inputs)
        if (input->state_output_name) return true;
    return false;
}

Samples *samples_open(const Model *model, const char *path, const SampleOptions *options) {
    Context *context = model->context;
    Arena *arena = context->arena;
    uint64_t limit = SIZE_MAX;
    if (!parse_number(context, "--max-samples", options->max_samples, 1, &limit)) return nullptr;

    Dataset *dataset = BOX(arena, Dataset, .context = context, .arena = arena,
                           .path = format(arena, "%s", path), .options = *options);
    if (!collect_model_inputs(model, arena, options->carry, &dataset->inputs)) return nullptr;
    // In a model directory, --carry may be meant for another graph.
    if (!has_carried_input(dataset->inputs)) dataset->options.carry = (Strings){};
    copy_input_roles(dataset);
    if (!open_dataset(dataset, (size_t)limit)) return nullptr;
    return BOX(arena, Samples, .dataset = dataset, .first = 0,
               .count = dataset->count < limit ? dataset->count : limit);
}

Samples *samples_generate_random(const Model *model, const Interval *intervals, size_t count) {
    Samples *samples = samples_open(model, "random", &(SampleOptions){});
    if (!samples) return nullptr;
    random_configure(samples->dataset->sources.items, intervals, count);
    samples->count = samples->dataset->count = count;
    return samples;
}

size_t samples_get_count(const Samples *samples) {
    return samples->count;
}

bool samples_are_random(const Samples *samples) {
    return has_sample_format(samples, SAMPLE_FORMAT_RANDOM);
}

void samples_report_unsupplied_defaults(const Samples *samples) {
    if (samples_are_random(samples)) return;
    Dataset *dataset = samples->dataset;
    Strings names = {};
    EACH_REF (input, dataset->inputs)
        if (input->has_default && !input->state_output_name &&
            !map_get(&dataset->supplied_inputs, input->name))
            PUSH(dataset->arena, names, input->name);
    if (!names.count) return;
    Text text = {.arena = dataset->arena};
    for (size_t i = 0; i < names.count; i++)
        append_list_item(&text, i, names.count, names.items[i]);
    warn_user(dataset->context,
              "%s: no sample supplies the overridable input%s %s, so the calibration is valid only "
              "for the default value; add the values that callers will pass to the samples",
              string_escape(dataset->arena, dataset->path), get_plural_suffix(names.count),
              text_get_string(&text));
}

bool samples_are_stateful(const Samples *samples) {
    return dataset_is_stateful(samples->dataset);
}

const TextModel *samples_get_language_model(const Samples *samples) {
    const TextModel *model = samples->dataset->options.text_model;
    return model && model->logits && input_is_required(model->tokens) &&
                   !samples_are_stateful(samples)
               ? model
               : nullptr;
}

bool samples_are_same(const Samples *a, const Samples *b) {
    return string_equal(a->dataset->path, b->dataset->path);
}

Samples *samples_slice(const Samples *samples, size_t first, size_t count) {
    return BOX(samples->dataset->arena, Samples, .dataset = samples->dataset,
               .first = samples->first + first, .count = count, .selection = samples->selection);
}

size_t samples_get_dataset_index(const Samples *samples, size_t index) {
    return samples->selection ? samples->selection[samples->first + index] : samples->first + index;
}

Samples *samples_select(const Samples *samples, const size_t *indices, size_t count) {
    Arena *arena = samples->dataset->arena;
    size_t *selection = NEW_ARRAY(arena, size_t, count);
    for (size_t i = 0; i < count; i++)
        selection[i] = samples_get_dataset_index(samples, indices[i]);
    return BOX(arena, Samples, .dataset = samples->dataset, .count = count, .selection = selection);
}

bool samples_read(Samples *samples, size_t index, Arena *arena, Arrays *arrays) {
    Dataset *dataset = samples->dataset;
    return dataset_read(dataset, samples_get_dataset_index(samples, index), arena, arrays) &&
           (add_derived_inputs(dataset->context, dataset->inputs, arena, arrays) ||
            prefix_error(dataset->context, samples_get_name(samples, index, arena)));
}

const char *samples_get_name(const Samples *samples, size_t index, Arena *arena) {
    return dataset_get_name(samples->dataset, samples_get_dataset_index(samples, index), arena);
}

#include "runtime/onnx/source.h"

enum { FIRST_IR_WITH_OPSETS = 3 };

// A file that is truncated at a field boundary is still a well-formed message.
static bool check_required_fields(const SourceFiles *files, const Onnx__Model *proto) {
    if (!proto->graph)
        return fail(files->context, "%s holds no graph: it is truncated, or is not an ONNX model",
                    files->path);
    if (proto->ir_version >= FIRST_IR_WITH_OPSETS && !proto->n_opset_import)
        return fail(files->context, "%s imports no opset: it may be truncated", files->path);
    return true;
}

Model *onnx_load(Context *context, const char *path) {
    ModelSource *source = NEW(context->arena, ModelSource);
    source->files = BOX(context->arena, SourceFiles, .context = context);
    source->tensors = NEW(context->arena, TensorSources);
    source->proto = files_unpack(source->files, path, &onnx__model__descriptor, "model");
    if (!source->proto || !check_required_fields(source->files, source->proto)) {
        report_file_format(source->files);
        return nullptr;
    }

    Model *model = model_new(context);
    model->source = source;
    if (opsets_load(model, source) && functions_load(source) && import_main_graph(model))
        return model;
    arena_free(model->arena);
    return nullptr;
}

bool onnx_allows_overrides(const Model *model) {
    return model->source && model->source->proto->ir_version >= FIRST_IR_WITH_PLAIN_INITIALIZERS;
}

bool onnx_declares_default_shape(const Value *input) {
    const Tensor *tensor = input->constant;
    const ValueSource *source = input->source;
    if (source->input_rank == UNKNOWN_RANK) return true;
    bool is_same = source->input_rank == tensor->rank;
    for (int axis = 0; is_same && axis < tensor->rank; axis++)
        is_same = source->input_dims[axis] == tensor->dims[axis];
    return is_same;
}

void onnx_make_overridable(Value *input) {
    input->default_value = input->constant;
    input->constant = nullptr;
    input->type.rank = input->source->input_rank;
    input->dims = input->source->input_dims;
}

uint64_t onnx_get_source_size(const Model *model) {
    if (!model->source) return 0;
    Arena *scratch = arena_new(model->arena);
    Map counted = {}; // two locations may be one file
    uint64_t size = 0;
    EACH (file, model->source->files->mappings) {
        uint64_t identity[] = {file->device, file->inode};
        void **slot = map_find_or_insert(scratch, &counted, identity, sizeof identity);
        if (!*slot) size += file->size;
        *slot = file;
    }
    arena_free(scratch);
    return size;
}

Strings onnx_get_data_paths(const Model *model) {
    Strings paths = {};
    const SourceFiles *files = model->source->files;
    for (size_t i = 1; i < files->mappings.count; i++)
        PUSH(model->context->arena, paths, files->mappings.items[i]->path);
    return paths;
}

bool onnx_check_unchanged(const Model *model) {
    if (!model->source) return true;
    EACH (file, model->source->files->mappings)
        if (!file_check_unchanged(model->context, file)) return false;
    return true;
}

const char *onnx_get_directory(const Model *model) {
    if (!model->source) return nullptr;
    return path_get_directory(model->context->arena, model->source->files->mappings.items[0]->path);
}

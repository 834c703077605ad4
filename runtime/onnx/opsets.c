// Opset imports, and the IR versions that opsets and element types require.
#include "runtime/onnx/source.h"

#include <inttypes.h>
#include <limits.h>

// The last opset of the default domain that was released under each IR version.
static const struct {
    int opset, ir_version;
} opset_releases[] = {{8, 3},  {9, 4},   {10, 5},  {11, 6},  {14, 7},  {18, 8},
                      {20, 9}, {22, 10}, {23, 11}, {24, 12}, {27, 13}, {INT_MAX, 14}};

// The same for element types, which are numbered in the order of their release.
static const struct {
    int type, ir_version;
} type_releases[] = {{15, 3},  {16, 4},  {20, 9},  {22, 10},
                     {23, 11}, {24, 12}, {26, 13}, {INT_MAX, 14}};

static int get_opset_ir_version(Opset opset) {
    size_t i = 0;
    while (!*opset.domain && opset_releases[i].opset < opset.version) i++;
    return opset_releases[i].ir_version;
}

int get_type_ir_version(DType type) {
    size_t i = 0;
    while (type_releases[i].type < (int)type) i++;
    return type_releases[i].ir_version;
}

bool opsets_check(const SourceFiles *files, Onnx__Opset *const *imports, size_t count) {
    if (count > ONNX_MAX_OPSETS)
        return files_fail(files, "%zu opsets are imported, which exceeds the limit of %d", count,
                          ONNX_MAX_OPSETS);
    for (size_t i = 0; i < count; i++)
        if (imports[i]->version < 0 || imports[i]->version > INT_MAX)
            return files_fail(files, "domain '%s' is imported at version %" PRId64,
                              default_to_empty(imports[i]->domain), imports[i]->version);
    return true;
}

bool opsets_load(Model *model, ModelSource *source) {
    const Onnx__Model *proto = source->proto;
    if (!opsets_check(source->files, proto->opset_import, proto->n_opset_import)) return false;
    for (size_t i = 0; i < proto->n_opset_import; i++) {
        Onnx__Opset *import = proto->opset_import[i];
        const char *domain = canonicalize_domain(import->domain);
        model_set_opset(model, domain, (int)import->version);
        map_put(model->context->arena, &source->imports, domain, import);
    }
    return true;
}

static const Onnx__Opset *find_loaded_import(const Model *model, const char *domain) {
    return model->source ? map_get(&model->source->imports, domain) : nullptr;
}

bool has_opset_changed(const Model *model, const char *domain) {
    const Onnx__Opset *loaded = find_loaded_import(model, domain);
    int version = model_get_opset(model, domain);
    return loaded && version && version != loaded->version;
}

Onnx__Opset **opsets_copy_updated(const Model *model, Arena *arena, Onnx__Opset *const *imports,
                                  size_t count) {
    Onnx__Opset **updated = NEW_ARRAY(arena, Onnx__Opset *, count);
    for (size_t i = 0; i < count; i++) {
        const char *domain = canonicalize_domain(imports[i]->domain);
        updated[i] = COPY_MESSAGE(arena, imports[i]);
        if (!has_opset_changed(model, domain)) continue;
        updated[i]->has_version = true;
        updated[i]->version = model_get_opset(model, domain);
    }
    return updated;
}

int opsets_export(const Model *model, Arena *arena, Onnx__Model *proto) {
    size_t count = proto->n_opset_import;
    Vec(Onnx__Opset *) imports = {.items =
                                      opsets_copy_updated(model, arena, proto->opset_import, count),
                                  .count = count,
                                  .capacity = count};
    int ir_version = 0;
    EACH (opset, model->opsets) {
        bool is_new = opset.version && !find_loaded_import(model, opset.domain);
        if (is_new) {
            Onnx__Opset import = ONNX__OPSET__INIT;
            import.domain = (char *)opset.domain;
            import.has_version = true;
            import.version = opset.version;
            PUSH(arena, imports, COPY_MESSAGE(arena, &import));
        }
        int required_version = get_opset_ir_version(opset);
        if ((is_new || has_opset_changed(model, opset.domain)) && required_version > ir_version)
            ir_version = required_version;
    }
    proto->opset_import = imports.items;
    proto->n_opset_import = imports.count;
    return ir_version;
}

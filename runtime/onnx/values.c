#include "runtime/onnx/values.h"

#include "runtime/onnx/source.h"

// Types -------------------------------------------------------------------------------------------

static void read_tensor_type(Arena *arena, const Onnx__TensorType *proto, DeclaredType *type) {
    type->element = (DType)proto->elem_type;
    if (!proto->shape || proto->shape->n_dim > MAX_RANK) return;
    type->shape.rank = (int)proto->shape->n_dim;
    for (int axis = 0; axis < type->shape.rank; axis++) {
        const Onnx__Dimension *dim = proto->shape->dim[axis];
        type->shape.dims[axis] = dim->has_dim_value && dim->dim_value >= 0 ? dim->dim_value : -1;
        if (dim->dim_param.len) type->symbols[axis] = bytes_to_string(arena, dim->dim_param);
    }
}

DeclaredType onnx_get_declared_type(Arena *arena, const Value *value) {
    DeclaredType type = {.shape = {.rank = UNKNOWN_RANK}};
    const Onnx__Type *proto =
        value->source && value->source->declaration ? value->source->declaration->type : nullptr;
    if (proto && proto->optional_type) {
        type.is_optional = true;
        proto = proto->optional_type->elem_type;
    }
    if (proto && proto->sequence_type) {
        type.container = CONTAINER_SEQUENCE;
        proto = proto->sequence_type->elem_type;
    }
    if (proto && proto->map_type) {
        if (!type.container) type.container = CONTAINER_MAP;
        type.key = (DType)proto->map_type->key_type;
        proto = proto->map_type->value_type;
    }
    if (proto && proto->tensor_type) read_tensor_type(arena, proto->tensor_type, &type);
    if (type.container || type.is_optional) return type;

    // Rewriting and --shape change the type of a tensor, but not its declaration.
    type.element = value->type.element;
    type.shape.rank = value->type.rank <= MAX_RANK ? value->type.rank : UNKNOWN_RANK;
    for (int axis = 0; axis < type.shape.rank; axis++)
        type.shape.dims[axis] = value->dims && value->dims[axis] >= 0 ? value->dims[axis] : -1;
    return type;
}

// Contents ----------------------------------------------------------------------------------------

static ByteString *read_strings(Arena *arena, const ProtobufCBinaryData *items, size_t count) {
    ByteString *strings = NEW_ARRAY(arena, ByteString, count);
    for (size_t i = 0; i < count; i++)
        strings[i] = (ByteString){.bytes = items[i].len ? (const char *)items[i].data : "",
                                  .length = items[i].len};
    return strings;
}

static bool read_tensor(const SourceFiles *files, const Onnx__Tensor *proto, OnnxValue *value) {
    if (!proto->data_type) return fail(files->context, "%s is not an ONNX tensor", files->path);
    DType type = (DType)proto->data_type;
    Onnx__Tensor stored = *proto;
    stored.data_type = (int32_t)dtype_get_storage_type(type);
    *value = (OnnxValue){
        .name = proto->name, .type = type, .tensor = load_tensor_proto(files, &stored, nullptr)};
    if (!value->tensor || value->type != DTYPE_STRING) return value->tensor;
    uint64_t count = 1;
    for (size_t axis = 0; axis < proto->n_dims; axis++) count *= (uint64_t)proto->dims[axis];
    value->strings = read_strings(files->context->arena, proto->string_data, proto->n_string_data);
    return count == proto->n_string_data ||
           files_fail(files, "the dimensions of tensor '%s' do not match its %zu string%s",
                      default_to_empty(proto->name), proto->n_string_data,
                      get_plural_suffix(proto->n_string_data));
}

static bool read_map(const SourceFiles *files, const Onnx__Map *proto, OnnxValue *value);

static bool read_sequence(const SourceFiles *files, const Onnx__Sequence *proto, OnnxValue *value) {
    *value = (OnnxValue){.name = proto->name, .container = CONTAINER_SEQUENCE};
    for (size_t i = 0; i < proto->n_tensor_values + proto->n_map_values; i++) {
        OnnxValue item = {};
        if (!(i < proto->n_tensor_values
                  ? read_tensor(files, proto->tensor_values[i], &item)
                  : read_map(files, proto->map_values[i - proto->n_tensor_values], &item)))
            return false;
        PUSH(files->context->arena, value->items, item);
    }
    return !proto->base.n_unknown_fields ||
           files_fail(files, "expected a SequenceProto of tensors or maps");
}

// The items are a tensor of the keys, and a sequence of the values.
static bool read_map(const SourceFiles *files, const Onnx__Map *proto, OnnxValue *value) {
    Context *context = files->context;
    *value = (OnnxValue){.name = proto->name, .container = CONTAINER_MAP};
    if (!proto->values) return files_fail(files, "expected a MapProto with values");
    bool has_string_keys = proto->key_type == DTYPE_STRING;
    size_t count = has_string_keys ? proto->n_string_keys : proto->n_keys;
    Shape shape = {.rank = 1, .dims = {(int64_t)count}};
    OnnxValue keys = {.type = has_string_keys ? DTYPE_STRING : DTYPE_S64}, values = {};
    if (has_string_keys) {
        keys.tensor = tensor_new_opaque(context, nullptr, DTYPE_STRING, shape);
        keys.strings = read_strings(context->arena, proto->string_keys, count);
    } else {
        Storage storage = {.bytes = count ? (const void *)proto->keys : "",
                           .size = count * sizeof *proto->keys};
        keys.tensor = tensor_new_stored(context, nullptr, DTYPE_S64, shape, storage);
    }
    if (!read_sequence(files, proto->values, &values)) return false;
    PUSH(context->arena, value->items, keys);
    PUSH(context->arena, value->items, values);
    return true;
}

static bool read_optional(const SourceFiles *files, const Onnx__Optional *proto, OnnxValue *value) {
    *value = (OnnxValue){.is_absent = true};
    if (proto->base.n_unknown_fields)
        return files_fail(files, "expected an OptionalProto of a tensor or a sequence");
    if (proto->tensor_value && !read_tensor(files, proto->tensor_value, value)) return false;
    if (proto->sequence_value && !read_sequence(files, proto->sequence_value, value)) return false;
    value->name = proto->name;
    return true;
}

bool onnx_load_value(Context *context, const char *path, Container container, bool is_optional,
                     OnnxValue *value) {
    SourceFiles files = {.context = context};
    const void *proto;
    if (is_optional)
        return (proto = files_unpack(&files, path, &onnx__optional__descriptor, "optional")) &&
               read_optional(&files, proto, value);
    switch (container) {
    case CONTAINER_SEQUENCE:
        return (proto = files_unpack(&files, path, &onnx__sequence__descriptor, "sequence")) &&
               read_sequence(&files, proto, value);
    case CONTAINER_MAP:
        return (proto = files_unpack(&files, path, &onnx__map__descriptor, "map")) &&
               read_map(&files, proto, value);
    default:
        return (proto = files_unpack(&files, path, &onnx__tensor__descriptor, "tensor")) &&
               read_tensor(&files, proto, value);
    }
}

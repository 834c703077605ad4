// Creates a Tensor that references the bytes of a TensorProto.
#include "runtime/onnx/source.h"

#include <inttypes.h>

// This limit ensures that a tensor's size in bits cannot overflow.
static constexpr int64_t max_elements = INT64_C(1) << 56;

static bool read_shape(const SourceFiles *files, const char *name, const int64_t *dims, size_t rank,
                       Shape *shape) {
    if (rank > MAX_RANK)
        return files_fail(files, "tensor '%s' has rank %zu, which exceeds the limit of %d", name,
                          rank, MAX_RANK);
    shape->rank = (int)rank;
    int64_t dim_product = 1; // excludes empty axes, since strides can overflow regardless
    for (size_t axis = 0; axis < rank; axis++) {
        int64_t dim = shape->dims[axis] = dims[axis];
        if (dim < 0) return files_fail(files, "tensor '%s' has a negative dimension", name);
        if (dim > max_elements / dim_product)
            return files_fail(files, "the dimensions of tensor '%s' overflow", name);
        if (dim) dim_product *= dim;
    }
    return true;
}

static uint64_t count_shape_elements(const Shape *shape) {
    uint64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++) count *= (uint64_t)shape->dims[axis];
    return count;
}

bool compute_raw_data_size(const SourceFiles *files, const Onnx__Tensor *proto, uint64_t *size) {
    Shape shape = {};
    if (!read_shape(files, default_to_empty(proto->name), proto->dims, proto->n_dims, &shape))
        return false;
    *size = (count_shape_elements(&shape) * (uint64_t)dtype_get_bit_width((DType)proto->data_type) +
             7) /
            8;
    return true;
}

static ProtobufCBinaryData get_typed_data(const Onnx__Tensor *proto) {
    switch (proto->data_type) {
    case DTYPE_F32: return proto->float_data;
    case DTYPE_F64: return proto->double_data;
    case DTYPE_S64: return proto->int64_data;
    case DTYPE_U32:
    case DTYPE_U64: return proto->uint64_data;
    default: return proto->int32_data;
    }
}

static Storage get_proto_storage(const SourceFiles *files, const Onnx__Tensor *proto) {
    if (proto->raw_data.len)
        return (Storage){.bytes = proto->raw_data.data,
                         .size = proto->raw_data.len,
                         .encoding = ENCODING_RAW,
                         .mapped = true};
    ProtobufCBinaryData array = get_typed_data(proto);
    if (!array.len) return (Storage){.bytes = "", .size = 0, .encoding = ENCODING_RAW};
    bool fixed_width = proto->data_type == DTYPE_F32 || proto->data_type == DTYPE_F64;
    return (Storage){.bytes = array.data,
                     .size = array.len,
                     .encoding = fixed_width ? ENCODING_RAW : ENCODING_VARINTS,
                     .mapped = files_contain_address(files, array.data)};
}

const Tensor *load_tensor_proto(const SourceFiles *files, const Onnx__Tensor *proto,
                                const char *name) {
    if (!name) name = proto->name;
    const char *label = name && *name ? name : nullptr;
    DType type = (DType)proto->data_type;
    Shape shape = {};
    if (!read_shape(files, default_to_empty(name), proto->dims, proto->n_dims, &shape))
        return nullptr;
    if (!dtype_get_bit_width(type)) return tensor_new_opaque(files->context, label, type, shape);

    Storage storage = get_proto_storage(files, proto);
    const Tensor *tensor = tensor_new_stored(files->context, label, type, shape, storage);
    if (!tensor)
        files_fail(files,
                   "the shape of tensor '%s' requires %" PRIu64
                   " %s element%s, but its data has %" PRIu64 " bytes",
                   default_to_empty(name), count_shape_elements(&shape), dtype_get_name(type),
                   get_plural_suffix(count_shape_elements(&shape)), storage.size);
    return tensor;
}

const Tensor *load_sparse_tensor_proto(const SourceFiles *files, const Onnx__SparseTensor *proto) {
    if (!proto->values) {
        files_fail(files, "a sparse initializer has no values");
        return nullptr;
    }
    const char *name = proto->values->name;
    Shape shape = {};
    if (!read_shape(files, default_to_empty(name), proto->dims, proto->n_dims, &shape))
        return nullptr;
    return tensor_new_opaque(files->context, name, (DType)proto->values->data_type, shape);
}

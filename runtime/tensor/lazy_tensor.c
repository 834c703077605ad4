#include "runtime/tensor/lazy_tensor.h"

#include <stdckdint.h>

// An expression with a higher cost is materialized. This bounds the evaluation depth, and the
// recomputation of an operand that is reachable along many paths.
enum { MAX_COST = 256 };

// Small enough that bit counts, and element counts rounded up to whole blocks, do not overflow.
static const int64_t MAX_COUNT = INT64_C(1) << 56;

TensorStore *get_tensor_store(Context *context) {
    if (context->tensors) return context->tensors;
    TensorStore *store = NEW(context->arena, TensorStore);
    store->threads = (int)max_int64(context->threads, 1);
    store->pool = pool_new(context->arena, store->threads);
    store->readers = NEW_ARRAY(context->arena, TileReader, store->threads);
    for (int i = 0; i < store->threads; i++)
        store->readers[i].resident_pages = NEW(context->arena, ResidentPages);
    return context->tensors = store;
}

int64_t shape_count_elements(const Shape *shape) {
    if (shape->rank < 0 || shape->rank > MAX_RANK) return -1;
    int64_t product = 1;
    bool empty = false;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t dim = shape->dims[axis];
        if (dim < 0 || ckd_mul(&product, product, max_int64(dim, 1))) return -1;
        empty |= dim == 0;
    }
    return product > MAX_COUNT ? -1 : empty ? 0 : product;
}

Shape tensor_get_shape(const Tensor *tensor) {
    Shape shape = {.rank = tensor->rank};
    memcpy(shape.dims, tensor->dims, tensor->rank * sizeof *shape.dims);
    return shape;
}

bool tensor_has_shape(const Tensor *tensor, const Shape *shape) {
    return tensor->rank == shape->rank &&
           memcmp(tensor->dims, shape->dims, shape->rank * sizeof *shape->dims) == 0;
}

Shape compute_broadcast_shape(const Tensor *a, const Tensor *b) {
    if (a->rank < b->rank) return compute_broadcast_shape(b, a);
    Shape shape = tensor_get_shape(a);
    int64_t *trailing_dims = shape.dims + a->rank - b->rank;
    for (int axis = 0; axis < b->rank; axis++)
        if (trailing_dims[axis] == 1) trailing_dims[axis] = b->dims[axis];
    return shape;
}

uint64_t tensor_get_byte_size(const Tensor *tensor) {
    return ((uint64_t)tensor->count * dtype_get_bit_width(tensor->type) + 7) / 8;
}

Tensor *tensor_new(Context *context, DType type, const Shape *shape) {
    int64_t count = shape_count_elements(shape);
    if (count < 0) return nullptr;
    Arena *arena = context->arena;
    return BOX(arena, Tensor, .type = type, .rank = shape->rank, .count = count,
               .dims = arena_copy(arena, shape->dims, shape->rank * sizeof *shape->dims),
               .expression = NEW(arena, TensorExpression));
}

int expression_get_cost(const Tensor *tensor) {
    return tensor->expression->materialized ? 1 : tensor->expression->cost;
}

void expression_mark_materialized(const Tensor *tensor) {
    TensorExpression *expression = tensor->expression;
    if (expression->materialized || expression->vtable->is_stored) return;
    expression->materialized = true;
    expression->visited[PASS_PREPARE] = false;
}

void expression_mark_memoized(const Tensor *tensor) {
    tensor->expression->memo_target = tensor;
}

// Returns the operand tile shape with the maximum height.
static TileShape derive_tile_shape(const TensorExpression *expression) {
    TileShape tile_shape = {};
    for (size_t i = 0; i < expression->operand_count; i++) {
        TileShape other = expression->operands[i]->expression->tile_shape;
        if (i == 0 || other.height > tile_shape.height) tile_shape = other;
    }
    return tile_shape;
}

static int derive_cost(const TensorExpression *expression) {
    int cost = 1;
    for (size_t i = 0; i < expression->operand_count; i++)
        cost += expression_get_cost(expression->operands[i]);
    return cost;
}

static void inherit_label(Tensor *tensor) {
    TensorExpression *expression = tensor->expression;
    for (size_t i = 0; i < expression->operand_count; i++) {
        const Tensor *operand = expression->operands[i];
        int64_t count = min_int64(operand->expression->label_element_count, operand->count);
        if (!operand->label || (tensor->label && count <= expression->label_element_count))
            continue;
        tensor->label = operand->label;
        expression->label_element_count = count;
    }
}

static char *append_bytes(char *end, const void *bytes, size_t size) {
    if (size) memcpy(end, bytes, size);
    return end + size;
}

// Returns the intern table slot for this type, shape and expression.
static void **get_intern_slot(Context *context, DType type, const Shape *shape,
                              const TensorExpression *expression) {
    const uint64_t header[] = {(uintptr_t)expression->vtable, type, shape->rank,
                               expression->operand_count};
    size_t dims_size = shape->rank * sizeof *shape->dims;
    size_t operands_size = expression->operand_count * sizeof(const Tensor *);
    size_t size = sizeof header + dims_size + operands_size + expression->attributes_size;

    char short_key[512];
    Arena *temporary = size > sizeof short_key ? arena_new(context->arena) : nullptr;
    char *key = temporary ? arena_alloc(temporary, 1, size) : short_key;
    char *end = append_bytes(key, header, sizeof header);
    end = append_bytes(end, shape->dims, dims_size);
    end = append_bytes(end, expression->operands, operands_size);
    append_bytes(end, expression->attributes, expression->attributes_size);
    void **slot =
        map_find_or_insert(context->arena, &get_tensor_store(context)->interned, key, size);
    arena_free(temporary);
    return slot;
}

const Tensor *expression_intern(Context *context, DType type, Shape shape,
                                TensorExpression expression) {
    if (shape_count_elements(&shape) < 0) return nullptr;
    for (size_t i = 0; i < expression.operand_count; i++)
        if (!is_readable(expression.operands[i])) return nullptr;
    void **slot = get_intern_slot(context, type, &shape, &expression);
    if (*slot) return *slot;

    expression.operands = arena_copy(context->arena, expression.operands,
                                     expression.operand_count * sizeof(const Tensor *));
    expression.attributes =
        arena_copy(context->arena, expression.attributes, expression.attributes_size);
    if (!expression.tile_shape.height) expression.tile_shape = derive_tile_shape(&expression);
    if (!expression.cost) expression.cost = derive_cost(&expression);
    for (size_t i = 0; i < expression.operand_count && !expression.memo_target; i++)
        expression.memo_target = expression.operands[i]->expression->memo_target;
    expression.materialized = expression.vtable->compute || expression.cost > MAX_COST;

    Tensor *tensor = tensor_new(context, type, &shape);
    *tensor->expression = expression;
    inherit_label(tensor);
    return *slot = tensor;
}

void expression_visit_postorder(Context *context, const Tensor *root, TraversalPass pass,
                                void (*visit)(Context *, const Tensor *)) {
    if (root->expression->visited[pass]) return;
    typedef struct TraversalFrame {
        const Tensor *tensor;
        size_t next_operand;
    } TraversalFrame;
    TraversalFrame inline_frames[32] = {{.tensor = root}};
    Vec(TraversalFrame) stack = {
        .items = inline_frames, .count = 1, .capacity = COUNT_OF(inline_frames)};
    Arena *temporary = arena_new(context->arena);
    while (stack.count) {
        TraversalFrame *frame = &LAST(stack);
        TensorExpression *expression = frame->tensor->expression;
        if (frame->next_operand < expression->operand_count) {
            const Tensor *operand = expression->operands[frame->next_operand++];
            if (!operand->expression->visited[pass])
                PUSH(temporary, stack, (TraversalFrame){.tensor = operand});
        } else {
            visit(context, frame->tensor);
            expression->visited[pass] = true;
            stack.count--;
        }
    }
    arena_free(temporary);
}

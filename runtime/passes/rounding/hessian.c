#include "runtime/passes/rounding/hessian.h"

#include "runtime/tensor/kernel.h"

#include <math.h>

// Rows are accumulated in batches. Each task updates one strip of columns of a block's `products`.
enum { BATCH_ROWS = 3 * HOLDOUT_ROWS, STRIP_WIDTH = 384 };

double hessian_get_byte_size(const Hessian *hessian) {
    int64_t floats_per_element =
        (hessian->block_size + BATCH_ROWS + HOLDOUT_ROWS) * (1 + hessian->has_input_errors);
    return (double)(hessian->groups * hessian->width) *
           ((double)floats_per_element * sizeof(float) + 2 * sizeof(double) +
            sizeof(RankedElement));
}

void hessian_allocate(Hessian *hessian, Arena *arena, const Blas *blas) {
    int64_t width = hessian->width, total = hessian->groups * width;
    hessian->blas = blas;
    hessian->blocks_per_group = divide_round_up(width, hessian->block_size);
    HessianBlock *diagonal_block = hessian->blocks =
        NEW_ARRAY(arena, HessianBlock, (size_t)(hessian->groups * hessian->blocks_per_group));
    for (int64_t group = 0; group < hessian->groups; group++) {
        for (int64_t first = 0; first < width; first += hessian->block_size) {
            int64_t size = min_int64(hessian->block_size, width - first);
            *diagonal_block++ = (HessianBlock){
                .first = group * width + first,
                .products = matrix_new(arena, size, size),
                .error_products = matrix_new(arena, size, hessian->has_input_errors ? size : 0)};
        }
    }
    hessian->sums = NEW_ARRAY(arena, double, (size_t)total);
    hessian->squares = NEW_ARRAY(arena, double, (size_t)total);
    hessian->ranking = NEW_ARRAY(arena, RankedElement, (size_t)total);
    // `validation_rows` reuses the buffer of `pending` after the last batch.
    int64_t row_length = total * (1 + hessian->has_input_errors);
    hessian->pending = hessian->validation_rows = matrix_new(arena, row_length, BATCH_ROWS);
    hessian->holdout = matrix_new(arena, row_length, HOLDOUT_ROWS);
    hessian->whitened_holdout =
        matrix_new(arena, HOLDOUT_ROWS, hessian->has_input_errors ? total : 0);
    hessian->scratch_row = NEW_ARRAY(arena, float, (size_t)total);
    hessian->pending.columns = hessian->holdout.columns = 0;
    hessian->validation_rows.columns = 1;
}

// Accumulation ------------------------------------------------------------------------------------

static void accumulate_strip(const Hessian *hessian, const HessianBlock *diagonal_block,
                             int64_t first) {
    int64_t size = min_int64(STRIP_WIDTH, diagonal_block->products.rows - first),
            end = first + size;
    if (size <= 0) return;
    int64_t below = diagonal_block->products.rows - end, count = hessian->pending.columns;
    Matrix strip =
        matrix_get_block(hessian->pending, diagonal_block->first + first, size, 0, count);
    blas_add_gram(hessian->blas,
                  matrix_get_block(diagonal_block->products, first, size, first, size), strip);
    blas_add_product(
        hessian->blas, matrix_get_block(diagonal_block->products, end, below, first, size),
        matrix_get_block(hessian->pending, diagonal_block->first + end, below, 0, count), strip);
    if (hessian->has_input_errors) {
        int64_t block_size = diagonal_block->products.rows;
        blas_add_product(
            hessian->blas,
            matrix_get_block(diagonal_block->error_products, 0, block_size, first, size),
            matrix_get_block(hessian->pending, diagonal_block->first, block_size, 0, count),
            matrix_get_block(hessian->pending,
                             hessian->groups * hessian->width + diagonal_block->first + first, size,
                             0, count));
    }
    double *sums = hessian->sums + diagonal_block->first + first;
    for (int64_t row = 0; row < count; row++)
        for (int64_t i = 0; i < size; i++) sums[i] += matrix_get_column(strip, row)[i];
}

static void accumulate_strip_task(void *user, size_t index) {
    const Hessian *hessian = user;
    int64_t strip_count = divide_round_up(hessian->block_size, STRIP_WIDTH);
    accumulate_strip(hessian, &hessian->blocks[(int64_t)index / strip_count],
                     (int64_t)index % strip_count * STRIP_WIDTH);
}

float *hessian_append_row(Hessian *hessian, const Workers *workers) {
    if (hessian->pending.columns == BATCH_ROWS) {
        size_t task_count = (size_t)(hessian->groups * hessian->blocks_per_group *
                                     divide_round_up(hessian->block_size, STRIP_WIDTH));
        workers->run(workers, accumulate_strip_task, task_count, hessian);
        hessian->pending.columns = 0;
    }
    hessian->count++;
    return matrix_get_column(hessian->pending, hessian->pending.columns++);
}

float *hessian_append_holdout_row(Hessian *hessian) {
    if (hessian->holdout.columns == HOLDOUT_ROWS) return nullptr;
    hessian->validation_rows.columns++;
    return matrix_get_column(hessian->holdout, hessian->holdout.columns++);
}

// Factoring ---------------------------------------------------------------------------------------

// Returns the second moment of elements `a` and `b` of a block.
static float compute_moment(const Hessian *hessian, const HessianBlock *diagonal_block, int64_t a,
                            int64_t b) {
    const double *sums = hessian->sums + diagonal_block->first;
    double inverse_count = 1 / (double)hessian->count;
    double product =
        a == b ? hessian->squares[diagonal_block->first + a]
               : matrix_get_column(diagonal_block->products, min_int64(a, b))[max_int64(a, b)];
    return (float)((hessian->is_centered ? product - sums[a] * sums[b] * inverse_count : product) *
                   inverse_count);
}

static int compare_powers(const void *left, const void *right) {
    const RankedElement *a = left, *b = right;
    return a->power != b->power ? (a->power < b->power ? -1 : 1) : a->element - b->element;
}

static void fill_validation_rows(const Hessian *hessian, const HessianBlock *diagonal_block) {
    int64_t group_start = diagonal_block->first - diagonal_block->first % hessian->width,
            holdout = hessian->holdout.columns;
    for (int64_t index = diagonal_block->first;
         index < diagonal_block->first + diagonal_block->products.rows; index++) {
        int64_t source = group_start + hessian->ranking[index].element;
        for (int64_t row = 0; row < holdout; row++)
            matrix_get_column(hessian->validation_rows, row)[index] =
                matrix_get_column(hessian->holdout, row)[source];
        matrix_get_column(hessian->validation_rows, holdout)[index] =
            (float)(hessian->sums[source] / (double)hessian->count);
    }
}

static void whiten_holdout_rows(const Hessian *hessian, const HessianBlock *diagonal_block) {
    Matrix rows = matrix_get_block(hessian->whitened_holdout, 0, hessian->holdout.columns,
                                   diagonal_block->first, diagonal_block->products.rows);
    for (int64_t i = 0; i < rows.columns; i++)
        for (int64_t row = 0; row < rows.rows; row++)
            matrix_get_column(rows, i)[row] =
                matrix_get_column(hessian->validation_rows, row)[diagonal_block->first + i];
    blas_divide_by_triangle(hessian->blas, rows, 1, diagonal_block->products);
}

static void finish_accumulation(const Hessian *hessian, HessianBlock *diagonal_block) {
    int64_t size = diagonal_block->products.rows;
    for (int64_t first = 0; first < size; first += STRIP_WIDTH)
        accumulate_strip(hessian, diagonal_block, first);
    for (int64_t i = 0; i < size; i++)
        hessian->squares[diagonal_block->first + i] =
            matrix_get_column(diagonal_block->products, i)[i];
    diagonal_block->is_complete = true;
}

void hessian_factor_block(const Hessian *hessian, HessianBlock *diagonal_block) {
    if (!hessian->count) return;
    if (!diagonal_block->is_complete) finish_accumulation(hessian, diagonal_block);

    int64_t size = diagonal_block->products.rows, start = diagonal_block->first % hessian->width;
    RankedElement *ranking = hessian->ranking + diagonal_block->first;
    double mean_power = 0, mean_square = 0;
    for (int64_t i = 0; i < size; i++) {
        ranking[i] =
            (RankedElement){.power = fmaxf(compute_moment(hessian, diagonal_block, i, i), 0),
                            .element = (int32_t)(start + i)};
        mean_power += ranking[i].power / (double)size;
        mean_square +=
            hessian->squares[diagonal_block->first + i] / (double)(size * hessian->count);
    }
    if (!isfinite(mean_square)) return;
    qsort(ranking, (size_t)size, sizeof *ranking, compare_powers);
    fill_validation_rows(hessian, diagonal_block);

    // Spurious correlations grow with the ratio of block size to row count, and so does
    // `relative_damping`. `absolute_damping` protects elements that were zero in all samples, and
    // exceeds the cancellation error from subtracting the mean.
    double relative_damping =
        (hessian->is_strongly_damped ? 1 : 0.25) * (double)size / (double)hessian->count;
    double absolute_damping = 0.002 * mean_power + 1e-5 * mean_square + (mean_square == 0);
    for (int64_t j = 0; j < size; j++)
        for (int64_t i = 0; i < j; i++)
            matrix_get_column(diagonal_block->products, j)[i] = compute_moment(
                hessian, diagonal_block, ranking[i].element - start, ranking[j].element - start);
    for (int64_t j = 0; j < size; j++)
        matrix_get_column(diagonal_block->products, j)[j] =
            (float)(ranking[j].power * (1 + relative_damping) + absolute_damping);
    diagonal_block->is_factored = blas_factor_cholesky(hessian->blas, diagonal_block->products);
    if (hessian->has_input_errors && diagonal_block->is_factored)
        whiten_holdout_rows(hessian, diagonal_block);
}

bool hessian_is_usable(const Hessian *hessian) {
    for (int64_t i = 0; i < hessian->groups * hessian->blocks_per_group; i++)
        if (!hessian->blocks[i].is_factored) return false;
    return hessian->holdout.columns > 0;
}

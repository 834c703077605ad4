// The block-diagonal Hessian for GPTQ: the second moments of the rows that a weight multiplies. It
// is accumulated while the model runs, and then factored. Holdout rows are excluded from it, and
// validate the rounding.
//
// If the rows come from a model whose earlier layers are quantized, each row is followed by its
// *input error*: the float model's row minus this one.
#pragma once

#include "runtime/passes/rounding/blas.h"
#include "runtime/support/parallel.h"

enum { HOLDOUT_ROWS = 128 };

// One diagonal block: adjacent elements of one group's row, whose pairwise products are summed.
typedef struct HessianBlock {
    int64_t first; // the index of the first element, in the row of all groups
    // Below the diagonal: the sums of products. On it, during accumulation: the sums of squares. On
    // and above it, after factoring: U, where transpose(U) * U is the damped Hessian in `ranking`
    // order.
    Matrix products;
    Matrix error_products; // element (i, j) sums row[i] * input error[j]
    bool is_complete, is_factored;
} HessianBlock;

typedef struct RankedElement {
    float power;
    int32_t element; // the index in its group's row
} RankedElement;

typedef struct Hessian {
    int64_t groups, width; // `width` is the length of one group's row
    int64_t block_size;    // the last block of each group may be smaller
    bool is_centered;      // subtract the mean, which a bias correction compensates
    bool has_input_errors;
    bool is_strongly_damped; // for rows that are correlated, like the tokens of a text

    const Blas *blas;
    HessianBlock *blocks;
    int64_t blocks_per_group;
    int64_t count; // number of accumulated rows, without the holdout rows
    double *sums, *squares;
    Matrix pending, holdout; // one input row per column
    float *scratch_row;

    // Valid after factoring, with the elements of each block in ascending order of `power`.
    RankedElement *ranking;
    Matrix validation_rows; // the holdout rows without input errors, and then the mean row
    // With input errors: the holdout rows, one per row of this matrix, times the inverse of U.
    Matrix whitened_holdout;
} Hessian;

// Requires `groups`, `width` and `block_size` to be set.
double hessian_get_byte_size(const Hessian *hessian);
void hessian_allocate(Hessian *hessian, Arena *arena, const Blas *blas);

// Returns the buffer for the next row to accumulate, which the caller must fill.
float *hessian_append_row(Hessian *hessian, const Workers *workers);
// The same for a holdout row. Returns nullptr once there are HOLDOUT_ROWS of them.
float *hessian_append_holdout_row(Hessian *hessian);

// Call this for each block, on any thread, after the last row; and again if `is_centered` changes.
void hessian_factor_block(const Hessian *hessian, HessianBlock *diagonal_block);
bool hessian_is_usable(const Hessian *hessian);

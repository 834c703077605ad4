// A model that reads tokens, and the inputs that can be derived from them.
#pragma once

#include "runtime/dataset/inputs.h"

// Token ids in rows of different lengths.
typedef struct TokenRow {
    int32_t *ids;
    size_t length;
} TokenRow;
typedef Vec(TokenRow) TokenRows;

typedef struct TextModel TextModel;
struct TextModel {
    Context *context;
    Inputs inputs;       // with their roles
    const Input *tokens; // one of `inputs`
    size_t text_length;  // the option of that name

    // The remaining fields are set only for a causal language model.
    const char *logits; // the name of the output that scores each next token
    int64_t vocabulary_size;
    const Model *runnable;  // the input model, legalized
    const Model *generator; // for generate_text: `runnable`, or a smaller approximation of it
    // Fills in the ids of `rows`, which have equal lengths. False after `fail`.
    bool (*generate_text)(const TextModel *model, uint64_t seed, TokenRows rows);
};

// Whether the model has a cache to which each run appends its tokens.
bool text_model_has_cache(const TextModel *model);

// Whether it has such a cache, and can run one token at a time.
bool text_model_can_decode(const TextModel *model);

// The size of `axis` of the token input, or `dynamic_size` if the model does not fix it.
size_t get_token_axis_size(const TextModel *model, int axis, size_t dynamic_size);

// Returns an array for the token input, in which `padding_id` extends each row to `length`.
Array create_token_array(const TextModel *model, Arena *arena, TokenRows rows, size_t length,
                         int32_t padding_id);

// Appends a zero-filled array for each cache that `sample` lacks, with `past_length` tokens in it.
// `sample` must hold the tokens. A cache that callers may omit is left out if it would be empty.
void add_zero_caches(Inputs inputs, int64_t past_length, Arena *arena, Arrays *sample);

// Appends an array for each derived input that `sample` lacks, except for the state inputs of
// --carry. Does nothing unless `sample` holds the tokens. False after `fail`.
bool add_derived_inputs(Context *context, Inputs inputs, Arena *arena, Arrays *sample);

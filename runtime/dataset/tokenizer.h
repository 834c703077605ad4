// Tokenizing a text file with Hugging Face's `tokenizers`, which defines the format of
// tokenizer.json. The library has no C interface, so a child process runs tokenize_text.py. Private
// to runtime/dataset.
#pragma once

#include "runtime/dataset/text_model.h"

typedef struct TokenizerRequest {
    const char *text_path, *tokenizer_path;
    // Whether a row is a window of the whole text, rather than one line or record.
    bool cuts_windows;
    size_t max_length, max_row_count;
} TokenizerRequest;

typedef struct TokenizedText {
    TokenRows rows; // at least one, spread evenly over the file
    int32_t padding_id;
    bool has_unused_text; // because of `max_row_count`
} TokenizedText;

// The result is allocated in the context. False after `fail`.
bool tokenize_text(Context *context, TokenizerRequest request, TokenizedText *text);

// Recognizes the files that are mistaken for ONNX models, so that the error can name the fix.
#include "runtime/onnx/source.h"

#include <ctype.h>

enum { HEADER_SIZE = 1024 };

typedef struct FileFormat {
    size_t offset;         // offset of the signature
    const char *signature; // may be nullptr
    const char *marker;    // if not nullptr, it occurs in the first HEADER_SIZE bytes too
    const char *description, *fix;
} FileFormat;

#define EXPORT_TORCH "export the model with torch.onnx.export"
#define EXPORT_OPTIMUM "export the model with `optimum-cli export onnx`"
#define CONVERT_TENSORFLOW "convert it with tf2onnx"
#define USE_SOURCE "pass the .onnx file that it was made from"
#define EXTRACT "extract it, and pass the .onnx file"
#define SAVE_BINARY(load) "save it in binary form, with onnx.save(" load ", \"model.onnx\")"
#define PASS_SAMPLES "pass the model first, and samples with --calib or --eval"

// In both tables, the first match wins.
// clang-format off
static const FileFormat binary_formats[] = {
    {4,   "ORTM",           nullptr,       "an ONNX Runtime .ort model", USE_SOURCE},
    {4,   "TFL3",           nullptr,       "a TensorFlow Lite model", CONVERT_TENSORFLOW},
    {4,   "ET12",           nullptr,       "an ExecuTorch program", EXPORT_TORCH},
    {0,   "ftrt",           nullptr,       "a TensorRT engine", USE_SOURCE},
    {0,   "GGUF",           nullptr,       "a GGUF model", "export the original model with `optimum-cli export onnx`"},
    {0,   "\x89HDF",        nullptr,       "an HDF5 file, such as a Keras model", CONVERT_TENSORFLOW},
    {0,   "\x93NUMPY",      nullptr,       "a NumPy array", PASS_SAMPLES},
    {0,   "PK\3\4",         "data.pkl",    "a PyTorch checkpoint", EXPORT_TORCH},
    {0,   "PK\3\4",         "/data/",      "a PyTorch or other zip archive", EXPORT_TORCH ", or " EXTRACT},
    {0,   "PK\3\4",         "keras_version", "a Keras model", CONVERT_TENSORFLOW},
    {0,   "PK\3\4",         ".npy",        "a NumPy .npz archive", PASS_SAMPLES},
    {0,   "PK\3\4",         nullptr,       "a zip archive", EXTRACT},
    {0,   "7z\xbc\xaf",     nullptr,       "a 7z archive", EXTRACT},
    {0,   "Rar!",           nullptr,       "a RAR archive", EXTRACT},
    {257, "ustar",          nullptr,       "a tar archive", EXTRACT},
    {0,   "\x1f\x8b",       nullptr,       "gzip data", "decompress it with gunzip"},
    {0,   "BZh",            nullptr,       "bzip2 data", "decompress it with bunzip2"},
    {0,   "\xfd" "7zXZ",    nullptr,       "xz data", "decompress it with unxz"},
    {0,   "\x28\xb5\x2f\xfd", nullptr,     "Zstandard data", "decompress it with unzstd"},
    {0,   "\x04\x22\x4d\x18", nullptr,     "LZ4 data", "decompress it with unlz4"},
    {8,   "{\"",            nullptr,       "a safetensors file, which holds weights and no graph", EXPORT_OPTIMUM},
    {0,   "\x80\x02",       nullptr,       "a Python pickle, such as a PyTorch checkpoint", EXPORT_TORCH},
    {0,   "\x80\x03",       nullptr,       "a Python pickle", "export the model to ONNX from its framework"},
    {0,   "\x80\x04",       nullptr,       "a Python pickle", "export the model to ONNX from its framework"},
    {0,   "\x80\x05",       nullptr,       "a Python pickle", "export the model to ONNX from its framework"},
    {0,   "\x08\x01\x12",   "serve",       "a TensorFlow SavedModel", CONVERT_TENSORFLOW},
    {0,   "\x0a",           "\x0bPlaceholder", "a TensorFlow graph", CONVERT_TENSORFLOW},
    {0,   "\x89PNG",        nullptr,       "a PNG image", PASS_SAMPLES},
    {0,   "\xff\xd8\xff",   nullptr,       "a JPEG image", PASS_SAMPLES},
    {},
};

// Leading whitespace is skipped before a signature is compared.
static const FileFormat text_formats[] = {
    {0, "{",     "irVersion",  "an ONNX model in JSON", SAVE_BINARY("onnx.load(PATH, format=\"json\")")},
    {0, "{",     "ir_version", "an ONNX model in JSON", SAVE_BINARY("onnx.load(PATH, format=\"json\")")},
    {0, "{",     nullptr,      "a JSON file", "pass the .onnx file"},
    {0, "<",     "ir_version:", "an ONNX model in textual syntax", SAVE_BINARY("onnx.load(PATH, format=\"onnxtxt\")")},
    {0, "<",     "<net ",      "an OpenVINO IR model", USE_SOURCE},
    {0, "<",     nullptr,      "an HTML or XML page", "download the raw file, not the page that shows it"},
    {0, nullptr, "ir_version:", "an ONNX model in protobuf text format", SAVE_BINARY("onnx.load(PATH, format=\"textproto\")")},
    {0, nullptr, nullptr,      "a text file", "pass the binary .onnx file"},
    {},
};
// clang-format on

static const FileFormat *find_format(const FileFormat *formats, const uint8_t *header,
                                     size_t size) {
    for (const FileFormat *entry = formats; entry->description; entry++) {
        size_t length = strlen(default_to_empty(entry->signature));
        if (entry->offset + length <= size &&
            memcmp(header + entry->offset, default_to_empty(entry->signature), length) == 0 &&
            (!entry->marker || memmem(header, size, entry->marker, strlen(entry->marker))))
            return entry;
    }
    return nullptr;
}

static const FileFormat *identify_format(const MappedFile *file) {
    size_t size = file->size < HEADER_SIZE ? file->size : HEADER_SIZE, start = 0;
    bool is_text = size > 0;
    for (size_t i = 0; i < size; i++) is_text &= file->bytes[i] >= ' ' || isspace(file->bytes[i]);
    if (!is_text) return find_format(binary_formats, file->bytes, size);

    if (size >= 3 && memcmp(file->bytes, "\xef\xbb\xbf", 3) == 0) start = 3; // a byte order mark
    while (start < size && isspace(file->bytes[start])) start++;
    return find_format(text_formats, file->bytes + start, size - start);
}

void report_file_format(const SourceFiles *files) {
    const FileFormat *entry =
        files->mappings.count ? identify_format(files->mappings.items[0]) : nullptr;
    if (!entry) return;
    clear_error(files->context);
    fail(files->context, "%s is not an ONNX model that qcc reads: it is %s; %s", files->path,
         entry->description, entry->fix);
}

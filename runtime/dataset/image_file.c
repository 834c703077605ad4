#include "runtime/dataset/image_file.h"

#include "runtime/support/file.h"

#include <errno.h>
#include <libexif/exif-data.h>
#include <limits.h>
#include <math.h>
#include <stb_image.h>
#include <webp/demux.h>

typedef struct Decoder {
    Context *context;
    Arena *arena;
    const char *path;
    ByteString file;
    ByteString exif; // the contents of the EXIF segment or chunk, or empty
} Decoder;

static bool has_signature(ByteString data, size_t offset, const char *signature) {
    size_t length = strlen(signature);
    return data.length >= offset + length && memcmp(data.bytes + offset, signature, length) == 0;
}

static bool check_pixel_count(const Decoder *decoder, ImageSize size) {
    return llabs((int64_t)size.width * size.height) <= MAX_IMAGE_PIXELS ||
           fail(decoder->context, "%s has %d by %d pixels, which exceeds the limit of %d in total",
                decoder->path, size.width, size.height, MAX_IMAGE_PIXELS);
}

// The caller sets errno to 0 before it calls the library.
static bool fail_decoding(const Decoder *decoder, const char *reason) {
    if (errno == ENOMEM) arena_fail_out_of_memory(decoder->arena);
    return fail(decoder->context, "cannot decode %s: %s", decoder->path,
                string_escape(decoder->arena, reason && *reason ? reason : "it is corrupt"));
}

// stb_image ---------------------------------------------------------------------------------------

// Returns the contents of the first chunk of `type`; `bytes` is nullptr if there is none.
static ByteString find_png_chunk(ByteString file, const char *type) {
    enum { SIGNATURE_SIZE = 8, HEADER_SIZE = 8, OVERHEAD = 12 };
    for (size_t offset = SIGNATURE_SIZE, length; offset + OVERHEAD <= file.length;
         offset += length + OVERHEAD) {
        length = exif_get_long((const uint8_t *)file.bytes + offset, EXIF_BYTE_ORDER_MOTOROLA);
        if (length <= file.length - offset - OVERHEAD && has_signature(file, offset + 4, type))
            return (ByteString){.bytes = file.bytes + offset + HEADER_SIZE, .length = length};
    }
    return (ByteString){};
}

// libexif would search a whole file, but stops at a comment or at an XMP segment.
static ByteString find_jpeg_exif(ByteString file) {
    enum { MARKER_SIZE = 2, HEADER_SIZE = 4, START_OF_SCAN = 0xda };
    const uint8_t *bytes = (const uint8_t *)file.bytes;
    size_t offset = MARKER_SIZE;
    while (offset + HEADER_SIZE <= file.length && bytes[offset] == 0xff &&
           bytes[offset + 1] != START_OF_SCAN) {
        if (bytes[offset + 1] == 0xff) { // padding
            offset++;
            continue;
        }
        size_t start = offset + HEADER_SIZE;
        bool is_exif =
            has_signature(file, offset, "\xff\xe1") && has_signature(file, start, "Exif");
        offset += MARKER_SIZE +
                  (size_t)exif_get_short(bytes + offset + MARKER_SIZE, EXIF_BYTE_ORDER_MOTOROLA);
        if (is_exif && start <= offset && offset <= file.length)
            return (ByteString){.bytes = file.bytes + start, .length = offset - start};
    }
    return (ByteString){};
}

static size_t get_gif_palette_size(uint8_t flags) {
    return flags & 0x80 ? (size_t)6 << (flags & 7) : 0;
}

// Counts the complete frames, up to 2. stb_image would decode all of them into memory for that.
static int count_gif_frames(ByteString file) {
    enum { HEADER_SIZE = 13, HEADER_FLAGS = 10, FRAME_HEADER_SIZE = 10 };
    const uint8_t *bytes = (const uint8_t *)file.bytes;
    if (file.length < HEADER_SIZE) return 0;
    size_t offset = HEADER_SIZE + get_gif_palette_size(bytes[HEADER_FLAGS]);
    int count = 0;
    for (; count < 2 && offset + FRAME_HEADER_SIZE < file.length; offset++) {
        bool is_frame = bytes[offset] == ',';
        if (is_frame) // its header, palette and code size
            offset +=
                FRAME_HEADER_SIZE + get_gif_palette_size(bytes[offset + FRAME_HEADER_SIZE - 1]) + 1;
        else if (bytes[offset] == '!') // an extension, and its label
            offset += 2;
        else
            break;
        while (offset < file.length && bytes[offset]) offset += bytes[offset] + 1u; // data blocks
        count += is_frame && offset < file.length;
    }
    return count;
}

// stb_image would fill the missing pixels with zeros.
static bool is_truncated_bmp(ByteString file, ImageSize size) {
    enum { DATA_OFFSET = 10, HEADER_SIZE = 14, CORE_DEPTH = 24, DEPTH = 28, CORE_HEADER_SIZE = 12 };
    const uint8_t *bytes = (const uint8_t *)file.bytes;
    if (file.length < DEPTH + 2) return true;
    bool has_core_header =
        exif_get_long(bytes + HEADER_SIZE, EXIF_BYTE_ORDER_INTEL) == CORE_HEADER_SIZE;
    double depth =
        exif_get_short(bytes + (has_core_header ? CORE_DEPTH : DEPTH), EXIF_BYTE_ORDER_INTEL);
    double row_size = ceil(size.width * depth / 8), padded_row_size = 4 * ceil(row_size / 4);
    // The height is negative if the rows run from the top.
    double data_size = (fabs((double)size.height) - 1) * padded_row_size + row_size;
    return exif_get_long(bytes + DATA_OFFSET, EXIF_BYTE_ORDER_INTEL) + data_size >
           (double)file.length;
}

static bool decode_with_stb(Decoder *decoder, Bitmap *bitmap) {
    ByteString file = decoder->file;
    const uint8_t *bytes = (const uint8_t *)file.bytes;
    int length = (int)file.length;
    ImageSize *size = &bitmap->size;
    // If stbi_info_from_memory fails, decoding fails too, with a more specific error.
    errno = 0;
    if (stbi_info_from_memory(bytes, length, &size->width, &size->height, nullptr) &&
        !check_pixel_count(decoder, *size))
        return false;

    if (has_signature(file, 1, "PNG")) {
        if (stbi_is_16_bit_from_memory(bytes, length)) bitmap->channel_size = 2;
        bitmap->is_animated = find_png_chunk(file, "acTL").bytes;
        decoder->exif = find_png_chunk(file, "eXIf");
    } else if (has_signature(file, 0, "GIF")) {
        int frame_count = count_gif_frames(file);
        if (!frame_count) return fail_decoding(decoder, "it is truncated");
        bitmap->is_animated = frame_count > 1;
    } else if (has_signature(file, 0, "BM")) {
        if (is_truncated_bmp(file, *size)) return fail_decoding(decoder, "it is truncated");
    } else if (has_signature(file, 0, "\xff\xd8")) {
        decoder->exif = find_jpeg_exif(file);
    }
    bitmap->pixels =
        bitmap->channel_size == 2
            ? (uint8_t *)stbi_load_16_from_memory(bytes, length, &size->width, &size->height,
                                                  nullptr, bitmap->channels)
            : stbi_load_from_memory(bytes, length, &size->width, &size->height, nullptr,
                                    bitmap->channels);
    if (!bitmap->pixels) return fail_decoding(decoder, stbi_failure_reason());
    arena_defer(decoder->arena, stbi_image_free, bitmap->pixels);
    return true;
}

// libwebp -----------------------------------------------------------------------------------------

static void delete_demuxer(void *demuxer) {
    WebPDemuxDelete(demuxer);
}

static void delete_webp_decoder(void *webp) {
    WebPAnimDecoderDelete(webp);
}

static bool decode_webp(Decoder *decoder, Bitmap *bitmap) {
    WebPData data = {.bytes = (const uint8_t *)decoder->file.bytes, .size = decoder->file.length};
    errno = 0;
    WebPDemuxer *demuxer = WebPDemux(&data);
    if (!demuxer) return fail_decoding(decoder, nullptr);
    arena_defer(decoder->arena, delete_demuxer, demuxer);
    bitmap->size = (ImageSize){.height = (int)WebPDemuxGetI(demuxer, WEBP_FF_CANVAS_HEIGHT),
                               .width = (int)WebPDemuxGetI(demuxer, WEBP_FF_CANVAS_WIDTH)};
    if (!check_pixel_count(decoder, bitmap->size)) return false;
    bitmap->is_animated = WebPDemuxGetI(demuxer, WEBP_FF_FRAME_COUNT) > 1;
    WebPChunkIterator chunk;
    if (WebPDemuxGetChunk(demuxer, "EXIF", 1, &chunk))
        decoder->exif =
            (ByteString){.bytes = (const char *)chunk.chunk.bytes, .length = chunk.chunk.size};
    WebPDemuxReleaseChunkIterator(&chunk);

    // The decoder for animations reads still images too, and gives RGBA.
    WebPAnimDecoder *webp = WebPAnimDecoderNew(&data, nullptr);
    if (!webp) return fail_decoding(decoder, nullptr);
    arena_defer(decoder->arena, delete_webp_decoder, webp);
    uint8_t *rgba;
    if (!WebPAnimDecoderGetNext(webp, &rgba, &(int){})) return fail_decoding(decoder, nullptr);

    size_t area = (size_t)bitmap->size.height * (size_t)bitmap->size.width;
    bitmap->pixels = arena_alloc(decoder->arena, area, get_pixel_size(bitmap));
    for (size_t i = 0; i < area; i++, rgba += 4) {
        if (bitmap->channels == 3)
            memcpy(bitmap->pixels + 3 * i, rgba, 3);
        else // luma, with stb_image's weights
            bitmap->pixels[i] = (uint8_t)((77 * rgba[0] + 150 * rgba[1] + 29 * rgba[2]) >> 8);
    }
    return true;
}

// Orientation -------------------------------------------------------------------------------------

// Returns the EXIF orientation, from 1 to 8; 1 is upright.
static int read_orientation(Arena *arena, ByteString exif) {
    static const char header[] = "Exif\0"; // which libexif expects, and a chunk usually lacks
    if (!exif.length) return 1;
    if (has_signature(exif, 0, "II") || has_signature(exif, 0, "MM")) {
        char *bytes = NEW_ARRAY(arena, char, sizeof header + exif.length);
        memcpy(mempcpy(bytes, header, sizeof header), exif.bytes, exif.length);
        exif = (ByteString){.bytes = bytes, .length = sizeof header + exif.length};
    }
    errno = 0;
    ExifData *data = exif_data_new_from_data((const uint8_t *)exif.bytes, (unsigned)exif.length);
    const ExifEntry *entry =
        data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
    int orientation = entry && entry->format == EXIF_FORMAT_SHORT && entry->size >= 2
                          ? exif_get_short(entry->data, exif_data_get_byte_order(data))
                          : 1;
    exif_data_unref(data);
    if (errno == ENOMEM) arena_fail_out_of_memory(arena);
    return orientation >= 1 && orientation <= 8 ? orientation : 1;
}

static Bitmap orient_bitmap(Arena *arena, Bitmap stored, int orientation) {
    // The flips apply to the axes of `stored`.
    static const struct {
        bool transposes, flips_rows, flips_columns;
    } transforms[] = {
        [2] = {.flips_columns = true},
        [3] = {.flips_rows = true, .flips_columns = true},
        [4] = {.flips_rows = true},
        [5] = {.transposes = true},
        [6] = {.transposes = true, .flips_rows = true},
        [7] = {.transposes = true, .flips_rows = true, .flips_columns = true},
        [8] = {.transposes = true, .flips_columns = true},
    };
    if (orientation == 1) return stored;
    auto transform = transforms[orientation];
    Bitmap upright = stored;
    if (transform.transposes)
        upright.size = (ImageSize){.height = stored.size.width, .width = stored.size.height};
    size_t pixel_size = get_pixel_size(&stored);
    upright.row_size = (size_t)upright.size.width * pixel_size;
    uint8_t *end = upright.pixels =
        arena_alloc(arena, (size_t)upright.size.height, upright.row_size);
    for (int y = 0; y < upright.size.height; y++) {
        for (int x = 0; x < upright.size.width; x++) {
            int row = transform.transposes ? x : y, column = transform.transposes ? y : x;
            if (transform.flips_rows) row = stored.size.height - 1 - row;
            if (transform.flips_columns) column = stored.size.width - 1 - column;
            end = mempcpy(
                end, stored.pixels + (size_t)row * stored.row_size + (size_t)column * pixel_size,
                pixel_size);
        }
    }
    return upright;
}

bool decode_image(Context *context, Arena *arena, const char *path, int channels, Bitmap *bitmap) {
    MappedFile file;
    errno = 0;
    if (!file_map(context, arena, path, &file)) {
        if (errno == ENOMEM) arena_fail_out_of_memory(arena);
        return false;
    }
    if (file.size > INT_MAX) return fail(context, "cannot decode %s: it is over 2 GiB", path);
    Decoder decoder = {.context = context,
                       .arena = arena,
                       .path = path,
                       .file = {.bytes = (const char *)file.bytes, .length = file.size}};
    *bitmap = (Bitmap){.channels = channels, .channel_size = 1};
    bool is_webp = has_signature(decoder.file, 0, "RIFF") && has_signature(decoder.file, 8, "WEBP");
    if (!(is_webp ? decode_webp : decode_with_stb)(&decoder, bitmap)) return false;
    if (!bitmap->pixels || bitmap->size.height < 1 || bitmap->size.width < 1)
        return fail(context, "cannot decode %s: it has no pixels", path);
    bitmap->row_size = (size_t)bitmap->size.width * get_pixel_size(bitmap);
    *bitmap = orient_bitmap(arena, *bitmap, read_orientation(arena, decoder.exif));
    return true;
}

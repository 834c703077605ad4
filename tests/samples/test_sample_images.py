"""Image samples: decoding matches Pillow, and the preprocessing flags have their effect."""

import json
import struct
import zlib

import numpy as np
import pytest
from onnx import TensorProto
from PIL import ExifTags, Image, ImageOps

from sample_files import (
    PIXELS,
    PLANES,
    assert_reads_as,
    run_calibrate,
    save_order_sensitive_model,
    truncate_file,
    wrap_as_samples,
    write_images,
)
from support.command import calibrate_abs_max
from support.text_models import f32

RAW_PIXELS = ("--normalize", "0..255")
PIXELS_16_BIT = np.random.default_rng(0).integers(0, 1 << 16, (6, 8, 3), np.uint16)


def read_with_pillow(path):
    with Image.open(path) as image:
        return f32(np.asarray(ImageOps.exif_transpose(image).convert("RGB")))[None]


def assert_matches_pillow(directory):
    """Returns qcc's warnings."""
    expected = wrap_as_samples(map(read_with_pillow, sorted(directory.iterdir())))
    model = save_order_sensitive_model(directory.parent, (1, "height", "width", 3))
    assert_reads_as(expected, model, directory, *RAW_PIXELS)
    return json.loads(run_calibrate(model, directory, "--json", *RAW_PIXELS).stdout)["warnings"]


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "images").mkdir()
    return tmp_path / "images"


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        ("bmp", {}),
        ("gif", {}),
        ("png", {}),
        ("webp", {"lossless": True}),
        ("webp", {"quality": 70}),
    ],
)
def test_formats_and_modes(suffix, options, directory):
    image = Image.fromarray(PIXELS[0])
    for mode in ("1", "L", "P", "RGB"):
        image.convert(mode).save(directory / f"{mode}.{suffix}", **options)
    if suffix != "gif":
        image.putalpha(Image.fromarray(PIXELS[1, ..., 0]))
        image.save(directory / f"RGBA.{suffix}", **options)
    assert not assert_matches_pillow(directory)


def test_bmp_with_rows_from_the_top(directory):
    Image.fromarray(PIXELS[0, :, :7]).save(path := directory / "image.bmp")
    data = bytearray(path.read_bytes())
    struct.pack_into("<i", data, 22, -6)  # the height
    path.write_bytes(data)
    assert_matches_pillow(directory)


def test_format_is_detected_from_the_contents(directory):
    Image.fromarray(PIXELS[0]).save(directory / "image.jpg", "WEBP")
    assert_matches_pillow(directory)


def test_webp_fills_a_gray_input_as_png_does(directory, tmp_path):
    model = save_order_sensitive_model(tmp_path, (1, 1, 6, 8))
    tables = []
    for name in ("image.png", "image.webp"):
        Image.fromarray(PIXELS[0]).save(directory / name, lossless=True)
        tables.append(calibrate_abs_max(model, "--calib", directory / name, *RAW_PIXELS))
    assert tables[0] == tables[1]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_exif_orientation(suffix, directory):
    """Uniform gray blocks of 8 by 8 pixels are decoded alike by every JPEG decoder."""
    image = Image.fromarray(np.kron(PIXELS[0, :2, :3, 0], np.ones((8, 8), np.uint8)))
    for orientation in range(10):
        exif = Image.Exif()
        exif.endian = "<>"[orientation % 2]
        exif[ExifTags.Base.Orientation] = orientation
        image.save(directory / f"{orientation}.{suffix}", exif=exif, quality=100, lossless=True)
    assert_matches_pillow(directory)


def test_exif_orientation_after_other_jpeg_segments(directory):
    image = Image.fromarray(np.kron(PIXELS[0, :2, :3, 0], np.ones((8, 8), np.uint8)))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.save(path := directory / "image.jpg", exif=exif, quality=100)
    data, segments = path.read_bytes(), b""
    for marker, body in [(0xE1, b"http://ns.adobe.com/xap/1.0/\0<x/>"), (0xFE, b"a comment")]:
        segments += struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body
    path.write_bytes(data[:2] + segments + data[2:])
    assert read_with_pillow(path).shape == (1, 24, 16, 3)
    assert_matches_pillow(directory)


@pytest.mark.parametrize("suffix", ["gif", "png", "webp"])
def test_animation_gives_its_first_frame_and_a_warning(suffix, directory):
    first, *others = map(Image.fromarray, PIXELS)
    first.save(directory / f"image.{suffix}", save_all=True, append_images=others)
    (warning,) = assert_matches_pillow(directory)
    assert "after its first frame" in warning


@pytest.mark.parametrize("suffix", ["bmp", "gif", "jpg", "png", "webp"])
def test_truncated_image_is_rejected(suffix, tmp_path):
    Image.fromarray(PIXELS[0]).save(tmp_path / f"image.{suffix}")
    model, path = (
        save_order_sensitive_model(tmp_path, (1, 6, 8, 3)),
        truncate_file(tmp_path / f"image.{suffix}"),
    )
    assert "cannot decode" in run_calibrate(model, path, *RAW_PIXELS, status=1).stderr


# 16 bits


def write_16_bit_rgb_png(path, pixels):
    """Pillow writes 16 bits only in gray."""
    height, width, _ = pixels.shape
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    header = struct.pack(">IIBBBBB", width, height, 16, 2, 0, 0, 0)
    data = b"\x89PNG\r\n\x1a\n"
    for chunk in (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"):
        data += struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    path.write_bytes(data)
    return path


@pytest.mark.parametrize(
    ("element", "flags", "expected"),
    [
        (TensorProto.FLOAT, "--normalize 0..1", f32(PIXELS_16_BIT / 65535)),
        (TensorProto.FLOAT, "--normalize 0..255", f32(PIXELS_16_BIT / 257)),
        (TensorProto.FLOAT, "--normalize 0..65535", f32(PIXELS_16_BIT)),
        (TensorProto.UINT16, "", PIXELS_16_BIT),
        (TensorProto.UINT8, "", np.round(PIXELS_16_BIT / 257).astype(np.uint8)),
    ],
    ids=["unit", "8-bit scale", "16-bit scale", "u16", "u8"],
)
def test_16_bit_rgb(element, flags, expected, tmp_path):
    path = write_16_bit_rgb_png(tmp_path / "image.png", PIXELS_16_BIT)
    model = save_order_sensitive_model(tmp_path, (1, 6, 8, 3), element)
    assert_reads_as(wrap_as_samples([expected[None]]), model, path, *flags.split())


@pytest.mark.parametrize(("flags", "factor"), [("", 1), ("--normalize 0..65535", 257)])
def test_8_bit_image_for_a_u16_input(flags, factor, tmp_path):
    Image.fromarray(PIXELS[0]).save(path := tmp_path / "image.png")
    model = save_order_sensitive_model(tmp_path, (1, 6, 8, 3), TensorProto.UINT16)
    assert_reads_as(
        wrap_as_samples([PIXELS[:1].astype(np.uint16) * factor]), model, path, *flags.split()
    )


def test_16_bit_gray_keeps_its_low_bits_when_it_is_resized(tmp_path):
    Image.fromarray(np.full((12, 16), 200, np.uint16)).save(tmp_path / "image.png")
    expected = np.full((1, 1, 10, 8), 114 * 257, np.float32)
    expected[:, :, 2:8] = 200
    flags = ("--normalize", "0..65535", "--image-fit", "letterbox")
    model = save_order_sensitive_model(tmp_path, expected.shape)
    assert_reads_as(wrap_as_samples([expected]), model, tmp_path / "image.png", *flags)


# Preprocessing

IMAGENET = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).reshape(2, 3, 1, 1)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--normalize 0..255", PLANES),
        ("--normalize 0..1", PLANES / 255),
        ("--normalize -1..1", PLANES / 127.5 - 1),
        ("--normalize imagenet", (PLANES / 255 - IMAGENET[0]) / IMAGENET[1]),
        ("--normalize 100/50", (PLANES - 100.0) / 50),
        ("--normalize 0..255 --image-colors bgr", PLANES[:, ::-1]),
        ("--normalize 0..255", PIXELS),
        ("--normalize 0..255 --image-layout nhwc", PIXELS),
    ],
    ids=lambda value: value if isinstance(value, str) else str(value.shape[1]),
)
def test_pixel_normalization_and_layout(flags, expected, tmp_path):
    model = save_order_sensitive_model(tmp_path, (1, *expected.shape[1:]))
    assert_reads_as(
        wrap_as_samples(f32(expected)[:, None]), model, write_images(tmp_path), *flags.split()
    )


def test_u8_pixels_are_batched(tmp_path):
    model = save_order_sensitive_model(tmp_path, (2, 6, 8, 3), TensorProto.UINT8)
    assert_reads_as(wrap_as_samples(PIXELS.reshape(2, 2, 6, 8, 3)), model, write_images(tmp_path))


def test_gray_images_fill_three_channels(tmp_path):
    expected = f32(PLANES[:, None, [0, 0, 0]])
    model, path = (
        save_order_sensitive_model(tmp_path, (1, 3, 6, 8)),
        write_images(tmp_path, PIXELS[..., 0]),
    )
    assert_reads_as(wrap_as_samples(expected), model, path, "--normalize", "0..255")


@pytest.mark.parametrize(
    ("flags", "suffix", "message"),
    [
        (
            "--image-fit resize",
            "png",
            "f32[1, 3, 4, 4] (NCHW, RGB); the first ranges from 0 to 200",
        ),
        ("--image-fit crop", "png", "from 200 to 200"),
        ("--image-fit letterbox", "png", "from 0 to 200"),
        ("--image-fit crop", "jpg", "from 200 to 200"),
    ],
)
def test_image_fit_modes(flags, suffix, message, tmp_path):
    """For crop, only the central square is bright; otherwise the right half is."""
    image = np.zeros((16, 80, 3), np.uint8)
    image[:, 32:48] = 200
    if "crop" not in flags:
        image[:, 40:], image[:, :40] = 200, 0
    model, path = (
        save_order_sensitive_model(tmp_path, (1, 3, "h", "w")),
        write_images(tmp_path, [image], suffix),
    )
    process = run_calibrate(
        model, path, "--normalize", "0..255", "--image-size", "4x4", *flags.split()
    )
    assert message in process.stderr


def test_letterbox_pads_with_gray(tmp_path):
    expected = np.full((1, 3, 10, 8), 114, np.float32)
    expected[0, :, 2:8] = 30
    model = save_order_sensitive_model(tmp_path, expected.shape)
    path = write_images(tmp_path, [np.full((12, 16, 3), 30, np.uint8)])
    flags = ("--normalize", "0..255", "--image-fit", "letterbox")
    assert_reads_as(wrap_as_samples([expected]), model, path, *flags)


@pytest.mark.parametrize(
    ("shape", "flags", "status", "message"),
    [
        ((1, 3, 6, 8), "", 2, "--normalize 0..1"),
        ((1, 3, 6, 8), "--normalize 1,2/3", 2, "found '1,2/3' for 3 channels"),
        ((1, 3, 6, 8), "--normalize 0..1 --image-size 9x9", 2, "is incompatible with `x`"),
        ((1, 3, 6, 3), "--normalize 0..1", 2, "--image-layout"),
        ((1, 3, "h", "w"), "--normalize 0..1 --image-fit crop", 2, "needs --image-size"),
        ((1, 144), "--normalize 0..1", 1, "rank 3 or 4"),
    ],
)
def test_invalid_image_flags_are_rejected(shape, flags, status, message, tmp_path):
    process = run_calibrate(
        save_order_sensitive_model(tmp_path, shape),
        write_images(tmp_path),
        *flags.split(),
        status=status,
    )
    assert message in process.stderr


def test_error_names_a_corrupt_image(tmp_path):
    path = truncate_file(write_images(tmp_path) / "2/image.png")
    process = run_calibrate(
        save_order_sensitive_model(tmp_path, (1, 3, 6, 8)), path, "--normalize", "0..1", status=1
    )
    assert "cannot decode" in process.stderr and "2/image.png" in process.stderr

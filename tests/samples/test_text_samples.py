"""Text as samples, and the inputs that qcc derives from the tokens."""

import json

import numpy as np
import pytest

from sample_files import assert_reads_as, calibrate_to_bytes, run_calibrate, write_npz
from support.command import save_model, save_samples
from support.graph_builder import build_matmul_model
from support.language_models import (
    END_ID,
    HEAD_COUNT,
    HEAD_SIZE,
    PADDING_ID,
    START_ID,
    VOCABULARY_SIZE,
    build_decoder,
    build_encoder,
    build_fused_decoder,
    draw_word_ids,
    format_words,
    write_tokenizer,
)
from support.merged_decoder import build_merged_decoder, create_random_weights, list_cache_names

SHORT_WINDOWS = ("-D", "text_length=8")
LINES = [draw_word_ids(count, seed=count) for count in (3, 5, 20)]
MERGED_WEIGHTS = create_random_weights(1, 64, VOCABULARY_SIZE, 32)
CARRY = ("--carry", "present*=past_key_values*")


def save_with_tokenizer(model, directory, adds_special_tokens=False):
    write_tokenizer(directory, adds_special_tokens)
    return save_model(model, directory / "model.onnx")


def write_text(directory, text, name="text.txt", encoding="utf-8"):
    (directory / name).write_bytes(text.encode(encoding))
    return directory / name


def create_caches(names, *shape):
    return {name: np.zeros(shape, np.float32) for name in names}


def create_uncached_sample(rows):
    ids = np.array(rows)
    positions = np.broadcast_to(np.arange(ids.shape[1]), ids.shape)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": positions}


def create_decoder_sample(rows):
    names = ["past_key_values.0.key", "past_key_values.0.value"]
    return create_uncached_sample(rows) | create_caches(names, len(rows), HEAD_COUNT, 0, HEAD_SIZE)


def create_fused_sample(rows):
    names = [f"past_key_values.{layer}.{kind}" for layer in (0, 1) for kind in ("key", "value")]
    ids = np.array(rows)
    caches = create_caches(names, len(rows), 1, 0, HEAD_SIZE)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)} | caches


def create_merged_sample(rows):
    caches = create_caches([f"past.{n}" for n in list_cache_names(MERGED_WEIGHTS)], 1, 1, 0, 64)
    return {"input_ids": np.array(rows), "use_cache": np.array([False])} | caches


def create_encoder_sample(rows):
    ids = np.array(rows)
    mask = (ids != PADDING_ID).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


DECODERS = {
    "decomposed": (build_decoder, create_decoder_sample),
    "uncached": (lambda: build_decoder(has_cache=False), create_uncached_sample),
    "fused": (build_fused_decoder, create_fused_sample),
    "merged": (lambda: build_merged_decoder(MERGED_WEIGHTS), create_merged_sample),
}


@pytest.mark.parametrize("kind", DECODERS)
def test_decoder_reads_windows_of_text_or_tokens_alone(kind, tmp_path):
    build, create_sample = DECODERS[kind]
    model = save_with_tokenizer(build(), tmp_path)
    ids = draw_word_ids(27)
    windows = np.reshape(ids[:24], (3, 1, 8))
    complete = save_samples([create_sample(window) for window in windows], tmp_path / "complete")
    expected = calibrate_to_bytes(model, complete)
    text = write_text(tmp_path, f"{format_words(ids[:5])}\n{format_words(ids[5:])}")
    assert calibrate_to_bytes(model, text, *SHORT_WINDOWS) == expected
    assert calibrate_to_bytes(model, write_npz(tmp_path, input_ids=windows)) == expected


def test_windows_are_spread_and_start_with_the_special_prefix(tmp_path):
    model = save_with_tokenizer(build_decoder(), tmp_path, adds_special_tokens=True)
    ids = draw_word_ids(42)
    samples = [create_decoder_sample([[START_ID, *ids[i : i + 7]]]) for i in (0, 21)]
    text = write_text(tmp_path, format_words(ids))
    assert_reads_as(samples, model, text, *SHORT_WINDOWS, "--max-samples", 2)


def test_long_file_gives_evenly_spaced_excerpts(tmp_path):
    model = save_with_tokenizer(build_decoder(), tmp_path)
    ids = [10 + token_id % 80 for token_id in draw_word_ids(60_000)]  # 4 characters each
    samples = [create_decoder_sample([ids[i + 1 : i + 9]]) for i in (0, 20_000, 40_000)]
    text = write_text(tmp_path, format_words(ids) + " ")
    assert_reads_as(samples, model, text, *SHORT_WINDOWS, "--max-samples", 3)


@pytest.mark.parametrize("has_logits", [False, True])
def test_encoder_reads_truncated_lines_with_special_tokens(has_logits, tmp_path):
    write_tokenizer(tmp_path, adds_special_tokens=True)
    (tmp_path / "onnx").mkdir()
    model = save_model(build_encoder(has_logits=has_logits), tmp_path / "onnx/model.onnx")
    samples = [create_encoder_sample([[START_ID, *line[:6], END_ID]]) for line in LINES]
    text = write_text(tmp_path, "\n".join(map(format_words, LINES)))
    assert_reads_as(samples, model, text, *SHORT_WINDOWS)


def test_fixed_shape_is_padded(tmp_path):
    model = save_with_tokenizer(build_encoder((2, 6)), tmp_path)
    rows = [[*line, *[PADDING_ID] * 6][:6] for line in LINES]
    samples = [create_encoder_sample(rows[:2]), create_encoder_sample([rows[2], rows[0]])]
    assert_reads_as(samples, model, write_text(tmp_path, "\n".join(map(format_words, LINES))))


@pytest.mark.parametrize(
    ("name", "encoding"), [("a.txt", "utf-16"), ("a.TXT", "utf-8-sig"), ("a.jsonl", "utf-8-sig")]
)
def test_encodings_and_blank_lines_do_not_matter(name, encoding, tmp_path):
    tokenizer = write_tokenizer(tmp_path).rename(tmp_path / "other.json")
    model = save_model(build_encoder(), tmp_path / "model.onnx")
    lines = [format_words(line) for line in LINES]
    if name.endswith("jsonl"):
        lines = [json.dumps({"id": 1, "text": line}) for line in [*lines, ""]]
    text = write_text(tmp_path, "\r\n \r\n".join(lines) + "\r\n", name, encoding)
    samples = [create_encoder_sample([line]) for line in LINES]
    assert_reads_as(samples, model, text, "--tokenizer", tokenizer)


def test_positions_skip_padding_and_follow_a_supplied_cache(tmp_path):
    model = save_model(build_decoder(), tmp_path / "model.onnx")
    padded = create_decoder_sample([[3, 3, 7, 8]])
    padded |= {"attention_mask": [[0, 0, 1, 1]], "position_ids": [[0, 0, 0, 1]]}
    cached = {name: np.ones((1, HEAD_COUNT, 3, HEAD_SIZE), "f") for name in list(padded)[3:]}
    cached |= {"input_ids": [[9]], "attention_mask": [[1, 1, 1, 1]], "position_ids": [[3]]}
    partial = [
        {name: padded[name] for name in ("input_ids", "attention_mask")},
        {name: cached[name] for name in list(cached)[:3]},
    ]
    assert_reads_as([padded, cached], model, save_samples(partial, tmp_path / "partial"))


def test_one_token_decoder_reads_text_with_carry(tmp_path):
    model = save_with_tokenizer(build_decoder(("batch", 1)), tmp_path)
    ids = draw_word_ids(16)
    text = write_text(tmp_path, format_words(ids))
    assert "pass --carry" in run_calibrate(model, text, status=2).stderr
    samples = [
        (create_decoder_sample([[0]]) if index % 8 == 0 else {})
        | {
            "input_ids": [[token_id]],
            "attention_mask": [[1] * (index % 8 + 1)],
            "position_ids": [[index % 8]],
        }
        for index, token_id in enumerate(ids)
    ]
    expected = calibrate_to_bytes(model, save_samples(samples, tmp_path / "steps"), *CARRY)
    assert calibrate_to_bytes(model, text, *CARRY, *SHORT_WINDOWS) == expected


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a.txt", b" \n\n", "the file holds no text"),
        ("a.txt", b"caf\xe9 au lait", "save it as UTF-8"),
        ("a.jsonl", b'{"text": "w5"}\n{"text":', "line 2: expected a JSON object"),
        ("a.jsonl", b'{"prompt": "w5"}', 'a string in "text"; found the keys ["prompt"]'),
    ],
)
def test_invalid_text_is_rejected(name, contents, message, tmp_path):
    model = save_with_tokenizer(build_encoder(), tmp_path)
    (tmp_path / name).write_bytes(contents)
    assert message in run_calibrate(model, tmp_path / name, status=1).stderr


def test_missing_requirements_are_named(tmp_path, monkeypatch):
    text = write_text(tmp_path, "w5 w6")
    (tmp_path / "onnx").mkdir()
    model = save_model(build_matmul_model(np.eye(4, dtype="f")), tmp_path / "onnx/model.onnx")
    assert "such as `input_ids`" in run_calibrate(model, text, status=2).stderr
    save_model(build_encoder(), model)
    assert "pass --tokenizer" in run_calibrate(model, text, status=2).stderr
    stderr = run_calibrate(model, text, "--tokenizer", text, status=1).stderr
    assert "is not a valid tokenizer.json" in stderr
    write_tokenizer(tmp_path)
    monkeypatch.setenv("QCC_PYTHON", str(tmp_path / "missing"))
    assert "Set QCC_PYTHON" in run_calibrate(model, text, status=1).stderr

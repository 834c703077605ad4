"""Pretrained language models, each cached as .cache/bench/language/NAME/{float/,*.txt}."""

import gzip
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download, snapshot_download
from safetensors.numpy import load_file

from bench import pytorch
from bench.workloads import CACHE, get_cached_directory
from support.command import save_model
from support.merged_decoder import Weights, build_merged_decoder, build_unmerged_decoder

SMOLLM2, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"
DEVILS_DICTIONARY = Path("/usr/share/dictd/devil.dict.dz")
JARGON_FILE = Path("/usr/share/dictd/jargon.dict.dz")
CALIBRATION_EXCERPT_COUNT, EVALUATION_EXCERPT_COUNT = 32, 8
EXCERPT_WORD_COUNT = 192  # a little over 256 tokens


def export_smollm2(output_directory: Path) -> None:
    patterns = ["config.json", "generation_config.json", "tokenizer*.json", "model.safetensors"]
    pytorch.run_module(
        "onnxruntime_genai.models.builder",
        *("--input", snapshot_download(SMOLLM2, allow_patterns=patterns)),
        *("--output", output_directory, "--cache_dir", output_directory / "cache"),
        *("--precision", "fp32", "--execution_provider", "cpu"),
        *("--extra_options", "hf_token=false"),
    )


def export_gpt2(build_model: Callable[[Weights], onnx.ModelProto], output_directory: Path) -> None:
    tensors = load_file(hf_hub_download(GPT2, "model.safetensors"))
    weights = {name: array for name, array in tensors.items() if ".attn.bias" not in name}
    save_model(build_model(weights), output_directory / "model.onnx")
    shutil.copyfile(hf_hub_download(GPT2, "tokenizer.json"), output_directory / "tokenizer.json")


@dataclass
class Recipe:
    export_model: Callable[[Path], None]  # writes model.onnx and tokenizer.json
    book: Path


RECIPES = {
    "smollm2": Recipe(export_smollm2, DEVILS_DICTIONARY),
    "gpt2": Recipe(partial(export_gpt2, build_unmerged_decoder), JARGON_FILE),
    "gpt2-merged": Recipe(partial(export_gpt2, build_merged_decoder), JARGON_FILE),
}


def select_excerpts(text: str, excerpt_count: int) -> str:
    """Joins `excerpt_count` evenly spaced excerpts of `text`."""
    words = text.split()
    starts = np.linspace(0, len(words) - EXCERPT_WORD_COUNT, excerpt_count, dtype=int)
    return " ".join(" ".join(words[start : start + EXCERPT_WORD_COUNT]) for start in starts)


def prepare_language_workload(name: str) -> Path:
    """calib.txt is from the first half of the book, and eval.txt from the second."""

    def populate_directory(directory: Path) -> None:
        (directory / "float").mkdir()
        RECIPES[name].export_model(directory / "float")
        text = gzip.decompress(RECIPES[name].book.read_bytes()).decode()
        first_half, second_half = text[: len(text) // 2], text[len(text) // 2 :]
        (directory / "calib.txt").write_text(select_excerpts(first_half, CALIBRATION_EXCERPT_COUNT))
        (directory / "eval.txt").write_text(select_excerpts(second_half, EVALUATION_EXCERPT_COUNT))

    return get_cached_directory(CACHE / "language" / name, populate_directory)

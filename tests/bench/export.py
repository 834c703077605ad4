"""Exports Hugging Face models with PyTorch, each to DIRECTORY/{model.onnx,calib/,eval/}.

It is a separate command because only it needs PyTorch, and only until the models are cached.
"""

import argparse
import gzip
import importlib.resources
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from bench.speech import SAMPLE_RATE, SENTENCES, WHISPER, synthesize_sentence
from support.command import save_samples
from support.graph_builder import Sample

BOOK = Path("/usr/share/dictd/devil.dict.dz")
SAMPLE_COUNTS = {"calib": 12, "eval": 8}
IMAGE_SIZE = 224
IMAGE_FILES = {
    "calib": [
        ("sklearn", "datasets/images/china.jpg"),
        ("skimage", "data/astronaut.png"),
        ("skimage", "data/rocket.jpg"),
        ("skimage", "data/camera.png"),
        ("skimage", "data/coins.png"),
        ("sklearn", "datasets/images/flower.jpg"),
    ],
    "eval": [
        ("skimage", "data/chelsea.png"),
        ("skimage", "data/coffee.png"),
        ("skimage", "data/motorcycle_left.png"),
        ("skimage", "data/clock_motion.png"),
    ],
}


def crop_images(split: str) -> Iterator[Image.Image]:
    """Yields seeded random square crops of IMAGE_FILES[split]."""
    rng = np.random.default_rng(0)
    for index in range(SAMPLE_COUNTS[split]):
        package, path = IMAGE_FILES[split][index % len(IMAGE_FILES[split])]
        image = Image.open(str(importlib.resources.files(package) / path)).convert("RGB")
        side = int(min(image.size) * rng.uniform(0.65, 1.0))
        left, top = (int(rng.integers(extent - side + 1)) for extent in image.size)
        crop = image.crop((left, top, left + side, top + side))
        yield crop.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BICUBIC)


def create_image_samples(repository: str, split: str) -> Iterator[Sample]:
    processor = transformers.AutoImageProcessor.from_pretrained(repository)
    mean, deviation = np.float32(processor.image_mean), np.float32(processor.image_std)
    for image in crop_images(split):
        pixels = (np.asarray(image, np.float32) / 255 - mean) / deviation
        yield {"pixel_values": np.ascontiguousarray(pixels.transpose(2, 0, 1)[None])}


def create_speech_samples(repository: str, split: str) -> Iterator[Sample]:
    extractor = transformers.AutoFeatureExtractor.from_pretrained(repository)
    name = extractor.model_input_names[0]
    for sentence in SENTENCES[split]:
        speech = synthesize_sentence(sentence)
        yield {name: extractor(speech, sampling_rate=SAMPLE_RATE, return_tensors="np")[name]}


def create_translation_samples(repository: str, split: str) -> Iterator[Sample]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    for sentence in SENTENCES[split]:
        encoding = tokenizer(f"translate English to German: {sentence}", return_tensors="np")
        yield {name: encoding[name] for name in ("input_ids", "attention_mask")}


def create_passage_samples(repository: str, split: str) -> Iterator[Sample]:
    """Yields passages of 64 to 128 tokens. Each split uses a different half of BOOK."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    words = gzip.decompress(BOOK.read_bytes()).decode().split()
    half_length, count = len(words) // 2, SAMPLE_COUNTS[split]
    offset = half_length if split == "eval" else 0
    for index, length in enumerate(np.linspace(64, 128, count, dtype=int)):
        start = offset + half_length * (index + 1) // (count + 1)
        text = " ".join(words[start : start + length])
        encoding = tokenizer(text, truncation=True, max_length=int(length), return_tensors="np")
        yield {name: encoding[name] for name in ("input_ids", "attention_mask")}


def create_unmasked_samples(repository: str, split: str) -> Iterator[Sample]:
    for sample in create_passage_samples(repository, split):
        yield {"input_ids": sample["input_ids"]}


def load_base_model(repository: str) -> Any:
    return transformers.AutoModel.from_pretrained(repository, dtype=torch.float32)


def load_encoder(repository: str) -> Any:
    return load_base_model(repository).get_encoder()


def load_causal_model(repository: str) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(
        repository, dtype=torch.float32, use_cache=False
    )


@dataclass
class Recipe:
    repository: str
    create_samples: Callable[[str, str], Iterator[Sample]]
    load_model: Callable[[str], Any] = load_base_model
    output_names: tuple[str, ...] = ("last_hidden_state",)
    has_dynamic_length: bool = False  # axis 1 of every input


RECIPES = {
    "whisper_encoder": Recipe(WHISPER, create_speech_samples, load_encoder),
    "flan_t5_encoder": Recipe(
        "google/flan-t5-small", create_translation_samples, load_encoder, has_dynamic_length=True
    ),
    "dinov2": Recipe(
        "facebook/dinov2-small",
        create_image_samples,
        output_names=("last_hidden_state", "pooler_output"),
    ),
    "distilgpt2": Recipe(
        "distilbert/distilgpt2",
        create_unmasked_samples,
        load_causal_model,
        output_names=("logits",),
        has_dynamic_length=True,
    ),
    "roberta": Recipe("FacebookAI/roberta-base", create_passage_samples, has_dynamic_length=True),
    "mpnet": Recipe(
        "sentence-transformers/all-mpnet-base-v2", create_passage_samples, has_dynamic_length=True
    ),
    "vit": Recipe("google/vit-base-patch16-224", create_image_samples),
    "wav2vec2": Recipe(
        "facebook/wav2vec2-base-960h", create_speech_samples, has_dynamic_length=True
    ),
    "detr": Recipe("facebook/detr-resnet-50", create_image_samples),
}


def export_model(recipe: Recipe, directory: Path) -> None:
    samples = {
        split: list(recipe.create_samples(recipe.repository, split)) for split in SAMPLE_COUNTS
    }
    example = samples["calib"][0]

    class PositionalModel(torch.nn.Module):  # type: ignore[misc,unused-ignore]
        """Takes the arrays of a sample in order, and returns only `recipe.output_names`."""

        def __init__(self) -> None:
            super().__init__()
            self.model = recipe.load_model(recipe.repository)

        def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
            outputs = self.model(**dict(zip(example, inputs, strict=True)))
            return [outputs[name] for name in recipe.output_names]

    for split, split_samples in samples.items():
        save_samples(split_samples, directory / split)
    dynamic_shapes = tuple({1: torch.export.Dim.DYNAMIC} for _ in example)
    with torch.no_grad():
        torch.onnx.export(
            PositionalModel().eval(),
            tuple(torch.from_numpy(array) for array in example.values()),
            directory / "model.onnx",
            input_names=list(example),
            output_names=list(recipe.output_names),
            dynamic_shapes=(dynamic_shapes,) if recipe.has_dynamic_length else None,
            external_data=False,
            verbose=False,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=RECIPES)
    parser.add_argument("directory", type=Path)
    flags = parser.parse_args()
    export_model(RECIPES[flags.name], flags.directory)


if __name__ == "__main__":
    main()

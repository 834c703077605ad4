"""The models to measure on, each cached as .cache/bench/NAME/{model.onnx,calib/,eval/}."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import onnx
import onnxruntime

from bench import generated, pytorch, trained
from support.command import ROOT, save_model, save_samples
from support.graph_builder import Feed, draw_samples

CACHE = ROOT / ".cache/bench"
SAMPLE_COUNT = 64

ModelBuilder = Callable[[], tuple[onnx.ModelProto, Feed]]

GENERATED: dict[str, ModelBuilder] = {
    "encoder": lambda: generated.build_transformer(12, 768, 3072, 30522),  # as large as BERT-base
    "deep": lambda: generated.build_transformer(200, 64, 64, 256),  # 6,002 nodes
    "deep10": lambda: generated.build_transformer(2000, 64, 64, 256),  # 60,002 nodes
    "resnet50": generated.build_resnet50,
}
LARGE_LAYERS = {"llm": 14, "llm3": 45}  # 3.1 and 9.3 GB
TRAINED: dict[str, ModelBuilder] = {
    name: getattr(trained, f"load_{name}")
    for name in ("ocr", "vad", "resnet18", "minilm", "distilbert", "detector", "mobilenet")
}
# The rules are not tuned on these models, so they show whether the defaults generalize.
HELD_OUT = "roberta", "mpnet", "vit", "wav2vec2", "detr"
EXPORTED = "whisper_encoder", "flan_t5_encoder", "dinov2", "distilgpt2", *HELD_OUT  # see export.py
PRETRAINED = *TRAINED, *EXPORTED


def get_cached_directory(directory: Path, populate: Callable[[Path], None]) -> Path:
    """Populates `directory` if it is missing, and renames it into place when it is complete."""
    if not directory.exists():
        print(f"bench: preparing {directory.relative_to(ROOT)}", file=sys.stderr)
        partial_directory = directory.with_suffix(".partial")
        shutil.rmtree(partial_directory, ignore_errors=True)
        partial_directory.mkdir(parents=True)
        populate(partial_directory)
        partial_directory.rename(directory)
    return directory


def build_large_model(name: str, directory: Path) -> tuple[onnx.ModelProto, Feed]:
    with (directory / "model.onnx.data").open("wb") as data:
        g = generated.LargeGraph(data, "model.onnx.data")
        return generated.build_transformer(LARGE_LAYERS[name], 2048, 8192, 32000, g)


def prepare_workload(name: str) -> Path:
    def populate_directory(directory: Path) -> None:
        if name in EXPORTED:
            pytorch.run_module("bench.export", name, directory)
            return
        model, feed = (
            build_large_model(name, directory)
            if name in LARGE_LAYERS
            else (GENERATED | TRAINED)[name]()
        )
        save_model(model, directory / "model.onnx")
        for seed, part in enumerate(("calib", "eval")):
            save_samples(draw_samples(feed, SAMPLE_COUNT, seed), directory / part)

    return get_cached_directory(CACHE / name, populate_directory)


def prepare_calibration_set(name: str, count: int = SAMPLE_COUNT) -> Path:
    """Returns a directory of `count` samples, repeating the workload's samples as needed."""
    calib = prepare_workload(name) / "calib"

    def populate_directory(directory: Path) -> None:
        for index in range(count):
            (directory / f"{index:04}.npz").hardlink_to(calib / f"{index % SAMPLE_COUNT:04}.npz")

    return (
        calib
        if count == SAMPLE_COUNT
        else get_cached_directory(calib.with_name(f"calib{count}"), populate_directory)
    )


def preprocess_model(name: str) -> Path:
    """Returns the model as the other quantizers need it: at opset 13 or later, and folded."""
    original = prepare_workload(name) / "model.onnx"

    def populate_directory(directory: Path) -> None:
        model = onnx.load(original)
        if next(item.version for item in model.opset_import if not item.domain) < 13:
            model = onnx.version_converter.convert_version(model, 13)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(directory / "model.onnx")
        options.log_severity_level = 4
        onnxruntime.InferenceSession(model.SerializeToString(), options)
        model = onnx.load(directory / "model.onnx")
        used = [item for item in model.opset_import if not item.domain]
        del model.opset_import[:]
        model.opset_import.extend(used)
        save_model(model, directory / "model.onnx")

    return get_cached_directory(original.with_name("prepared"), populate_directory) / "model.onnx"

"""How the cost of `--bits 4` with samples grows with a decoder's depth, width and sample count."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench import generated
from bench.workloads import CACHE, get_cached_directory
from support.command import save_model, save_samples
from support.graph_builder import draw_samples

WINDOW_LENGTH = 256


@dataclass
class Row:
    layer_count: int
    width: int
    intermediate_width: int
    vocabulary_size: int
    window_count: int

    def prepare_model(self) -> Path:
        sizes = self.layer_count, self.width, self.intermediate_width, self.vocabulary_size

        def populate_directory(directory: Path) -> None:
            with (directory / "model.onnx.data").open("wb") as data:
                model = generated.build_llama(*sizes, generated.LargeGraph(data, "model.onnx.data"))
            save_model(model, directory / "model.onnx")

        name = "-".join(map(str, ("llama", *sizes)))
        return get_cached_directory(CACHE / name, populate_directory) / "model.onnx"

    def build_flags(self) -> list[str]:
        def draw_window(rng: np.random.Generator) -> dict[str, np.ndarray]:
            return {"input_ids": rng.integers(0, self.vocabulary_size, (1, WINDOW_LENGTH))}

        def populate_directory(directory: Path) -> None:
            save_samples(draw_samples(draw_window, self.window_count), directory / "calib")

        directory = self.prepare_model().with_name(f"windows{self.window_count}")
        calib = get_cached_directory(directory, populate_directory) / "calib"
        return ["--bits", "4", "-j1", "--calib", str(calib)]


# The 7b rows have the widths of Llama 2 7B.
ROWS = {
    "llama-narrow-4": Row(4, 512, 1376, 1024, 4),
    "llama-narrow-32": Row(32, 512, 1376, 1024, 4),
    "llama-wide-2": Row(2, 1024, 2752, 1024, 4),
    "llama-wide-16": Row(16, 1024, 2752, 1024, 4),
    "llama-7b-block": Row(1, 4096, 11008, 1024, 10),
    "llama-7b-vocabulary": Row(1, 4096, 11008, 32000, 2),
}

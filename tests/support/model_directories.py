"""Small model directories, with an encoder and a decoder whose inputs differ."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx

from support.graph_builder import Graph, Sample, draw_gaussian

WIDTH = 128
INPUT_NAMES = {"encoder": "features", "decoder": "state"}


def build_part(part: str, width: int = WIDTH) -> onnx.ModelProto:
    """The name of each node starts with `part`."""
    g = Graph(f"{part}/", seed=sum(part.encode()))
    hidden = g.op("Relu", g.linear(g.input(INPUT_NAMES[part], (1, width)), width, width))
    g.output(g.linear(hidden, width, width, out=f"{part}_output"), (1, width))
    return g.build_model()


def draw_part_samples(part: str, count: int = 8) -> list[Sample]:
    rng = np.random.default_rng(0)
    return [{INPUT_NAMES[part]: draw_gaussian(rng, (1, WIDTH))} for _ in range(count)]


def write_files(directory: Path, files: Mapping[str, str | onnx.ModelProto]) -> Path:
    for name, contents in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(contents, str):
            path.write_bytes(contents.encode())
        else:
            onnx.save(contents, path)
    return directory


def write_optimum_directory(directory: Path) -> Path:
    graphs = {f"{part}_model.onnx": build_part(part) for part in INPUT_NAMES}
    return write_files(directory, {**graphs, "config.json": "{}", "tokenizer/vocab.txt": "a\nb\n"})

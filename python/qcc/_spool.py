"""Writes in-memory models and samples to files for the executable.

onnx and numpy are imported lazily, because that takes longer than quantizing most models.
"""

import itertools
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, cast

from qcc._arrays import is_array, write_npz
from qcc._errors import InputError
from qcc._flags import File
from qcc._progress import Progress, ProgressCallback
from qcc._samples import SampleConverter

if TYPE_CHECKING:
    import onnx
    from numpy.typing import ArrayLike


class IndexedDataset(Protocol):
    """A dataset without `__iter__`, such as PyTorch's map-style `Dataset`."""

    def __getitem__(self, index: int, /) -> Any: ...


Model: TypeAlias = "File | onnx.ModelProto"
# An array; a list of arrays for a sequence; a dictionary for a map; None for an omitted input.
Value: TypeAlias = "ArrayLike | Mapping[Any, Any] | None"
# Values by input name; a model's only input; values in input order, then labels; or a file.
Sample: TypeAlias = "Mapping[str, Value] | ArrayLike | Sequence[Any] | File"
# A --calib path; an iterable of samples; or arrays of stacked samples, as in an .npz file.
GraphSamples: TypeAlias = "File | Iterable[Sample] | IndexedDataset | Mapping[str, ArrayLike]"
# For a model directory, also the samples of each graph by its name.
Samples: TypeAlias = "GraphSamples | Mapping[str, GraphSamples]"


def find_graph(model_path: Path, name: str) -> Path | None:
    paths = (directory / f"{name}.onnx" for directory in (model_path, model_path / "onnx"))
    return next(filter(Path.is_file, paths), None)


def is_keyed_by_graph(samples: object, model_path: Path) -> bool:
    """Whether `samples` is a mapping with a key that names a graph of a model directory."""
    return isinstance(samples, Mapping) and any(find_graph(model_path, key) for key in samples)


def iterate_dataset(dataset: Any) -> Iterable[object]:
    """Uses the length of an `IndexedDataset`, which may not raise IndexError past its end."""
    if hasattr(dataset, "__len__") and not hasattr(dataset, "__iter__"):
        return (dataset[index] for index in range(len(dataset)))
    return cast("Iterable[object]", dataset)


def count_samples(samples: Any, max_samples: int | None) -> int | None:
    try:
        return min(len(samples), max_samples or len(samples))
    except TypeError:  # also from a DataLoader whose dataset has no length
        return max_samples


@dataclass
class Spool:
    directory: Path
    # How messages refer to each path in `directory`.
    display_names: dict[str, str] = field(default_factory=dict)

    def reserve_path(self, relative_path: str, display_name: str) -> Path:
        path = self.directory / relative_path
        self.display_names[str(path)] = display_name
        return path

    def restore_names(self, message: str) -> str:
        """Replaces the temporary paths in `message` with what the caller passed."""
        pattern = re.escape(str(self.directory)) + r"/\w+(/\d+)?(\.\w+)?"
        return re.sub(pattern, lambda match: self.display_names.get(match[0], match[0]), message)

    def write_model(self, model: Model, name: str) -> Path:
        if isinstance(model, str | os.PathLike):
            return Path(model)
        import onnx

        from qcc import _protos

        if not isinstance(model, onnx.ModelProto):
            raise TypeError(f"{name}: expected a path or a ModelProto, not {type(model).__name__}")
        path = self.reserve_path(f"{name}.onnx", name)
        _protos.write_model(model, path)
        return path

    def write_sample(
        self, sample: object, stem: str, location: str, converter: SampleConverter
    ) -> Path:
        if (source := converter.get_path(sample)) is None:
            path = self.reserve_path(f"{stem}.npz", location)
            write_npz(converter.convert_to_arrays(sample, location), path)
        elif os.path.exists(source):  # noqa: PTH110 (Path.exists raises for a very long name)
            path = self.reserve_path(
                stem + (source.suffix if source.is_file() else ""), str(source)
            )
            path.symlink_to(source.absolute())
        else:
            raise InputError(f"{location}: there is no file or directory {str(source)!r}")
        return path

    def write_texts(self, samples: Iterable[object], name: str, converter: SampleConverter) -> Path:
        path = self.reserve_path(f"{name}.jsonl", name)
        with path.open("w", encoding="utf-8") as file:
            for index, sample in enumerate(samples):
                if (text := converter.get_text(sample)) is None:
                    raise InputError(
                        f"{name}[{index}]: expected text, as in {name}[0]; got a "
                        f"{type(sample).__name__}"
                    )
                print(json.dumps({"text": text}), file=file)
        return path

    def write_samples(
        self,
        samples: Samples,
        name: str,
        converter: SampleConverter,
        max_samples: int | None,
        on_progress: ProgressCallback,
    ) -> File:
        """Writes at most `max_samples` samples, one at a time, so `samples` may be infinite."""
        if isinstance(samples, str | os.PathLike):
            return samples
        if isinstance(samples, Mapping) or is_array(samples):
            return self.write_sample(samples, name, name, converter)

        iterator = iter(iterate_dataset(samples))
        if not (head := list(itertools.islice(iterator, 1))):
            raise InputError(f"`{name}` gave no samples; an iterator can be read only once")
        items = itertools.chain(head, iterator)
        if converter.is_text(head[0]):
            # A sample may span several texts, so `max_samples` limits only an unknown length.
            limit = count_samples(samples, None) or max_samples
            return self.write_texts(itertools.islice(items, limit), name, converter)

        directory = self.reserve_path(name, name)
        directory.mkdir()
        total = count_samples(samples, max_samples)
        for index, sample in enumerate(itertools.islice(items, max_samples)):
            self.write_sample(sample, f"{name}/{index}", f"{name}[{index}]", converter)
            on_progress(Progress("reading samples", index + 1, total))
        return directory

    def write_graph_samples(
        self,
        samples: Mapping[str, GraphSamples],
        name: str,
        converters: Mapping[str, SampleConverter],
        max_samples: int | None,
        on_progress: ProgressCallback,
    ) -> File:
        """Writes a directory with an entry for each graph that `samples` names."""
        for graph_name, graph_samples in samples.items():
            stem, converter = f"{name}/{graph_name}", converters[graph_name]
            (self.directory / stem).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(graph_samples, str | os.PathLike):
                self.write_sample(Path(graph_samples), stem, stem, converter)
            else:
                self.write_samples(graph_samples, stem, converter, max_samples, on_progress)
        return self.reserve_path(name, name)

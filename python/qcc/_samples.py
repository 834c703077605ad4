"""Matches the contents of a sample to the inputs of a model, and drops the rest, such as labels."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qcc._arrays import convert_to_array, get_shape, is_array, split_value
from qcc._errors import InputError
from qcc._model_inputs import ModelInput

if TYPE_CHECKING:
    from numpy.typing import NDArray

UNNAMED_ARRAY = "arr_0"  # the executable feeds it to a model's only input
TOKEN_MASKS = {"attention_mask", "input_mask"}
PATH_PATTERN = re.compile(r"\S+|.*\.[a-z]{3,5}")  # one word, or a name with an extension


def get_first_field(sample: object) -> object:
    return sample[0] if isinstance(sample, list | tuple) and sample else sample


def is_single_value(items: Sequence[Any], model_input: ModelInput | None) -> bool:
    """Whether `items` are the rows or the elements of one input, rather than inputs and labels."""
    if not any(map(is_array, items)):
        return len({isinstance(item, str) for item in items}) == 1 and get_shape(items) is not None
    if isinstance(items, tuple) or model_input is None:
        return False
    if model_input.is_sequence:
        return is_array(items[0])
    shapes = set(map(get_shape, items))
    return len(shapes) == 1 and len(shapes.pop() or ()) < model_input.rank


def check_masks(values: Mapping[str, object]) -> None:
    """In `(input_ids, labels)`, the labels have the position and the shape of a mask."""
    for name in values.keys() & TOKEN_MASKS:
        mask = convert_to_array(values[name])
        if mask.dtype.kind in "iu" and ((mask != 0) & (mask != 1)).any():
            raise InputError(
                f"the tuple item that feeds `{name}` has values other than 0 and 1; if it holds "
                "labels, pass dictionaries that name the inputs"
            )


@dataclass(frozen=True)
class SampleConverter:
    inputs: Sequence[ModelInput] | None  # None if only the executable knows them
    state_globs: Sequence[str] = ()  # the inputs that `carry` feeds

    @cached_property
    def input_names(self) -> set[str]:
        return {model_input.name for model_input in self.inputs or ()}

    @cached_property
    def expected_inputs(self) -> list[ModelInput]:
        """The inputs that get no value unless a sample supplies one."""
        return [
            item
            for item in self.inputs or ()
            if not item.has_default
            and not any(fnmatchcase(item.name, glob) for glob in self.state_globs)
        ]

    @cached_property
    def positional_inputs(self) -> list[ModelInput]:
        inputs = self.expected_inputs
        return [item for item in inputs if not item.is_optional] or inputs[:1]

    @cached_property
    def accepts_strings(self) -> bool:
        return any(item.is_string for item in self.positional_inputs)

    def get_text(self, sample: object) -> str | None:
        """Returns the string of a `text`, `(text, label)` or `{"text": text}` sample."""
        if isinstance(sample, Mapping):
            value = None if self.input_names & sample.keys() else sample.get("text")
        else:
            value = get_first_field(sample)
        return value if isinstance(value, str) and not self.accepts_strings else None

    def is_text(self, sample: object) -> bool:
        """A bare string is text only if it cannot be mistaken for a path, even a mistyped one."""
        if (text := self.get_text(sample)) is None:
            return False
        is_path_like = PATH_PATTERN.fullmatch(text) or os.path.exists(text)  # noqa: PTH110
        return isinstance(sample, Mapping) or not is_path_like

    def get_path(self, sample: object) -> Path | None:
        """Returns the file of a `path` or `(path, label)` sample, and None for any other."""
        value = get_first_field(sample)
        if isinstance(value, os.PathLike) or (isinstance(value, str) and not self.accepts_strings):
            return Path(value)
        return None

    def assign_names(self, sample: Any) -> Mapping[str, object]:
        if isinstance(sample, Mapping):
            return sample
        inputs = self.positional_inputs
        if not isinstance(sample, list | tuple) or not sample:
            return {inputs[0].name if len(inputs) == 1 else UNNAMED_ARRAY: sample}
        if inputs and {item.name for item in inputs} <= set(getattr(sample, "_fields", ())):
            return dict(sample._asdict())  # type: ignore[union-attr]
        if isinstance(sample[0], Mapping) and (
            not inputs or any(item.name in sample[0] for item in inputs)
        ):
            return sample[0]
        if len(inputs) <= 1 and is_single_value(sample, inputs[0] if inputs else None):
            return {inputs[0].name if inputs else UNNAMED_ARRAY: sample}
        if not inputs:
            return {UNNAMED_ARRAY: sample[0]}
        values = dict(zip((item.name for item in inputs), self.remove_label(sample), strict=False))
        check_masks(values)
        return values

    def remove_label(self, sample: Sequence[Any]) -> Sequence[Any]:
        """Returns `(a, b)` for `((a, b), label)`, if the model has that many inputs."""
        first, inputs = sample[0], self.positional_inputs
        is_nested = (
            isinstance(first, list | tuple)
            and len(first) == len(inputs)
            and all(map(is_array, first))
            and not inputs[0].is_sequence
        )
        return first if is_nested else sample

    def convert_to_arrays(self, sample: object, location: str) -> dict[str, NDArray[Any]]:
        """If an input has no value, keeps the unknown keys, so that the executable reports them."""
        values = self.assign_names(sample)
        is_complete = self.inputs is not None and all(
            item.name in values for item in self.expected_inputs
        )
        arrays: dict[str, NDArray[Any]] = {}
        for key, value in values.items():
            if key not in self.input_names and (is_complete or str(key).startswith("label")):
                continue
            try:
                arrays |= {name: convert_to_array(item) for name, item in split_value(key, value)}
            except ValueError as error:
                if self.inputs is None or key in self.input_names or key == UNNAMED_ARRAY:
                    raise InputError(
                        f"{location}: `{key}` is not an array of numbers or strings; got a "
                        f"{type(value).__name__}"
                    ) from error
        return arrays

"""Generates rule source, and passes it to the executable."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from qcc._flags import convert_to_list, format_value


def quote_string(name: str) -> str:
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def format_tune_rule(
    name: str, operators: Iterable[str], nodes: Iterable[str], settings: Mapping[str, object]
) -> str:
    """Sets options on the nodes of `operators` that derive from the input model's `nodes`."""
    clauses = "".join(f"  set   {key} = {format_value(value)}\n" for key, value in settings.items())
    return (
        f"tune {name} {{\n"
        f"  match y = {' | '.join(sorted(operators))}(...)\n"
        f"  when  any([named(y, node) for node in [{', '.join(map(quote_string, nodes))}]])\n"
        f"{clauses}}}"
    )


def merge_options(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later `layers` take precedence, for each option and for each entry of `define`."""
    options = {key: value for layer in layers for key, value in layer.items()}
    define = {key: value for layer in layers for key, value in (layer.get("define") or {}).items()}
    return options | {"define": define}


@contextmanager
def add_rules(options: Mapping[str, Any], rules: Sequence[str]) -> Iterator[Mapping[str, Any]]:
    """Yields `options`, with a temporary file of `rules` after its other rules."""
    if not rules:
        yield options
        return
    with tempfile.TemporaryDirectory(prefix="qcc-") as directory:
        path = Path(directory, "arguments.qrule")
        path.write_text("\n".join([*rules, ""]), encoding="utf-8")
        yield {**options, "rules": [*convert_to_list(options.get("rules", "std")), path]}

"""Lets the executable call a Python function as its --metric-command.

The command is a relay. It writes the model's path to a file, announces the request on standard
error, and prints the score that it then reads from a FIFO. So the function runs on the caller's
thread, and its exceptions propagate like any other.
"""

import os
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, SupportsFloat, TypeAlias

from qcc._errors import UsageError

Metric: TypeAlias = Callable[[str], SupportsFloat]
# By line of standard error, the function that handles it.
RequestHandlers: TypeAlias = Mapping[str, Callable[[], None]]
REQUEST_LINE = "qcc: metric request"


def call_metric(metric: Metric, model_path: str) -> float:
    score = metric(model_path)
    try:
        return float(score)
    except (TypeError, ValueError):
        raise UsageError(f"metric must return a number; got {score!r:.80}") from None


@contextmanager
def serve_metric(flags: dict[str, Any], directory: Path) -> Iterator[RequestHandlers]:
    """Replaces the function `metric` in `flags`, if there is one, with a `metric_command`."""
    if (metric := flags.pop("metric", None)) is None:
        yield {}
        return
    if not callable(metric):
        raise UsageError(f"metric must be a function of a model's path; got {metric!r:.80}")
    for name in ("metric_command", "top1"):
        if flags.get(name) is not None:
            raise UsageError(f"metric and {name} cannot be combined")

    request, response = (directory.absolute() / name for name in ("metric-path", "metric-score"))
    os.mkfifo(response)
    flags["metric_command"] = (
        f"printf %s {{model}} > {shlex.quote(str(request))} && echo {REQUEST_LINE} >&2"
        f' && read -r score < {shlex.quote(str(response))} && echo "$score"'
    )
    # With read access too, opening a FIFO does not wait for a reader.
    with response.open("r+b", buffering=0) as scores:

        def answer_request() -> None:
            score = call_metric(metric, os.fsdecode(request.read_bytes()))
            scores.write(f"{score!r}\n".encode())

        yield {f"{REQUEST_LINE}\n": answer_request}

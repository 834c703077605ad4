"""Installs releases of ONNX Runtime side by side, and queries each in a process of its own."""

import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

# The first wheel of each release. 1.15 is the oldest that has one for Python 3.11.
RELEASES = {f"1.{minor}": f"1.{minor}.0" for minor in range(15, 33)} | {"1.24": "1.24.1"}

# A serialized model, and the inputs to run it on; None only creates a session.
LoadTest = tuple[bytes, dict[str, Any] | None]


def install_package(target: Path, requirement: str) -> Path:
    if not target.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
        subprocess.run([*pip, "--target", target, requirement], check=True)
    return target


def call_in_release(directory: Path, release: str, function: str, *arguments: object) -> Any:
    """Calls a function of this module in a process that imports `release`."""
    wheel = RELEASES[release]
    paths = [
        install_package(directory / f"ort-{wheel}", f"onnxruntime=={wheel}"),
        install_package(directory / "numpy1", "numpy<2"),  # wheels before 1.19 require it
    ]
    output = subprocess.check_output(
        [sys.executable, __file__, function],
        input=pickle.dumps(arguments),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))},
    )
    return pickle.loads(output)


def read_registry(directory: Path, release: str) -> dict[str, Any]:
    """The release's operator schemas and CPU kernels."""
    return dict(call_in_release(directory, release, "dump_registry"))


def find_load_errors(directory: Path, release: str, tests: Sequence[LoadTest]) -> list[str]:
    """The error message for each test; "" if it passes."""
    # Lists, since the two versions of NumPy cannot read each other's pickles.
    portable = [
        (model, inputs and {k: (v.tolist(), v.dtype.name) for k, v in inputs.items()})
        for model, inputs in tests
    ]
    return list(call_in_release(directory, release, "load_models", portable))


# The child process


def dump_registry() -> dict[str, Any]:
    from onnxruntime.capi import _pybind_state as state

    schemas = [
        {
            "domain": schema.domain,
            "name": schema.name,
            "version": schema.since_version,
            "attributes": sorted(schema.attributes),
            "inputs": [parameter.typeStr for parameter in schema.inputs],
            "outputs": [parameter.typeStr for parameter in schema.outputs],
            "types": {
                item.type_param_str: item.allowed_type_strs for item in schema.type_constraints
            },
        }
        for schema in state.get_all_operator_schema()
    ]
    kernels = [
        {
            "domain": kernel.domain,
            "name": kernel.op_name,
            "first": kernel.version_range[0],
            "last": kernel.version_range[1],
            "types": kernel.type_constraints,
        }
        for kernel in state.get_all_opkernel_def()
        if kernel.provider == "CPUExecutionProvider"
    ]
    return {"schemas": schemas, "kernels": kernels}


def load_models(tests: list[LoadTest]) -> list[str]:
    import numpy as np
    import onnxruntime as ort

    ort.set_default_logger_severity(4)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1

    def try_model(model: bytes, inputs: dict[str, Any] | None) -> str:
        try:
            session = ort.InferenceSession(
                model, options, ["CPUExecutionProvider"], enable_fallback=0
            )
            if inputs:
                session.run(None, {name: np.array(*array) for name, array in inputs.items()})
        except Exception as error:  # the runtime's errors have no common base
            return str(error)
        return ""

    return [try_model(*test) for test in tests]


if __name__ == "__main__":
    # Some releases print to standard output, which carries the result.
    with os.fdopen(os.dup(1), "wb") as result_stream:
        os.dup2(2, 1)
        pickle.dump(globals()[sys.argv[1]](*pickle.load(sys.stdin.buffer)), result_stream)

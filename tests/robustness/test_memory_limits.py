"""Under a memory limit, a run with samples gives the usual result or a prompt error."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support.command import QCC, is_sanitized, quantize_model, save_model, save_samples
from support.graph_builder import (
    build_matmul_model,
    create_gaussian_feed,
    draw_gaussian,
    draw_samples,
)


@pytest.mark.skipif(is_sanitized(), reason="the sanitizers map terabytes of address space")
@pytest.mark.parametrize(("resource", "thread_count"), [("as", 2), ("as", 8), ("data", 1)])
def test_memory_limit_causes_no_hang(tmp_path: Path, resource: str, thread_count: int) -> None:
    weight = draw_gaussian(np.random.default_rng(0), (256, 256))
    model = save_model(build_matmul_model(weight), tmp_path / "model.onnx")
    samples = save_samples(draw_samples(create_gaussian_feed((300, 256)), 8), tmp_path / "samples")
    flags = ["--mode=qdq", "--calib", str(samples), f"-j{thread_count}"]
    expected = quantize_model(model, *flags).read_bytes()
    result = tmp_path / "result.onnx"
    command = [str(QCC), str(model), "-o", str(result), *flags]
    statuses = set()
    for megabytes in 90, 120, 160, 200, 250, 350, 4000:
        process = subprocess.run(
            ["prlimit", f"--{resource}={megabytes << 20}", *command],
            env=os.environ | {"OPENBLAS_NUM_THREADS": "4"},
            capture_output=True,
            text=True,
            timeout=30,
        )
        statuses.add(process.returncode)
        if process.returncode:
            assert "out of memory" in process.stderr, (megabytes, process.stderr)
        else:
            assert result.read_bytes() == expected
    assert statuses == {0, 1}

"""The default target is correct on x86 CPUs without VNNI, whose kernels add products in 16 bits.

Valgrind emulates a CPU with AVX2 and no VNNI, regardless of the host.
"""

import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support.command import QCC, RULES, quantize_model, save_model, save_samples
from support.edge_case_models import build_int16_saturating_matmul
from support.graph_builder import draw_samples
from support.inference import compute_sqnr, run_model, would_saturate
from support.text_models import Case, create_samples, draw_uniform

MODES = ["dynamic", "qdq", "qoperator"]

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" or "avx2" not in Path("/proc/cpuinfo").read_text(),
    reason="needs an x86 CPU with AVX2",
)

RUN_MODELS = """
import sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
for model in sys.argv[2:]:
    session = onnxruntime.InferenceSession(model, options)
    numpy.save(model + ".npy", session.run(None, dict(numpy.load(sys.argv[1])))[0])
"""


@pytest.fixture(scope="module")
def sqnr_without_vnni(tmp_path_factory):
    """Returns the SQNR by mode and target. One process runs all models, as startup is slow."""
    directory = tmp_path_factory.mktemp("saturation")
    model, feed = build_int16_saturating_matmul()
    original = save_model(model, directory / "float.onnx")
    samples = draw_samples(feed, 32)
    calib = save_samples(samples, directory / "calib")

    models = {}
    for mode in MODES:
        # By default, so small a layer would get no integer kernel in dynamic mode.
        dynamic_flags = ["-D", "activation_scales=tensor"]
        flags = ["--mode", mode, *(dynamic_flags if mode == "dynamic" else ["--calib", calib])]
        models[mode, "default"] = quantize_model(original, *flags, name=mode)
        flags += ["--plain", "--target", "cpu-vnni"]
        models[mode, "cpu-vnni"] = quantize_model(original, *flags, name=f"{mode}-vnni")
    for label, target in {"default": "cpu", "cpu-vnni": "cpu-vnni"}.items():
        flags = ["-D", "activation_scales=token", "--target", target]
        models["token", label] = quantize_model(original, *flags, name=f"token-{label}")

    python = ["valgrind", "--tool=none", "-q", sys.executable, "-c", RUN_MODELS]
    subprocess.run([*python, calib / "0000.npz", *models.values()], check=True)
    [[expected]] = run_model(original, samples[:1])
    return {key: compute_sqnr(expected, np.load(f"{path}.npy")) for key, path in models.items()}


@pytest.mark.parametrize("mode", [*MODES, "token"])
def test_default_target_does_not_saturate(sqnr_without_vnni, mode):
    assert sqnr_without_vnni[mode, "default"] > 30


@pytest.mark.parametrize("mode", ["dynamic", "qoperator", "token"])
def test_full_range_weights_do_saturate(sqnr_without_vnni, mode):
    """A control: the previous test would pass trivially if VNNI were still available."""
    assert sqnr_without_vnni[mode, "cpu-vnni"] < 20


@pytest.mark.parametrize("mode", MODES)
def test_runtime_can_make_the_weights_unsigned(mode, tmp_path):
    body = "a = MatMul(x, U); b = MatMul(a, V); c = MatMul(b, W); y = MatMul(c, X)"
    weights = {name: draw_uniform(64, 64, seed=seed) for seed, name in enumerate("UVWX")}
    original, calib = Case(body, create_samples(8, 64), **weights).write(tmp_path)
    flags = ["--mode", mode, *([] if mode == "dynamic" else ["--calib", calib])]
    result = quantize_model(original, *flags, "--plain", "--target", "cpu-vnni")

    precise = 'options.add_session_config_entry("session.x64quantprecision", "1")\nfor model'
    # Valgrind is slow, so it is used only if the host CPU does not saturate.
    valgrind = [] if would_saturate("cpu-vnni") else ["valgrind", "--tool=none", "-q"]
    python = [*valgrind, sys.executable, "-c", RUN_MODELS.replace("for model", precise)]
    subprocess.run([*python, calib / "0000.npz", result], check=True)
    [[expected]] = run_model(original, [dict(np.load(calib / "0000.npz"))])
    assert compute_sqnr(expected, np.load(f"{result}.npy")) > 30


@pytest.mark.skipif("sanitize" in str(QCC), reason="valgrind cannot run a sanitized build")
def test_saturating_host_causes_no_precision_fallback(tmp_path):
    model, feed = build_int16_saturating_matmul()
    original = save_model(model, tmp_path / "float.onnx")
    samples = save_samples(draw_samples(feed, 2), tmp_path / "eval")
    program = tmp_path / "qcc"  # Debian's valgrind cannot read Clang's debug information
    subprocess.run(["strip", QCC, "-o", program], check=True)

    def run_without_vnni(*flags):
        command = [
            program,
            "-r",
            RULES,
            original,
            "--target",
            "cpu-vnni",
            "--eval",
            samples,
            *flags,
        ]
        command += ["--dry-run", "-j1", "-D", "activation_scales=tensor"]
        process = subprocess.run(["valgrind", "--tool=none", "-q", *command], capture_output=True)
        return process.returncode, b"fell back" in process.stderr

    assert run_without_vnni() == (0, False)
    assert run_without_vnni("-D", "unsigned_stand_in=false") != (0, False)

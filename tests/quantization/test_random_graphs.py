"""Random graphs stay valid and close to float, in every mode and with random options.

QCC_GRAPHS=COUNT or FIRST:COUNT selects the seeds. A failed test keeps its temporary directory.
"""

import functools
import itertools
import os
import random

import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

from support.command import RULES, run_qcc, save_model, save_samples
from support.inference import create_session, run_model
from support.random_graphs import build_random_model

*FIRST, COUNT = map(int, os.environ.get("QCC_GRAPHS", "40").split(":"))
SEEDS = range(sum(FIRST), sum(FIRST) + COUNT)

# Half a quantization step of weights and of activations, relative to the tensor's maximum.
F16_EPSILON = 2**-11
NOISE = {
    "f16": (F16_EPSILON, F16_EPSILON, 0),
    "8 bits": (1 / 127, 1 / 255, 0),
    "4 bits": (1 / 15, 1 / 255, 0),
}
# The third level is absolute. With symmetric activations, a Softmax has 127 steps from 0 to 1.
NOISE["symmetric"] = (1 / 127, 1 / 255, 1 / 254)
# The error bound is TOLERANCE times the noise model's RMS error over one draw per frequency.
TOLERANCE, FREQUENCIES = 2.5, range(12345, 20000, 1013)
# A graph is redrawn if its 8-bit error bound exceeds this fraction of an output's deviation.
MAX_RELATIVE_ERROR = 0.3

# Consecutive seeds cycle through these.
INPUT_KIND_CYCLE = ["ordinary", "offset", "ordinary", "scaled"]
INPUT_KIND_CYCLE += ["ordinary", "empty", "ordinary", "overridable"]
ACTIVATION_SCALES = ["auto", "tensor", "token"]

NO_MIN_WEIGHT_SIZE = "-D min_stored_size=0"
STATIC_OPTIONS = ["--per-tensor", "--activation-type s8", "--weight-type u8", NO_MIN_WEIGHT_SIZE]
STATIC_OPTIONS += ["-D force", "-D force", "-D activation_symmetric", "-D float_products=false"]
OPTIONS = {
    "dynamic": [
        NO_MIN_WEIGHT_SIZE,
        "--per-tensor",
        "--weight-type u8",
        "-D conv_integer",
        "-D dynamic_products",
    ],
    "qdq": [*STATIC_OPTIONS, "-D dedicated_pairs", "-D keep_activations", "-D float_bias"],
    "qoperator": STATIC_OPTIONS,
    "weights": ["--bits 8", "--bits 8", "--block-size 16", "--symmetric", "--float-type f16"],
    "fp16": [],
}


def concatenate_samples(outputs):
    return [np.concatenate(item, axis=None, dtype=float) for item in zip(*outputs, strict=True)]


def compute_rms_errors(expected, actual):
    pairs = zip(concatenate_samples(expected), concatenate_samples(actual), strict=True)
    return np.array([np.sqrt(np.mean((a - b) ** 2)) for a, b in pairs])


def find_well_conditioned_graph(seed, input_kind):
    """Returns its seed, its expected outputs, and a function from a precision to error bounds."""
    for attempt in itertools.count():
        noise_model, samples = build_random_model(
            f"{seed}.{attempt}", noisy=True, input_kind=input_kind
        )
        session = create_session(noise_model.SerializeToString(), optimize=False)

        def run_noise_model(weights, values, fixed, frequency, session=session, samples=samples):
            levels = {"weight_noise": weights, "value_noise": values}
            levels |= {"fixed_range_noise": fixed, "frequency": frequency}
            levels = {name: np.array(level, np.float32) for name, level in levels.items()}
            return [session.run(None, sample | levels) for sample in samples]

        expected = run_noise_model(0, 0, 0, 0)

        @functools.cache
        def draw_errors(precision, frequency, run_noise_model=run_noise_model, expected=expected):
            return compute_rms_errors(expected, run_noise_model(*NOISE[precision], frequency))

        def compute_bounds(precision, draw_errors=draw_errors):
            draws = [draw_errors(precision, frequency) for frequency in FREQUENCIES]
            return TOLERANCE * np.sqrt(np.mean(np.square(draws), axis=0))

        deviations = np.array(
            [item.std() if item.size >= 32 else 0 for item in concatenate_samples(expected)]
        )
        limits = MAX_RELATIVE_ERROR * deviations
        # One draw rejects most ill-conditioned graphs, at an eighth of the cost.
        is_promising = all(draw_errors("8 bits", FREQUENCIES[0]) < limits / 4)
        if is_promising and all(compute_bounds("8 bits") < limits):
            return f"{seed}.{attempt}", expected, compute_bounds


def choose_options(choices, mode):
    selected = [option for option in OPTIONS[mode] if choices.random() < 0.25]
    if "--activation-type s8" in selected and "--weight-type u8" in selected:
        selected.remove("--weight-type u8")
    return " ".join(selected)


def select_precision(mode, options):
    """Returns the key of NOISE for a run with these options."""
    if mode == "fp16":
        return "f16"
    if mode == "weights" and "--bits 8" not in options:
        return "4 bits"
    return "symmetric" if mode == "qdq" and "activation_symmetric" in options else "8 bits"


def get_interface(model):
    values = (*model.graph.input, *model.graph.output)
    return [(value.name, value.type.tensor_type.elem_type) for value in values]


def can_be_optimized(model):
    """The optimizer rejects a few valid float models, such as a Relu and a Clip below 0."""
    try:
        return bool(create_session(model))
    except Fail:
        return False


def check_every_mode(seed, tmp_path, *extra, input_kind="ordinary"):
    choices = random.Random(seed)
    name, expected, compute_bounds = find_well_conditioned_graph(seed, input_kind)
    dtype = np.float16 if choices.random() < 0.12 else np.float32
    model, samples = build_random_model(name, dtype, input_kind=input_kind)
    calib = save_samples(samples, tmp_path / "calib")
    original = save_model(model, tmp_path / "float.onnx")

    # The precision search would hide an incorrect rule. Most graphs are calibrated only once.
    common = ["-r", RULES, *extra, original, "-j", 1, *["--plain"] * (choices.random() < 0.4)]
    statistics = ["--calib", calib, "--eval", calib]
    if choices.random() < 0.85:
        run_qcc("calibrate", *common, "--calib", calib)
        statistics = ["--ranges", original.with_suffix(".ranges")]

    for mode in OPTIONS:
        options = choose_options(choices, mode)
        flags = ["--mode", mode, *options.split(), *statistics * mode.startswith("q")]
        if mode == "dynamic":
            flags += ["-D", f"activation_scales={ACTIVATION_SCALES[seed % len(ACTIVATION_SCALES)]}"]
        result = tmp_path / f"{mode}.onnx"
        command_line = " ".join(map(str, ["qcc", *common, *flags]))
        run_qcc(*common, *flags, *["--min-sqnr", "off"] * ("--eval" in flags), "-o", result)
        onnx.checker.check_model(result, full_check=True)
        assert get_interface(onnx.load(result)) == get_interface(model), command_line

        bound = compute_bounds(select_precision(mode, options))
        for optimize in (False, True):
            try:
                actual = run_model(result, samples, optimize)
            except Fail:
                if optimize and not can_be_optimized(original):
                    continue
                raise
            assert [y.shape for y in actual[0]] == [y.shape for y in expected[0]], command_line
            excess = max(compute_rms_errors(expected, actual) / bound)
            assert excess <= 1, f"{command_line}, {optimize=}: {excess:.1f} times the bound"


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph_is_within_the_error_bound_in_every_mode(seed, tmp_path):
    check_every_mode(seed, tmp_path, input_kind=INPUT_KIND_CYCLE[seed % len(INPUT_KIND_CYCLE)])


@pytest.mark.parametrize("seed", [4040, 4188, 4319])
def test_graphs_that_need_an_optimization_barrier(seed, tmp_path):
    check_every_mode(seed, tmp_path)


def test_error_bound_detects_a_slightly_incorrect_rule(tmp_path):
    rule = tmp_path / "wrong.qrule"
    rule.write_text("prepare leak { match y = Relu(x) rewrite y = LeakyRelu(x) { alpha: 0.05 } }")
    with pytest.raises(AssertionError, match="times the bound"):
        for seed in range(20):
            check_every_mode(seed, tmp_path / str(seed), "-r", rule)

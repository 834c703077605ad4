"""Calibrating convolutions in the NCHWc layout gives the same ranges as in NCHW."""

import platform

import numpy as np
import pytest

from support.command import RULES, calibrate_abs_max, run_qcc
from support.text_models import Case, create_samples, draw_uniform, f32

NO_NCHWC = ("-D", "calibrate_in_blocks=false")
C = 32  # two or four channel blocks, so that their order matters

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="ONNX Runtime has no NCHWc kernels here"
)


def create_weight(*shape):
    """Each filter has a different magnitude."""
    return draw_uniform(*shape) * f32(np.logspace(-1, 0, shape[0])).reshape(-1, 1, 1, 1)


def build_conv_case(attributes, *shape, channels=C):
    # The Slice detects reordered channels, and the MaxPool detects reordered pixels.
    body = f"""a = Conv<{attributes}>(x, W, b); s = Slice(a, first, end, axes);
        y = MaxPool<kernel_shape = [1, 1], strides = [2, 3]>(s)"""
    slice_bounds = {"first": np.array([9]), "end": np.array([11]), "axes": np.array([1])}
    return Case(
        body,
        create_samples(2, channels, 9, 11),
        W=create_weight(*shape),
        b=draw_uniform(shape[0]),
        **slice_bounds,
    )


def build_case_after_conv(body, outputs="y", **constants):
    head = "a = Conv(x, W); "
    return Case(
        head + body, create_samples(2, C, 5, 5), outputs, W=create_weight(C, C, 1, 1), **constants
    )


V = create_weight(C, C, 1, 1)[::-1].copy()
BRANCHES = """y = If(c) <
    then_branch = t () => (float[2, 32, 5, 5] u) { r = Relu(a) u = Conv(r, V) },
    else_branch = e () => (float[2, 32, 5, 5] v) { v = Add(a, a) }>"""

CASES = {
    "pointwise": build_conv_case("group = 1", C, C, 1, 1),
    "strided": build_conv_case("strides = [2, 1], pads = [1, 0, 2, 1]", C, C, 3, 2),
    "dilated": build_conv_case("dilations = [2, 3]", 16, C, 2, 3),
    "same": build_conv_case('auto_pad = "SAME_LOWER", strides = [2, 2]', C, C, 2, 4),
    "padded_past_the_kernel": build_conv_case("pads = [3, 3, 3, 3]", C, C, 1, 1),
    "colours": build_conv_case("pads = [1, 1, 1, 1]", C, 3, 3, 3, channels=3),
    "grey": build_conv_case("group = 1", C, 1, 3, 2, channels=1),
    "depthwise": build_conv_case(f"group = {C}, pads = [1, 1, 1, 1]", C, 1, 3, 2),
    "clip": build_case_after_conv(
        "r = Clip(a, low, high); y = Conv(r, V)", V=V, low=f32(-1), high=f32(2)
    ),
    "leaky": build_case_after_conv("r = LeakyRelu<alpha = 0.4>(a); y = Conv(r, V)", "a r y", V=V),
    **{
        f"broadcast_from_{5 - rows + 1}x{5 - columns + 1}": build_case_after_conv(
            "g = Conv(x, U); s = Sigmoid(g); m = Mul(a, s); y = Conv(m, V)",
            U=create_weight(C, C, rows, columns) / 4,
            V=V,
        )
        for rows, columns in [(5, 5), (1, 5), (5, 1)]
    },
    "branches": build_case_after_conv(BRANCHES, V=V, c=np.array(True)),
}


@pytest.mark.parametrize("method", ["minmax", "percentile"])
@pytest.mark.parametrize("name", CASES)
def test_ranges_match_the_nchw_layout(name, method, tmp_path):
    model, calib = CASES[name].write(tmp_path)
    flags = ("--calib", calib, "--method", method, "-D", "percentile=90")
    tolerance = 1e-5 if method == "minmax" else 1e-3  # an element may move to the next bin
    assert calibrate_abs_max(model, *flags) == pytest.approx(
        calibrate_abs_max(model, *flags, *NO_NCHWC), rel=tolerance
    )


@pytest.mark.parametrize("name", CASES)
def test_nchwc_operators_are_not_in_the_output(name, tmp_path):
    result = CASES[name].quantize(tmp_path, "qdq", "--plain")
    assert "conv_in_blocks" in result.rules
    assert b"nchwc" not in result.path.read_bytes()


def test_per_channel_statistics_match_the_nchw_layout(tmp_path):
    channel_gains = f32([300 if channel == 11 else 1 for channel in range(C)]).reshape(C, 1, 1)
    samples = [{"x": sample["x"] * channel_gains} for sample in create_samples(2, C, 5, 5)]
    body = f"a = Conv<group = {C}>(x, D); r = Relu(a); y = Conv(r, V)"
    case = Case(body, samples, D=draw_uniform(C, 1, 1, 1, low=0.5), V=V)
    results = [
        case.quantize(tmp_path, "qdq", "--min-sqnr", "off", *flags) for flags in ((), NO_NCHWC)
    ]
    assert {"conv_in_blocks", "smooth_conv"} <= results[0].rules
    # The smoothing factors are folded into the first weight, which stays float.
    nchwc_weight, nchw_weight = (result.get_constant_inputs("Conv")[1] for result in results)
    assert nchwc_weight.shape == (C, 1, 1, 1)
    assert nchwc_weight == pytest.approx(nchw_weight, rel=1e-4)


def test_samples_with_too_few_channels_are_rejected(tmp_path):
    case = Case("y = Conv(x, V)", create_samples(1, C - 4, 5, 5) + create_samples(1, C, 5, 5), V=V)
    model, calib = case.write(tmp_path)
    assert (
        f"{C - 4},5,5"
        in run_qcc("calibrate", "-r", RULES, model, "--calib", calib, status=1).stderr
    )


SIGMOID_CASE = build_case_after_conv("s = Sigmoid(a); y = Conv(s, V)", V=V)


def test_measure_rules_run_before_layout_and_observer_rules(tmp_path):
    rules = tmp_path / "own.qrule"
    rules.write_text("""
        measure doubled once { match y = Sigmoid(x) rewrite y = Mul(Sigmoid(x), 2.0) }
        measure idle { match y = Sigmoid(x) when not read_once(x) rewrite y = Neg(x) }""")
    model, calib = SIGMOID_CASE.write(tmp_path)
    doubled = calibrate_abs_max(model, "--calib", calib, "-r", rules)["s"]
    assert doubled == pytest.approx(2 * calibrate_abs_max(model, "--calib", calib)["s"])


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("match seen = Observe(x) rewrite seen = Neg(x)", "`x` was removed"),
        ("match y = Sigmoid(x) rewrite y = x", "`s` has the same input as another"),
        (
            "match y = Sigmoid(_) rewrite y = fill([2, 32, 5, 5], 1.0)",
            "`s` has a missing or constant input",
        ),
    ],
)
def test_error_names_an_observer_that_a_rule_removed(rule, message, tmp_path):
    model, calib = SIGMOID_CASE.write(tmp_path)
    rules = tmp_path / "own.qrule"
    rules.write_text(f"observe lose {{ {rule} }}")
    process = run_qcc("calibrate", "-r", RULES, "-r", rules, model, "--calib", calib, status=1)
    assert f"the Observe of {message}" in process.stderr

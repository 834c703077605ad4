"""The models whose statistics the release at commit c949952 saved in tests/data/c949952.

`QCC=<that release's program> python tests/support/released_models.py` writes those files.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from onnx import TensorProto, helper

from support.command import ROOT, run_qcc, save_model, save_samples
from support.graph_builder import Array
from support.text_models import Case, create_samples, draw_uniform, f32, i64

RELEASED_DATA = ROOT / "tests/data/c949952"
IMAGES = create_samples(1, 8, 6, 6)
FLAG_SETS = {"default": (), "plain": ("--plain",)}


def make_kernel(seed: int) -> Array:
    return draw_uniform(8, 8, 1, 1, seed=seed)


def build_folded_convs() -> Case:
    """Every affine fold, equalization and the hard swish fusion apply."""
    body = """scaled = Mul(x, three) shifted = Add(scaled, half) a = Conv(shifted, w1)
              n = BatchNormalization(a, gain, bias, bias, variance) r = Relu(n) b = Conv(r, w2)
              m = Mul(b, factors) s = Add(m, factors) t = Add(s, three) c = Clip(t, zero, six)
              p = Mul(s, c) h = Div(p, six) i = Identity(h) y = Conv(i, w3)"""
    gain = f32(np.geomspace(0.01, 10, 8))
    return Case(
        body,
        IMAGES,
        w1=make_kernel(1),
        w2=make_kernel(2) / gain[:, None, None],
        w3=make_kernel(3),
        gain=gain,
        bias=gain * draw_uniform(8) / 10,
        variance=draw_uniform(8, low=1, high=2),
        factors=draw_uniform(8, 1, 1, low=0.5),
        zero=f32(0),
        half=f32(0.5),
        three=f32(3),
        six=f32(6),
    )


def build_upgraded_gemms() -> Case:
    """The opset is upgraded, and a Transpose and a Gemm's alpha and beta are folded."""
    body = """t = Transpose(w1) a = Gemm<alpha = 0.5, beta = 2.0>(x, t, b) r = Relu(a)
              c = Clip<min = 0.0, max = 1.5>(r) s = Softmax(c) y = MatMul(s, w2)"""
    weights = {
        "w1": draw_uniform(32, 32),
        "w2": draw_uniform(32, 32, seed=1),
        "b": draw_uniform(1, 32),
    }
    return Case(body, create_samples(4, 32), "y", 9, **weights)


def build_loop() -> Case:
    body = """a = MatMul(x, w1)
              y = Loop(count, "", a) <body = b (int64 i, bool c, float[4, 32] state)
                  => (bool more, float[4, 32] next) {
                  more = Identity(c) product = MatMul(state, w2) next = Tanh(product) }>"""
    weights = {"w1": draw_uniform(32, 32) / 4, "w2": draw_uniform(32, 32, seed=1) / 8}
    case = Case(body, create_samples(4, 32), "a", 17, count=i64(2), **weights)
    case.model.graph.output[0].name = "y"
    return case


def build_large_offset() -> Case:
    """Release 0.1.0 folded the Add into the first Conv's bias."""
    samples = [{"x": sample["x"] + 300} for sample in IMAGES]
    body = "centered = Add(x, offset) a = Conv(centered, w1) r = Relu(a) y = Conv(r, w2)"
    return Case(body, samples, offset=f32(-300), w1=make_kernel(1), w2=make_kernel(2))


def build_default_input() -> Case:
    """Release 0.1.0 treated the input's default value as a constant, and folded it."""
    body = "a = Conv(x, w1) s = Mul(a, gain) r = Relu(s) y = Conv(r, w2)"
    case = Case(body, IMAGES, gain=f32(2), w1=make_kernel(1), w2=make_kernel(2))
    case.model.graph.input.append(helper.make_tensor_value_info("gain", TensorProto.FLOAT, []))
    return case


CASES = {
    "folded_convs": build_folded_convs,
    "upgraded_gemms": build_upgraded_gemms,
    "loop": build_loop,
    "large_offset": build_large_offset,
    "default_input": build_default_input,
}


def write_released_data() -> None:
    for name, build_case in CASES.items():
        case = build_case()
        model = save_model(case.model, RELEASED_DATA / f"{name}.onnx")
        with TemporaryDirectory() as directory:
            samples = save_samples(case.samples, Path(directory) / "calib")
            for label, flags in FLAG_SETS.items():
                output = model.with_suffix(f".{label}.ranges")
                run_qcc("calibrate", model, "--calib", samples, "-o", output, *flags)


if __name__ == "__main__":
    write_released_data()

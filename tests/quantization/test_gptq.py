"""GPTQ: with samples, weights are rounded to minimize the error of each layer's output."""

import numpy as np
import pytest

from support.command import RULES, quantize_model, run_qcc, save_model, save_samples
from support.graph_builder import (
    BOOL,
    FLOAT16,
    Graph,
    build_matmul_model,
    create_gaussian_feed,
    draw_gaussian,
    draw_samples,
)
from support.inference import compute_min_sqnr, run_model
from support.inspection import load_constants

NO_SEARCH = ["--min-sqnr", "off"]
BLOCK_FLAGS = ["--mode", "weights", "-D", "accuracy_level=0"]
# u16 activations add little error compared with the weights.
PER_CHANNEL_FLAGS = ["--mode", "qdq", "--activation-type", "u16", "-D", "float_outputs=Conv"]


def create_correlated_feed(shape, axis=-1, dtype=np.float32):
    """The channels are mixtures of three latent factors, as in a trained model."""
    mixing = draw_gaussian(np.random.default_rng(7), (3, shape[axis]))

    def draw_sample(rng):
        latent_factors = draw_gaussian(rng, (*np.delete(shape, axis), 3))
        x = np.moveaxis(latent_factors @ mixing, -1, axis) + 0.05 * draw_gaussian(rng, shape)
        return {"x": np.ascontiguousarray(x, dtype)}

    return draw_sample


def create_sinusoid_feed(shape):
    """Each channel is a high-frequency sinusoid, so wrong strides or dilations lose the gain."""
    steps = np.random.default_rng(7).uniform(0.5, 2.5, (len(shape) - 2, shape[1]))
    angles = np.einsum("ac,a...->c...", steps, np.indices(shape[2:]))

    def draw_sample(rng):
        phases = rng.uniform(0, 7, (*shape[:2], *[1] * (len(shape) - 2)))
        return {"x": np.sin(angles + phases).astype(np.float32)}

    return draw_sample


class RoundingExperiment:
    def __init__(self, directory, model, feed, count=16):
        self.model = save_model(model, directory / "float.onnx")
        self.calib = save_samples(draw_samples(feed, count), directory / "calib")
        self.validation_samples = draw_samples(feed, 16, seed=1)

    def quantize_with_gptq(self, *flags, name="gptq"):
        return quantize_model(self.model, "--calib", self.calib, *NO_SEARCH, *flags, name=name)

    def quantize_to_nearest(self, *flags):
        samples = [] if "weights" in flags else ["--calib", self.calib, *NO_SEARCH]
        return quantize_model(self.model, *samples, *flags, "-D", "refine=false", name="nearest")

    def measure_sqnr(self, model):
        return compute_min_sqnr(
            run_model(self.model, self.validation_samples),
            run_model(model, self.validation_samples, optimize=False),
        )

    def measure_gptq_gain(self, *flags):
        return self.measure_sqnr(self.quantize_with_gptq(*flags)) - self.measure_sqnr(
            self.quantize_to_nearest(*flags)
        )

    def get_summary(self, *flags):
        output = self.model.with_name("summary.onnx")
        flags = ("--calib", self.calib, *NO_SEARCH, *flags)
        return run_qcc("-r", RULES, self.model, "-o", output, *flags).stderr


def create_matmul_experiment(directory, feed=None, count=16):
    model = build_matmul_model(Graph().random(150, 70))
    return RoundingExperiment(directory, model, feed or create_correlated_feed((64, 150)), count)


def load_quantized_weights(model, dtype):
    return [
        item for item in load_constants(model).values() if item.dtype == dtype and item.ndim > 1
    ]


@pytest.mark.parametrize(
    "flags",
    [
        [*BLOCK_FLAGS, "--bits", "2"],
        [*BLOCK_FLAGS, "--bits", "4"],
        [*BLOCK_FLAGS, "--bits", "8"],
        [*BLOCK_FLAGS, "--symmetric"],
        [*BLOCK_FLAGS, "--symmetric", "-D", "standard_ops=true"],
        [*BLOCK_FLAGS, "--float-type", "f16"],
        [*BLOCK_FLAGS, "-D", "refine_span=64"],
        PER_CHANNEL_FLAGS,
        [*PER_CHANNEL_FLAGS, "--per-tensor"],
        [*PER_CHANNEL_FLAGS, "--weight-type", "u8"],
        [*PER_CHANNEL_FLAGS, "--weight-type", "s4"],
    ],
    ids=" ".join,
)
def test_gptq_improves_sqnr_for_every_weight_format(tmp_path, flags):
    assert create_matmul_experiment(tmp_path).measure_gptq_gain(*flags) > 6


@pytest.mark.parametrize("mode", [BLOCK_FLAGS, PER_CHANNEL_FLAGS], ids=["blocks", "channels"])
@pytest.mark.parametrize("trans_a", [0, 1])
@pytest.mark.parametrize("trans_b", [0, 1])
def test_gemm_in_every_layout(tmp_path, mode, trans_a, trans_b):
    g = Graph()  # all matrices are square, so a wrong axis causes no shape error
    inputs = g.input("x", (64, 64)), g.matrix(64, 64), g.const(g.random(64))
    g.output(g.op("Gemm", *inputs, transA=trans_a, transB=trans_b), (64, 64))
    assert (
        RoundingExperiment(
            tmp_path, g.build_model(), create_correlated_feed((64, 64), 1 - trans_a)
        ).measure_gptq_gain(*mode)
        > 6
    )


@pytest.mark.parametrize(
    ("lengths", "kernel", "attributes"),
    [
        ((40,), (7,), {"dilations": [3]}),
        ((20, 24), (3, 5), {"strides": [2, 1], "pads": [1, 0, 0, 2]}),
        ((20, 24), (3, 3), {"dilations": [1, 2], "group": 2}),
        ((20, 24), (5, 5), {"group": 8, "auto_pad": "SAME_UPPER"}),
        ((6, 7, 8), (2, 3, 2), {}),
    ],
)
def test_gptq_improves_sqnr_for_every_conv_geometry(tmp_path, lengths, kernel, attributes):
    g, shape = Graph(), (2, 8, *lengths)
    filters = g.const(g.random(16, 8 // attributes.get("group", 1), *kernel))
    y = g.op("Conv", g.input("x", shape), filters, g.const(g.random(16)), **attributes)
    g.output(y, (2, 16, *"abc"[: len(lengths)]))
    assert (
        RoundingExperiment(
            tmp_path, g.build_model(), create_sinusoid_feed(shape)
        ).measure_gptq_gain(*PER_CHANNEL_FLAGS)
        > 4
    )


def test_half_precision_model(tmp_path):
    g = Graph()
    y = g.op("MatMul", g.input("x", (64, 96), FLOAT16), g.const(g.random(96, 40), np.float16))
    g.output(y, (64, 40), FLOAT16)
    feed = create_correlated_feed((64, 96), dtype=np.float16)
    assert RoundingExperiment(tmp_path, g.build_model(), feed).measure_gptq_gain(*BLOCK_FLAGS) > 6


def test_bias_correction_removes_the_mean_error(tmp_path):
    """With one weight per group, GPTQ has no other weight to compensate the error with."""
    g, shape = Graph(), (1, 32, 16)
    inputs = g.input("x", shape), g.const(g.random(32, 1, 1)), g.const(g.random(32))
    g.output(g.op("Conv", *inputs, group=32), shape)
    experiment = RoundingExperiment(
        tmp_path, g.build_model(), lambda rng: {"x": rng.uniform(9, 11, shape).astype(np.float32)}
    )
    assert experiment.measure_gptq_gain(*PER_CHANNEL_FLAGS, "--per-tensor") > 12


@pytest.mark.parametrize(("rows", "count"), [(1, 1), (1, 9), (4, 16), (100, 1), (16, 16)])
def test_few_uncorrelated_rows_do_not_reduce_sqnr(tmp_path, rows, count):
    experiment = create_matmul_experiment(tmp_path, create_gaussian_feed((rows, 150)), count)
    assert experiment.measure_gptq_gain(*BLOCK_FLAGS) > -0.1


def test_one_sample_with_many_rows_is_enough(tmp_path):
    assert (
        create_matmul_experiment(tmp_path, create_correlated_feed((600, 150)), 1).measure_gptq_gain(
            *BLOCK_FLAGS
        )
        > 6
    )


@pytest.mark.parametrize("value", [0, np.nan, np.inf, 1e30])
def test_degenerate_hessian_falls_back_to_nearest_rounding(tmp_path, value):
    experiment = create_matmul_experiment(
        tmp_path, lambda _: {"x": np.full((8, 150), value, np.float32)}
    )
    flags = [*BLOCK_FLAGS, "-D", "awq=false"]  # its factors depend on the samples too
    assert (
        experiment.quantize_with_gptq(*flags).read_bytes()
        == experiment.quantize_to_nearest(*flags).read_bytes()
    )


@pytest.mark.parametrize("is_conv", [False, True])
def test_gptq_preserves_the_int16_saturation_bound(tmp_path, is_conv):
    """The sum of every weight pair starts at the bound, so any increase would exceed it."""
    g = Graph()
    first = g.rng.uniform(0.2, 0.8, (24, 16, 3))
    weight = np.stack([first, 1 - first], 2).reshape(24, 32, 3)
    if is_conv:
        y = g.op("Conv", g.input("x", (4, 32, 20)), g.const(weight))
        g.output(y, (4, 24, 18))
        experiment = RoundingExperiment(
            tmp_path, g.build_model(), create_correlated_feed((4, 32, 20), 1)
        )
    else:
        experiment = RoundingExperiment(
            tmp_path, build_matmul_model(weight[..., 0].T), create_correlated_feed((64, 32))
        )
    [refined], [nearest] = (
        load_quantized_weights(model, np.int8)
        for model in (
            experiment.quantize_with_gptq("-D", "force"),
            experiment.quantize_to_nearest("-D", "force"),
        )
    )
    assert (refined != nearest).any()
    summed = np.moveaxis(refined.astype(int), int(is_conv), 0)
    assert np.abs(summed[0::2] + summed[1::2]).max() == 128


def test_shared_weight_is_optimized_for_both_consumers_and_stored_once(tmp_path):
    g = Graph()
    x, weight = g.input("x", (64, 96)), g.matrix(96, 48)
    reversed_x = g.op("Gather", x, g.ints(range(95, -1, -1)), axis=1)
    for rows in (x, reversed_x):
        g.output(g.op("MatMul", rows, weight), (64, 48))
    experiment = RoundingExperiment(tmp_path, g.build_model(), create_correlated_feed((64, 96)))
    assert experiment.measure_gptq_gain(*PER_CHANNEL_FLAGS) > 6
    assert (
        len(load_quantized_weights(experiment.quantize_with_gptq(*PER_CHANNEL_FLAGS), np.int8)) == 1
    )


def test_gptq_applies_only_to_executed_branches(tmp_path):
    g, branches = Graph(), {}
    x = g.input("x", (64, 96))
    for seed, name in enumerate(("then_branch", "else_branch")):
        branch = Graph(name, seed)
        branch.output(branch.op("MatMul", branch.op("Neg", x), branch.matrix(96, 48)), (64, 48))
        branches[name] = branch.build_graph()
    g.output(g.op("If", g.input("flag", (), BOOL), **branches), (64, 48))
    rows = create_correlated_feed((64, 96))
    experiment = RoundingExperiment(
        tmp_path, g.build_model(), lambda rng: rows(rng) | {"flag": np.array(True)}
    )
    assert experiment.measure_gptq_gain(*BLOCK_FLAGS) > 6
    assert "1 of 2 weights" in experiment.get_summary(*BLOCK_FLAGS)


def test_result_is_independent_of_thread_and_pass_count(tmp_path):
    g = Graph()
    x = g.input("x", (64, 300))
    for _ in range(3):
        x = g.op("Tanh", g.op("MatMul", x, g.matrix(300, 300)))
    g.output(x, (64, 300))
    experiment = RoundingExperiment(tmp_path, g.build_model(), create_correlated_feed((64, 300)))
    low_memory_flags = ["-D", "refine_memory=1"]
    parallel_flags = [*BLOCK_FLAGS, "-D", "refine_sequentially=false"]
    for mode_flags, memory_flags in (parallel_flags, low_memory_flags), (BLOCK_FLAGS, []):
        results = {
            experiment.quantize_with_gptq(*mode_flags, *flags).read_bytes()
            for flags in (["-j", "1"], ["-j", "3", *memory_flags], ["-D", "segment_size=0.1"])
        }
        assert len(results) == 1
    assert "3 of 3 weights, layer by layer" in experiment.get_summary(*BLOCK_FLAGS)
    assert "3 of 3 weights, in 1 pass" in experiment.get_summary(*parallel_flags)
    assert "3 weights, in 3 passes" in experiment.get_summary(*parallel_flags, *low_memory_flags)


def test_plain_rounds_to_nearest(tmp_path):
    experiment = create_matmul_experiment(tmp_path)
    plain = experiment.quantize_with_gptq("--plain").read_bytes()
    assert experiment.quantize_to_nearest("--mode", "qdq", "--plain").read_bytes() == plain
    assert experiment.quantize_with_gptq("--plain", "-D", "refine=true").read_bytes() != plain


def test_smoothing_improves_sqnr_with_an_outlier_channel(tmp_path):
    g = Graph()
    channel_gains = np.where(np.arange(64) == 5, 200.0, 1.0)
    x = g.op("LayerNormalization", g.input("x", (16, 64)), g.const(channel_gains))
    g.output(g.op("MatMul", x, g.const(g.random(64, 32) / channel_gains[:, None])), (16, 32))
    experiment = RoundingExperiment(tmp_path, g.build_model(), create_correlated_feed((16, 64)))
    assert (
        experiment.measure_sqnr(experiment.quantize_with_gptq("--mode=qdq"))
        > experiment.measure_sqnr(experiment.quantize_with_gptq("--mode=qdq", "-Dsmooth=false"))
        + 10
    )

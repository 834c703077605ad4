"""ONNX's test models run in every mode, and keep their outputs when upgraded or folded."""

import json
import re
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from support.command import RULES, run_qcc, save_model
from support.graph_builder import Graph, draw_gaussian
from support.onnx_test_suite import (
    TEST_DATA,
    Case,
    append_output_identities,
    assert_no_failures,
    collect_failures,
    compute_outputs,
    convert_inputs_to_initializers,
    downgrade_case,
    find_runnable_non_numeric_models,
    list_model_paths,
    load_cases,
    load_runnable_cases,
    record_runtime_outputs,
)

FLOAT_ONLY = ("--exclude", "*")


def compile_case(case, directory, *flags):
    """Returns the checked output model, and the names of the rules that were applied."""
    output = directory / "result.onnx"
    source = save_model(case.model, directory / "model.onnx")
    report = json.loads(run_qcc("-r", RULES, source, "-o", output, "--json", *flags).stdout)
    model = onnx.load(output)
    onnx.checker.check_model(model, full_check=True)
    return model, set(report["rules"])


def assert_outputs_match(model, case, rtol):
    for actual, expected in zip(compute_outputs(model, case.sample), case.expected, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=rtol / 10, strict=True)


# Quantizing


def test_models_that_onnxruntime_cannot_run_are_accepted():
    """They have strings or sequences, or ONNX Runtime lacks their operators."""
    unrunnable = {path.parent.name: path for path in list_model_paths()}
    for case in load_runnable_cases():
        unrunnable.pop(case.name, None)
    for path in unrunnable.values():
        run_qcc("-r", RULES, path, "--dry-run", "-D", "min_opset=21")


def test_models_with_strings_or_containers_are_calibrated_on_their_own_inputs(tmp_path):
    models = list(find_runnable_non_numeric_models())
    assert len(models) > 30
    for path, sample in models:
        output = tmp_path / "result.onnx"
        report = json.loads(
            run_qcc("-r", RULES, path, "-o", output, "--calib", path.parent, "--json").stdout
        )
        assert not [warning for warning in report["warnings"] if "skipped" in warning]
        assert len(compute_outputs(onnx.load(output), sample)) == len(onnx.load(path).graph.output)


@pytest.mark.parametrize("name", ["test_cast_BFLOAT16_to_FLOAT", "test_cast_FLOAT_to_BFLOAT16"])
def test_bf16_models_are_calibrated_on_their_own_inputs(name):
    """Their files hold bf16 as u16, which ONNX Runtime's Python interface does not take."""
    directory = TEST_DATA / "node" / name
    run_qcc("-r", RULES, directory / "model.onnx", "--calib", directory, "--dry-run")


def save_test_data(sample, directory):
    directory.mkdir(parents=True, exist_ok=True)
    for stale in directory.iterdir():
        stale.unlink()
    for index, (name, value) in enumerate(sample.items()):
        onnx.save_tensor(numpy_helper.from_array(value, name), directory / f"input_{index}.pb")
    return directory.parent


@pytest.mark.parametrize(
    "setting", ["dynamic", "qdq", "qoperator", "qdq -D force=true", "qoperator -D force=true"]
)
def test_quantized_models_still_run(setting, tmp_path):
    fired = set()

    def check_case(case):
        flags = ["--mode", *setting.split()]
        if setting != "dynamic":
            flags += ["--calib", save_test_data(case.sample, tmp_path / "calib/test_data_set_0")]
        if "force" in setting:  # so that no forced node falls back before it has been run
            flags += ["--min-sqnr", "off"]
        variants = [flags]
        operators = {node.op_type for node in case.model.graph.node}
        # By default, these layers are too small to get integer kernels.
        if setting == "dynamic" and operators & {"MatMul", "Gemm", "LSTM"}:
            variants += [[*flags, "-D", f"activation_scales={x}"] for x in ("tensor", "token")]
        for variant in variants:
            model, rules = compile_case(case, tmp_path, *variant)
            fired.update(rules)
            actual = compute_outputs(model, case.sample)
            assert [value.dtype for value in actual] == [value.dtype for value in case.expected]

    cases_with_inputs = [case for case in load_runnable_cases() if case.sample]
    with_weights = [
        convert_inputs_to_initializers(case, input_count=1)
        for case in cases_with_inputs
        if len(case.sample) > 1
    ]
    assert_no_failures(
        collect_failures(
            check_case,
            cases_with_inputs
            + [case for case in map(record_runtime_outputs, with_weights) if case],
        )
    )
    assert any("matmul" in rule for rule in fired)


# Upgrading


def build_single_node_case(op_type, opset, shape, *constants, **attributes):
    g = Graph()
    y = g.op(op_type, g.input("x", shape), *map(g.const, constants), **attributes)
    g.output(y, [f"size_{axis}" for axis in range(len(shape))])
    return Case(
        f"{op_type} at {opset}", g.build_model(opset), {"x": draw_gaussian(g.rng, shape)}, []
    )


def build_additional_cases():
    image, ones = (1, 4, 7, 6), np.ones((4, 7, 6))
    half_pixel_attributes = {
        "coordinate_transformation_mode": "tf_half_pixel_for_nn",
        "nearest_mode": "floor",
    }
    groups = build_single_node_case("GroupNormalization", 18, image, [2, 3], [-1, 1], num_groups=2)
    groups.model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "channels"
    regions = build_single_node_case("RoiAlign", 10, image, [[1, 1, 5, 4]], [0], output_height=2)
    batches = regions.model.graph.initializer[1]
    batches.CopyFrom(numpy_helper.from_array(np.zeros(1, np.int64), batches.name))
    dynamic_slice = build_single_node_case("DynamicSlice", 9, image, [0, 1], [1, 3])
    for bound in dynamic_slice.model.graph.initializer:
        indices = numpy_helper.to_array(bound).astype(np.int64)
        bound.CopyFrom(numpy_helper.from_array(indices, bound.name))
    mixed_types = build_single_node_case("LayerNormalization", 13, image, ones[0, 0])
    mixed_types.model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    mixed_types.sample["x"] = mixed_types.sample["x"].astype(np.float16)
    statistics = np.arange(1, 5)
    training = build_single_node_case("BatchNormalization", 12, image, *[statistics] * 4)
    training.model.graph.node[0].output.extend(["mean", "variance", "saved_mean", "saved_variance"])
    for case in [
        groups,
        training,
        build_single_node_case("Scale", 8, image, scale=2.0),
        build_single_node_case("Crop", 9, image, border=[1, 2, 0, 1]),
        build_single_node_case("ScaledTanh", 9, image, alpha=2.0, beta=0.5),
        build_single_node_case("ThresholdedRelu", 9, image, alpha=0.5),
        build_single_node_case("MeanVarianceNormalization", 8, image),
        build_single_node_case("LayerNormalization", 11, image, ones[0, 0]),
        build_single_node_case("Affine", 8, image, alpha=2.0, beta=-1.0),
        build_single_node_case("ImageScaler", 8, image, scale=0.5, bias=[1.0, 2.0, 3.0, 4.0]),
        build_single_node_case(
            "BatchNormalization", 7, image, 2 * ones, ones, -ones, 3 * ones, spatial=0
        ),
        build_single_node_case("Resize", 10, image, [1, 1, 0.6, 1.5]),
        build_single_node_case("Resize", 10, image, [1, 1, 0.6, 1.5], mode="linear"),
        build_single_node_case("Resize", 11, image, [], [1, 1, 2.5, 0.5], **half_pixel_attributes),
        regions,
        dynamic_slice,
        mixed_types,
    ]:
        yield replace(case, expected=compute_outputs(case.model, case.sample))


def build_opset_6_cases():
    """ONNX Runtime cannot run opset 6, so the expected outputs come from a newer opset."""
    by_name = {case.name: case for case in load_cases()}
    for name in ("test_lstm_with_peepholes", "test_gru_defaults", "test_rnn_seq_length"):
        yield downgrade_case(by_name[name], 6, output_sequence=1)
    yield downgrade_case(by_name["test_dropout_default_old"], 6, is_test=1)
    newer = record_runtime_outputs(
        build_single_node_case("Upsample", 7, (1, 2, 3, 4), scales=[1.0, 1.0, 2.0, 3.0])
    )
    older = build_single_node_case("Upsample", 6, (1, 2, 3, 4), height_scale=2.0, width_scale=3.0)
    yield replace(older, expected=newer.expected)


def list_old_opset_cases():
    older = (downgrade_case(case, opset) for case in load_runnable_cases() for opset in (7, 10, 11))
    yield from (case for case in map(record_runtime_outputs, filter(None, older)) if case)
    yield from build_additional_cases()
    yield from build_opset_6_cases()
    yield from (case for case in load_cases() if case.opset == 6)
    yield from (case for case in load_runnable_cases() if case.opset > 6)


def test_upgraded_models_give_the_same_results(tmp_path):
    fired = set()

    def check_case(case):
        model, rules = compile_case(case, tmp_path, "-D", "min_opset=21", *FLOAT_ONLY)
        assert replace(case, model=model).opset == 21
        assert_outputs_match(model, case, rtol=1e-4)
        fired.update(rules)

    assert_no_failures(collect_failures(check_case, list_old_opset_cases()))
    text = "".join(path.read_text() for path in RULES.glob("upgrade/*.qrule"))
    assert set(re.findall(r"^upgrade (\w+)", text, re.MULTILINE)) - fired == set()


# Folding

FOLDABLE_OPERATORS = """Abs Add Cast CastLike Concat ConstantOfShape Div Expand Flatten Gather Max
    Min Mul Neg Pow Reciprocal ReduceL2 ReduceSum Reshape Round Shape Size Slice Split Sqrt Squeeze
    Sub Sum Tile Transpose Unsqueeze"""


@pytest.mark.parametrize("opset", [0, 21], ids=["own opset", "upgraded"])
def test_folded_models_give_the_same_results(opset, tmp_path):
    operators, folded = set(FOLDABLE_OPERATORS.split()), set()

    def check_case(case):
        model, _ = compile_case(case, tmp_path, "-D", f"min_opset={opset}", *FLOAT_ONLY)
        assert_outputs_match(model, case, rtol=1e-6)
        before, after = ([node.op_type for node in m.graph.node] for m in (case.model, model))
        folded.update(op for op in operators if after.count(op) < before.count(op))

    selected = [
        case for case in load_runnable_cases() if case.model.graph.node[0].op_type in operators
    ]
    older = filter(None, (downgrade_case(case, 9) for case in selected))
    selected += filter(None, map(record_runtime_outputs, older))
    assert_no_failures(
        collect_failures(
            check_case,
            (
                append_output_identities(convert_inputs_to_initializers(c, input_count=0))
                for c in selected
            ),
        )
    )
    assert folded == operators

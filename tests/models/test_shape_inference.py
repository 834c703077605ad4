"""`qcc transform` infers correct shapes and folds constants correctly, on ONNX's test models."""

import re
from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import onnx
import pytest

from support.command import RULES, run_qcc, save_model
from support.onnx_test_suite import (
    append_output_identities,
    assert_no_failures,
    collect_failures,
    compute_outputs,
    convert_inputs_to_initializers,
    copy_model,
    load_cases,
    load_runnable_cases,
)
from support.operator_cases import build_operator_cases


def remove_declared_shapes(case):
    model = copy_model(case.model)
    del model.graph.value_info[:]
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    return replace(case, model=model)


def make_input_axes_dynamic(case):
    """ONNX Runtime rejects a Resize whose `sizes` have a dynamic length."""
    model = copy_model(case.model)
    fixed_names = [node.input[-1] for node in model.graph.node if node.op_type == "Resize"]
    for value in model.graph.input:
        if value.name in case.sample and value.name not in fixed_names:
            for dim in value.type.tensor_type.shape.dim:
                dim.Clear()
    return replace(case, model=model)


def keep_first_input(case):
    return convert_inputs_to_initializers(case, input_count=1)


def remove_all_inputs(case):
    return append_output_identities(convert_inputs_to_initializers(case, input_count=0))


VARIANTS = {
    "as given": lambda case: case,
    "one input": keep_first_input,
    "dynamic axes": make_input_axes_dynamic,
    "one input with dynamic axes": lambda case: make_input_axes_dynamic(keep_first_input(case)),
}


def transform_case(case, directory, *flags):
    output = directory / "result.onnx"
    run_qcc(
        "transform",
        "-r",
        RULES,
        save_model(case.model, directory / "model.onnx"),
        "-o",
        output,
        *flags,
    )
    return onnx.load(output)


def get_declared_shape(value):
    """Returns None for an unknown rank, and has None for each unknown size."""
    if not value.type.tensor_type.HasField("shape"):
        return None
    dims = value.type.tensor_type.shape.dim
    return [dim.dim_value if dim.HasField("dim_value") else None for dim in dims]


def is_consistent(declared, actual):
    return declared is None or (
        len(declared) == len(actual)
        and all(size in (None, expected) for size, expected in zip(declared, actual, strict=True))
    )


def count_known_facts(declared):
    """Counts the rank and each known size."""
    return 0 if declared is None else 1 + sum(size is not None for size in declared)


def has_untracked_shapes(model):
    """qcc has no types for the items of a sequence, and ignores a loop body's declared sizes."""
    return any(re.search("Loop|Scan|Sequence", node.op_type) for node in model.graph.node)


def assert_shapes_are_consistent(model, case):
    for output, expected in zip(model.graph.output, case.expected, strict=True):
        declared = get_declared_shape(output)
        assert is_consistent(declared, expected.shape), f"{declared} is not {expected.shape}"


def assert_shapes_are_as_complete_as_onnx(model, case):
    reference = onnx.shape_inference.infer_shapes(case.model, data_prop=True)
    outputs = zip(model.graph.output, reference.graph.output, case.expected, strict=True)
    for output, reference_output, expected in outputs:
        declared, by_onnx = get_declared_shape(output), get_declared_shape(reference_output)
        if is_consistent(by_onnx, expected.shape):
            is_complete = count_known_facts(declared) >= count_known_facts(by_onnx)
            assert is_complete, f"qcc infers {declared}, and ONNX infers {by_onnx}"


def assert_outputs_match(actual_outputs, expected_outputs):
    for actual, expected in zip(actual_outputs, expected_outputs, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-5, strict=True)


@cache
def list_reproducible_cases():
    """Returns the cases for which ONNX Runtime computes the outputs that the test suite expects."""
    expected_outputs = {case.name: case.expected for case in load_cases()}
    cases = []
    for case in load_runnable_cases():
        try:
            assert_outputs_match(case.expected, expected_outputs[case.name])
        except AssertionError:
            continue
        cases.append(replace(case, expected=expected_outputs[case.name]))
    return cases + list(build_operator_cases())


@pytest.mark.parametrize("variant", VARIANTS)
def test_transformed_models_have_the_expected_shapes_and_outputs(variant, tmp_path):
    def derive_cases(cases):
        return [remove_declared_shapes(VARIANTS[variant](case)) for case in cases]

    def check_shapes(case):
        model = transform_case(case, tmp_path)
        assert_shapes_are_consistent(model, case)
        if not has_untracked_shapes(case.model):
            assert_shapes_are_as_complete_as_onnx(model, case)
        return model

    def check_shapes_and_outputs(case):
        assert_outputs_match(compute_outputs(check_shapes(case), case.sample), case.expected)

    reproducible = list_reproducible_cases()
    names = {case.name for case in reproducible}
    # The models without a default opset consist of training operators.
    others = [case for case in load_cases() if case.name not in names and case.opset]
    failures = {}
    for check, cases in ((check_shapes_and_outputs, reproducible), (check_shapes, others)):
        for is_untracked in (False, True):  # so that no batch has both kinds
            selected = [case for case in cases if has_untracked_shapes(case.model) == is_untracked]
            failures |= collect_failures(check, derive_cases(selected))
    assert_no_failures(failures)


def list_foldable_operators():
    text = "".join(path.read_text() for path in RULES.glob("schema/*.qrule"))
    declarations = re.findall(r"^op (\w+)\((.*(?:\n .*)*)", text, re.MULTILINE)
    return {name for name, rest in declarations if re.search(r"\sfold\s", rest)}


def count_node_types(model):
    return Counter(node.op_type for node in model.graph.node)


def test_each_fold_clause_gives_the_expected_outputs(tmp_path):
    folded = set()

    def check_case(case):
        model = transform_case(case, tmp_path, "-D", "folding_keeps_size=false")
        assert_shapes_are_consistent(model, case)
        assert_outputs_match(compute_outputs(model, {}), case.expected)
        folded.update(count_node_types(case.model) - count_node_types(model))

    cases = [remove_declared_shapes(remove_all_inputs(case)) for case in list_reproducible_cases()]
    assert_no_failures(collect_failures(check_case, cases))
    assert list_foldable_operators() - folded == set()

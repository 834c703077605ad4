"""`qcc test`: its TAP output, its failure messages, and the errors that --verify detects."""

import re
import subprocess
from pathlib import Path

import pytest

from support.command import QCC, RULES, run_qcc


def run_tests(directory: Path, text: str, *flags: str, status: int) -> str:
    """Tests a file that adds `text` to the standard rules. The text begins on line 2."""
    (directory / "own.qrule").write_text(f"use std\n{text.strip()}\n")
    return run_qcc("test", *flags, "own.qrule", status=status, cwd=directory).stdout


def get_tap_comments(tap: str) -> str:
    return "\n".join(line[1:].strip() for line in tap.splitlines() if line.startswith("#"))


# Running examples


def test_example_runs_in_each_mode_on_each_target(tmp_path: Path) -> None:
    example = """
        example "layer #1" for qdq, qoperator on cpu, cpu-vnni {
          input  x: f32[4, 16]
          graph  y = MatMul(x, random(16, 8))
          expect matmul, count("MatMulInteger") == (if mode == "qdq" then 0 else 1)
        }"""
    assert run_tests(tmp_path, example, status=0).splitlines() == [
        r"ok 1 - layer \#1 (qdq, cpu)",
        r"ok 2 - layer \#1 (qdq, cpu-vnni)",
        r"ok 3 - layer \#1 (qoperator, cpu)",
        r"ok 4 - layer \#1 (qoperator, cpu-vnni)",
        "1..4",
    ]


def test_example_without_a_mode_uses_the_target_default(tmp_path: Path) -> None:
    example = 'example "e" on cpu, qnn { input x: f32[4] graph y = Neg(x) expect sqnr > 30 }'
    assert run_tests(tmp_path, example, status=0).splitlines()[:2] == [
        "ok 1 - e (dynamic, cpu)",
        "ok 2 - e (qdq, qnn)",
    ]


def test_node_cannot_have_more_outputs_than_its_operator(tmp_path: Path) -> None:
    text = """
        op acme.Both(x) -> a: x, b: x  means Neg(x)
        example "e" { input x: f32[4] graph a, b = acme.Both(x) expect sqnr > 30 }"""
    assert "expected 2 values, but Neg has 1 output" in run_tests(tmp_path, text, status=1)


def test_prove_runs_single_standard_files() -> None:
    files = [RULES / "ops/pad.qrule", RULES / "targets/cpu.qrule"]
    process = subprocess.run(
        ["prove", "--exec", f"{QCC} test", *files], capture_output=True, text=True, check=False
    )
    assert process.returncode == 0, process.stdout + process.stderr
    assert re.search(r"pad\.qrule \.+ ok", process.stdout)


def test_example_settings_opsets_and_ranges_are_applied(tmp_path: Path) -> None:
    examples = """
        example "the last opset wins" for qdq since 13 until 14 {
          set    weight_type = u8
          set    float_outputs = ["Conv", "MatMul"]
          input  x: f32[4, 16] in 2..3
          graph  y = MatMul(x, random(16, 8))
          expect opset == 14, weight_type == u8, float_outputs == ["Conv", "MatMul"]
          expect extent(x)[0] >= 2, extent(x)[0] < 2.01, extent(x)[1] <= 3, extent(x)[1] > 2.99
        }
        example "integers reach both ends, and bools both values" for qdq {
          input  i: s64[16] in -2..3
          input  b: bool[16]
          graph  x = Add(Cast(i) { to: f32 }, Cast(b) { to: f32 })
          graph  y = MatMul(x, random(16, 8))
          expect opset == 17, extent(x) == [-2, 4]
        }"""
    assert "not ok" not in run_tests(tmp_path, examples, status=0)


def test_custom_operator_is_evaluated_by_its_decomposition(tmp_path: Path) -> None:
    rules = """
        domain acme = "com.acme"
        op acme.Twice(x) -> y: x means Add(x, x)
        prepare twice_by_factor {
          match   y = acme.Twice(x)
          rewrite y = Mul(x, 2)
        }
        example "twice" {
          input  x: f32[8]
          graph  y = acme.Twice(x)
          expect twice_by_factor, sqnr > 100
        }"""
    assert "not ok" not in run_tests(tmp_path, rules, "--verify", status=0)


FAILURES = {
    "sqnr > 90": r"own.qrule:6: expected `sqnr > 90`, but sqnr is \d\d(\.\d)?$",
    'count("MatMul") == 3': r'count\("MatMul"\) is 1$',
    "not matmul": r"it fired$",
    "matmul_dynamic": r"it did not fire: it does not apply to mode qdq, only to dynamic, auto$",
    "conv": r"there was no Conv",
    "fuse_gelu": r"it does not apply to a model whose final opset is 17$",
    "unary": r"at Tanh 'Tanh', .*no integer kernel.* \(.*\.qrule:\d+\)$",
    "move_keeps_scale": r"at Transpose 'Transpose', not profitable: ",
    "matmul_storage": r"at MatMul 'product', .*min_stored_size",
}


@pytest.mark.parametrize("expectation", FAILURES)
def test_failure_message_gives_the_actual_value(tmp_path: Path, expectation: str) -> None:
    example = f"""
        example "one layer" for qdq {{
          input  x: f32[4, 16]
          graph  product = MatMul(x, random(16, 8))
          graph  y = Tanh(Transpose(Tanh(product)))
          expect {expectation}
        }}"""
    tap = run_tests(tmp_path, example, status=1)
    assert tap.startswith("not ok 1 - one layer (qdq, cpu)\n")
    assert re.search(FAILURES[expectation], get_tap_comments(tap))


BROKEN_EXAMPLES = {
    "input x: f32[4] in 2..1  graph y = Relu(x)": "min <= max",
    "input x: u8[4] in 0..300  graph y = Identity(x)": "two numbers that u8 can represent",
    "input x: f32[4]  let y = x  expect y": "needs a `graph` with an output",
    "input x: f32[4]  graph y = x": "`y` is not the output of a new node",
    "input x: f32[4]  graph y = Gelu(x)": "opset 17 has no Gelu",
    "input x: f32[4]  graph y = MatMul(x, random(3, 3))": "before any rule, ONNX Runtime cannot",
    "set force = true  input x: f32[4]  graph y = Relu(x)": "`set force = true` has no effect",
}


@pytest.mark.parametrize("body", BROKEN_EXAMPLES)
def test_invalid_example_does_not_affect_others(tmp_path: Path, body: str) -> None:
    examples = f"""
        example "broken" {{ {body} }}
        example "sound" {{ input x: f32[4]  graph y = Relu(x)  expect sqnr > 100 }}"""
    tap = run_tests(tmp_path, examples, status=1)
    assert "own.qrule:2" in get_tap_comments(tap) and BROKEN_EXAMPLES[body] in get_tap_comments(tap)
    assert tap.endswith("ok 2 - sound (dynamic, cpu)\n1..2\n") and tap.count("not ok") == 1


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("ms.FastGelu(x, cast(1, s64))", "ONNX Runtime cannot load"),
        ("Transpose(x)", "`y` has a different shape"),
    ],
)
def test_result_must_run_though_no_sqnr_is_expected(
    tmp_path: Path, result: str, message: str
) -> None:
    rules = f"""
        tidy corrupt {{ match y = Relu(x)  rewrite y = {result} }}
        example "corrupted" {{ input x: f32[n, m]  graph y = Relu(x)  expect corrupt }}"""
    assert f"after the rules, {message}" in get_tap_comments(run_tests(tmp_path, rules, status=1))


# Coverage

CONDITIONAL_RULE = "prepare cancel { match y = Neg(Neg(x))  when rank(x) == 1  rewrite y = x }\n"
FIRES = 'example "fires" { input x: f32[4]  graph y = Neg(Neg(x))  expect cancel }\n'
DECLINES = 'example "declines" { input x: f32[4, 4]  graph y = Neg(Neg(x))  expect not cancel }\n'
UNRELATED_EXAMPLE = 'example "no Neg" { input x: f32[4]  graph y = Abs(x)  expect not cancel }\n'


@pytest.mark.parametrize(
    ("examples", "missing"),
    [
        ("", "`expect cancel`"),
        (DECLINES, "`expect cancel`"),
        (FIRES, "`expect not cancel`"),
        (FIRES + UNRELATED_EXAMPLE, "`expect not cancel`"),
    ],
)
def test_rule_needs_examples(tmp_path: Path, examples: str, missing: str) -> None:
    tap = run_tests(tmp_path, CONDITIONAL_RULE + examples, status=1)
    assert tap.count("not ok") == 1
    assert f"own.qrule:2: no example has {missing}" in get_tap_comments(tap)


def test_two_examples_cover_a_rule(tmp_path: Path) -> None:
    tap = run_tests(tmp_path, CONDITIONAL_RULE + FIRES + DECLINES, status=0)
    assert tap.endswith("ok 3 - every rule of own.qrule has its examples\n1..3\n")


# Incorrect rules. Each has a template, the incorrect and correct text for `@`, and an example.

LAYERS = "input x: f32[1, 4, 6, 6]  graph y = mix({})"
WRONG_RULES = {
    "swapped zero points": (
        """lower suspect for qoperator {
          match   y = Q(Sigmoid(DQ(x, sx, zx)), sy, zy)
          rewrite y = ms.QLinearSigmoid(x, @) }""",
        ("sx, zy, sy, zx", "sx, zx, sy, zy"),
        "for qoperator { " + LAYERS.format("Sigmoid(mix(x))"),
    ),
    "a dropped attribute": (
        """lower suspect for qoperator {
          match   y = Q(LeakyRelu(DQ(x, sx, zx)) { ... }, sy, zy)
          rewrite y = ms.QLinearLeakyRelu(x, sx, zx, sy, zy) @ }""",
        ("", "{ ... }"),
        "for qoperator { " + LAYERS.format("LeakyRelu(mix(x)) { alpha: 0.1 }"),
    ),
    "a wrong axis": (
        """lower suspect for qoperator {
          match   y = Q(Softmax(DQ(x, sx, zx)) { axis }, sy, zy)
          rewrite y = ms.QLinearSoftmax(x, sx, zx, sy, zy) { axis: @, opset } }""",
        ("axis + 1", "axis"),
        "for qoperator { set force = true " + LAYERS.format("Softmax(mix(x)) { axis: 2 }"),
    ),
    "a quantized tensor that is padded with 0": (
        """lower suspect for qoperator {
          match   y = Q(Pad(DQ(x, s, z), pads), s, z)
          rewrite y = Pad(x, pads, @) }
        disable fold_pad_into_conv""",
        ("none", "z"),
        "for qoperator { " + LAYERS.format("Pad(mix(x), [0, 0, 1, 1, 0, 0, 1, 1])"),
    ),
    "a forgotten zero point of a dynamic activation": (
        """lower suspect for dynamic {
          match   y = MatMul(DQ(a, sa, _za), DQ(b, sb, _) { axis: 1 })
          rewrite y = Mul(Cast(MatMulInteger(a, b, @)) { to: f32 }, Mul(sa, sb)) }""",
        ("none", "_za"),
        '{ set activation_scales = "tensor"  input x: f32[4, 16]'
        "  graph y = MatMul(x, random(16, 8))",
    ),
    "scales along the wrong axis of a square weight": (
        """lower suspect for qdq {
          match   y = DQ(w: const is_s8, s, z) { axis }
          rewrite y = DequantizeLinear(w, s, z) { axis: @ } }
        def is_s8(w) = dtype(w) == s8""",
        ("1 - axis", "axis"),
        "for qdq { input x: f32[4, 8]  graph y = MatMul(x, random(8, 8))",
    ),
    "a factor that misses the bias": (
        """prepare suspect {
          match   y = Mul(Conv(x, w: const, b: const), c: const scalar)
          rewrite y = Conv(x, w * c, @) }""",
        ("b", "b * c"),
        "{ input x: f32[1, 4, 6, 6]  graph y = Mul(mix(x), 1.1)",
    ),
    "a constant that is nearly right": (
        """prepare suspect {
          match   y = Div(Clip(Add(x, 3), 0, 6), 6)
          rewrite y = HardSigmoid(x) { alpha: @ } }""",
        ("0.17", "1 / 6"),
        "{ input x: f32[32] in -4..4  graph y = Div(Clip(Add(x, 3), 0, 6), 6)",
    ),
    "an upgrade that keeps the axis of Softmax": (
        """upgrade suspect to 13 {
          match   y = Softmax(x: float[2, 3, 4]) { axis: 1 }
          rewrite y = @ }""",
        ("Softmax(x) { axis: 1 }", "Reshape(Softmax(Flatten(x)), [2, 3, 4])"),
        "for qdq until 12 { input x: f32[2, 3, 4]  graph y = Softmax(x)",
    ),
    "a smoothing factor that is not compensated": (
        """balance suspect once {
          match   y = MatMul(x, w: const)
          rewrite y = MatMul(Mul(x, 2), @) }""",
        ("w * 2", "w / 2"),
        "for qdq { input x: f32[4, 16]  graph y = MatMul(x, random(16, 8))",
    ),
    "an imported Q/DQ pair that loses its zero point": (
        """lift suspect {
          match   y = DequantizeLinear(x, s: scalar, z)
          rewrite y = DQ(x, s, @) }""",
        ("z - z", "z"),
        "for qdq { input x: f32[4, 16]  graph y = paired(x, u8)",
    ),
    "two transposes that do not cancel": (
        """tidy suspect {
          match   y = Transpose(Transpose(x) { perm: [1, 2, 0] }) { perm: [1, 2, 0] }
          rewrite y = @ }
        disable merge_transposes""",
        ("x", "Transpose(x) { perm: [2, 0, 1] }"),
        "{ input x: f32[3, 3, 3]"
        "  graph y = Transpose(Transpose(x) { perm: [1, 2, 0] }) { perm: [1, 2, 0] }",
    ),
}


def format_suspect_rule(name: str, corrected: bool) -> str:
    template, versions, model = WRONG_RULES[name]
    return f'{template.replace("@", versions[corrected])}\nexample "it" {model}  expect suspect }}'


@pytest.mark.parametrize("name", WRONG_RULES)
def test_verify_reports_only_the_incorrect_rule(tmp_path: Path, name: str) -> None:
    run_tests(tmp_path, format_suspect_rule(name, corrected=False), status=0)
    report = get_tap_comments(
        run_tests(tmp_path, format_suspect_rule(name, corrected=False), "--verify", status=1)
    )
    assert re.match(r"own\.qrule:2:\d+: error: rule `suspect` changes the result", report)
    assert set(re.findall(r"rule `(\w+)`", report)) == {"suspect"}


@pytest.mark.parametrize("name", WRONG_RULES)
def test_verify_accepts_the_corrected_rule(tmp_path: Path, name: str) -> None:
    assert "not ok" not in run_tests(
        tmp_path, format_suspect_rule(name, corrected=True), "--verify", status=0
    )


def test_verify_checks_a_fold(tmp_path: Path) -> None:
    rules = """
        op Abs(x) -> y: x fold -x
        example "folded" { input x: f32[8]  graph y = Add(x, Abs(random(8))) }"""
    report = get_tap_comments(run_tests(tmp_path, rules, "--verify", status=1))
    assert "the `fold` of `Abs` changes the result" in report


def test_examples_round_every_f16_tensor(tmp_path):
    (tmp_path / "own.qrule").write_text("""use std
        example "overflow" for fp16 {
          input  x: f32[4, 64] in -600..600
          graph  large = MatMul(MatMul(x, random(64, 64)), random(64, 64) * 10)
          graph  y = MatMul(large, random(64, 64) / 10)
          expect sqnr > 20
        }""")
    assert "sqnr > 20" in run_qcc("test", tmp_path / "own.qrule", status=1).stdout

"""The Python package, imported from its source and running the built executable."""

import itertools
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import qcc
from qcc import _protos
from support import command, inference
from support.command import QCC, ROOT
from support.digits import DIGITS, load_batches, load_validation_samples, save_calibration_samples
from support.inference import measure_accuracy

ENVIRONMENT = {**os.environ, "PYTHONPATH": str(ROOT / "python"), "QCC_PROGRAM": str(QCC)}
# These are parameters of the functions, or control what the command prints.
UNTYPED_FLAGS = {
    *("output", "calib", "eval", "per-tensor"),
    *("json", "json-progress", "trace", "dump", "quiet", "version", "help"),
}
STACKED_SAMPLES = load_batches(training=True)[:16]


def test_result_matches_the_command(tmp_path):
    calib = save_calibration_samples(tmp_path)
    flags = "--mode", "qoperator", "--per-tensor", "-D", "float_outputs=Gemm,MatMul"
    command.run_qcc(DIGITS, "-o", tmp_path / "command.onnx", "--calib", calib, *flags)
    options = {"per_channel": False, "define": {"float_outputs": ["Gemm", "MatMul"]}}
    result = qcc.quantize(DIGITS, tmp_path / "out.onnx", calib=calib, mode="qoperator", **options)

    assert result.output.read_bytes() == (tmp_path / "command.onnx").read_bytes()
    assert (result.mode, result.target, result.quantized["Conv"]) == ("qoperator", "cpu", 2)
    assert result.size_after == result.output.stat().st_size < result.size_before
    assert result.accuracy.validated and result.accuracy.sqnr > 25
    assert f"{result.accuracy.sqnr:.1f} dB" in result.summary


@pytest.mark.parametrize(
    ("subcommand", "options"),
    [
        ([], qcc.Options),
        (["calibrate"], qcc.CalibrateOptions),
        (["compare"], qcc.CompareOptions),
        (["explain"], qcc.ExplainOptions),
        (["lint"], qcc.LintOptions),
        (["transform"], qcc.TransformOptions),
    ],
)
def test_typed_options_are_the_flags_of_the_command(subcommand, options):
    """If this fails after you add a flag, add its key in python/qcc/_flags.py."""
    help_text = command.run_qcc(*subcommand, "--help").stdout
    flags = set(re.findall(r"^  (?:-\w,|   ) --([\w-]+)", help_text, re.MULTILINE))
    keys = {name.replace("_", "-") for name in options.__annotations__}
    assert keys - {"progress"} == flags - UNTYPED_FLAGS


def test_misspelled_option_is_rejected_even_if_false():
    with pytest.raises(qcc.UsageError, match="no option `per_chanel`"):
        qcc.quantize(DIGITS, per_chanel=False)
    assert qcc.quantize(DIGITS, plain=False, quiet=False).quantized


def test_command_does_not_pass_on_its_program_variable(tmp_path):
    program = tmp_path / "program"
    program.write_text('#!/bin/sh\necho "${QCC_PROGRAM-unset}"\n')
    program.chmod(0o755)
    environment = {**ENVIRONMENT, "QCC_PROGRAM": str(program)}
    assert subprocess.check_output([sys.executable, "-m", "qcc"], env=environment) == b"unset\n"


def test_shape_and_list_options():
    result = qcc.quantize(DIGITS, shape={"pairs": (1, 8, 4)}, exclude=["op:MatMul", "op:Gather"])
    assert result.model.graph.input[0].type.tensor_type.shape.dim[0].dim_value == 1
    assert not result.quantized


@pytest.mark.parametrize("max_inline_bytes", [_protos.MAX_INLINE_BYTES, 0])
def test_model_proto_as_input_and_output(max_inline_bytes, monkeypatch):
    monkeypatch.setattr(_protos, "MAX_INLINE_BYTES", max_inline_bytes)
    model = onnx.load(DIGITS)
    onnx.helper.set_model_props(model, {"task": "digits"})
    before = model.SerializeToString()
    result = qcc.quantize(model)
    assert model.SerializeToString() == before
    assert result.output is None and result.model.metadata_props[0].value == "digits"
    assert result.model.graph == qcc.quantize(DIGITS).model.graph


def test_large_weights_in_subgraphs_become_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr(_protos, "MAX_INLINE_BYTES", 0)
    numbers = ", ".join(map(str, range(2048)))
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]> g (bool c) => (float[2048] y) {{
            y = If(c) <then_branch = a () => (float[2048] t) <float[2048] w = {{{numbers}}}> {{
                           t = Neg(w) }},
                       else_branch = b () => (float[2048] e) {{
                           e = Constant<value = float[2048] {{{numbers}}}>() }}>
        }}""")
    _protos.write_model(model, tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").stat().st_size < 1000
    results = inference.run_model(tmp_path / "m.onnx", [{"c": np.array(c)} for c in (True, False)])
    assert [outputs[0][7] for outputs in results] == [-7, 7]


@pytest.mark.parametrize(
    "samples",
    [
        ({"pairs": batch} for batch in STACKED_SAMPLES),
        [batch.tolist() for batch in STACKED_SAMPLES],
        itertools.cycle(STACKED_SAMPLES),
        {"pairs": STACKED_SAMPLES},
        STACKED_SAMPLES,
    ],
    ids=["generator", "lists", "endless", "stacked", "array"],
)
def test_sample_containers_give_the_same_result(samples, tmp_path):
    options = {"plain": True, "max_samples": len(STACKED_SAMPLES)}
    expected = qcc.quantize(DIGITS, calib=save_calibration_samples(tmp_path), **options)
    assert qcc.quantize(DIGITS, calib=samples, **options).model == expected.model


def test_saved_ranges(tmp_path):
    qcc.calibrate(DIGITS, tmp_path / "ranges", calib=STACKED_SAMPLES)
    result = qcc.quantize(DIGITS, tmp_path / "out.onnx", ranges=tmp_path / "ranges")
    assert (
        result.mode == "qdq"
        and measure_accuracy(DIGITS, result.output, load_validation_samples()) > 20
    )


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"model": "-absent.onnx"}, qcc.InputError, "-absent.onnx"),
        ({"model": b"bytes"}, TypeError, "a path or a ModelProto"),
        ({"per_chanel": True}, qcc.UsageError, "per-channel"),
        ({"bits": 5}, ValueError, "one of 2, 4, 8"),
        ({"calib": iter(())}, qcc.InputError, "no samples"),
        ({"calib": [{"pairs": object()}]}, qcc.InputError, "`pairs` is not an array"),
        ({"calib": [{"other": STACKED_SAMPLES[0]}]}, qcc.InputError, "no array for input `pairs`"),
        ({"calib": STACKED_SAMPLES, "min_sqnr": 90, "max_size": 30}, qcc.LimitError, "90"),
    ],
)
def test_errors_raise_typed_exceptions(options, error, message, tmp_path):
    with pytest.raises(error, match=message):
        qcc.quantize(**{"model": DIGITS, "output": tmp_path / "out.onnx", **options})
    assert not (tmp_path / "out.onnx").exists()


def test_model_proto_with_unloaded_external_data_is_rejected(tmp_path):
    onnx.save(onnx.load(DIGITS), tmp_path / "m.onnx", save_as_external_data=True)
    with pytest.raises(qcc.InputError, match="pass the model's path"):
        qcc.quantize(onnx.load(tmp_path / "m.onnx", load_external_data=False))


def test_warnings_point_to_the_caller():
    with pytest.warns(qcc.QccWarning, match="random data") as caught:
        qcc.quantize(DIGITS, calib="random", plain=True)
    assert caught[0].filename == __file__


def test_crash_is_an_exception(tmp_path, monkeypatch):
    (tmp_path / "killed").write_text("#!/bin/sh\nkill -KILL $$\n")
    (tmp_path / "killed").chmod(0o755)
    monkeypatch.setenv("QCC_PROGRAM", str(tmp_path / "killed"))
    with pytest.raises(qcc.CrashError, match="Killed"):
        qcc.quantize(DIGITS)


def test_interrupt_terminates_the_child_process(tmp_path, temporary_directory):
    script = f"""
import numpy, qcc, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
qcc.quantize({str(DIGITS)!r}, "out.onnx", calib=numpy.ones((200_000, 1, 8, 4), "i1"))"""
    environment = {**ENVIRONMENT, "TMPDIR": str(temporary_directory)}
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, stderr=subprocess.PIPE
    ) as python:
        children = Path(f"/proc/{python.pid}/task/{python.pid}/children")
        while not (child := children.read_text().strip()) or (
            b"libonnxruntime" not in Path(f"/proc/{child}/maps").read_bytes()
        ):
            assert python.poll() is None
            time.sleep(0.005)
        python.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in python.communicate()[1]
    assert not Path(f"/proc/{child}").exists() and not (tmp_path / "out.onnx").exists()


def test_path_arguments_do_not_import_numpy_or_onnx(tmp_path):
    script = f"""
import sys, qcc.onnxruntime
qcc.onnxruntime.quantize_dynamic({str(DIGITS)!r}, "out.onnx")
assert not {{"numpy", "onnx", "onnxruntime"}} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=ENVIRONMENT, check=True)


def test_version_matches_the_command_and_the_changelog():
    arguments = [sys.executable, "-m", "qcc", "--version"]
    stdout = subprocess.check_output(arguments, env=ENVIRONMENT, text=True)
    assert stdout == f"qcc {qcc.version()}\n"
    assert f"\n## {qcc.version()}\n" in (ROOT / "CHANGELOG.md").read_text()

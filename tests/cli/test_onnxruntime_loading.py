"""qcc's declarations of ONNX Runtime's C API match its header; load errors give the cause."""

import os
import shutil
import subprocess

import pytest

from support.command import ROOT, RULES, run_qcc
from support.text_models import Case, create_samples, draw_uniform

INCLUDE = os.environ.get("QCC_ONNXRUNTIME_INCLUDE")
needs_header = pytest.mark.skipif(not INCLUDE, reason="QCC_ONNXRUNTIME_INCLUDE is not set")

CHECKS = r"""
#include <onnxruntime_c_api.h>
#include <stddef.h>

#include "api_tables.h"

#define ENTRY(Table, position, name, Result, ...)                                         \
    _Static_assert(offsetof(Table, name) == (position) * sizeof(void *), "offset of " #name); \
    _Static_assert(_Generic(((Table *)0)->name, Result(*)(__VA_ARGS__): 1, default: 0),   \
                   "type of " #name);
#define API_ENTRY(...) ENTRY(OrtApi, __VA_ARGS__)
#define BASE_ENTRY(...) ENTRY(OrtApiBase, __VA_ARGS__)
#define CUSTOM_OP_ENTRY(...) ENTRY(OrtCustomOp, __VA_ARGS__)
#define CONSTANT(name, value) _Static_assert((name) == (value), "value of " #name);

ORT_API_ENTRIES(API_ENTRY)
ORT_BASE_ENTRIES(BASE_ENTRY)
ORT_CUSTOM_OP_ENTRIES(CUSTOM_OP_ENTRY)
ORT_CONSTANTS(CONSTANT)

#define LIKE_INT(Type) _Static_assert(sizeof(Type) == sizeof(int), "size of " #Type);
LIKE_INT(GraphOptimizationLevel)
LIKE_INT(ONNXTensorElementDataType)
LIKE_INT(ONNXType)
LIKE_INT(OrtAllocatorType)
LIKE_INT(OrtCustomOpInputOutputCharacteristic)
LIKE_INT(OrtLoggingLevel)
LIKE_INT(OrtMemType)
_Static_assert(ORT_API_NEEDED <= ORT_API_VERSION, "version");
"""

TABLES = (ROOT / "runtime/backend/api_tables.h").read_text()


def compile_header_checks(tables, directory):
    (directory / "api_tables.h").write_text(tables)
    (directory / "checks.c").write_text(CHECKS)
    command = ["cc", "-std=gnu23", "-fsyntax-only", "-w", f"-I{INCLUDE}", directory / "checks.c"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stderr


@needs_header
def test_offsets_types_and_constants_match_the_header(tmp_path):
    assert compile_header_checks(TABLES, tmp_path) == ""


@needs_header
@pytest.mark.parametrize(
    ("correct", "incorrect", "message"),
    [
        ("X(9, Run,", "X(10, Run,", "offset of Run"),
        ("const OrtValue *, int *)", "const OrtValue *, long *)", "type of IsTensor"),
        ("ORT_ENABLE_ALL, 99", "ORT_ENABLE_ALL, 3", "value of ORT_ENABLE_ALL"),
    ],
)
def test_incorrect_declaration_is_detected(correct, incorrect, message, tmp_path):
    assert message in compile_header_checks(TABLES.replace(correct, incorrect), tmp_path)


CASE = Case("y = MatMul(x, W)", create_samples(4, 8), W=draw_uniform(8, 8))


@pytest.mark.parametrize(
    ("library", "message"),
    [
        ("missing.so", "cannot load QCC_ONNXRUNTIME"),
        ("libm.so.6", "this is not ONNX Runtime's library"),
    ],
)
def test_onnxruntime_is_loaded_only_to_run_samples(library, message, tmp_path, monkeypatch):
    model, calib = CASE.write(tmp_path)
    run_qcc("calibrate", "-r", RULES, model, "--calib", calib, "--plain", "-o", tmp_path / "ranges")

    monkeypatch.setenv("QCC_ONNXRUNTIME", library)
    assert message in run_qcc("-r", RULES, model, "--calib", calib, status=1).stderr
    run_qcc("-r", RULES, model)
    run_qcc("-r", RULES, model, "--ranges", tmp_path / "ranges", "--plain")


# qcc also searches the checkout's .venv. This stub hides it by returning GLOB_NOMATCH.
NO_MATCHES = "int glob(void) { return 3; }"


def test_missing_onnxruntime_error_says_how_to_install_it(tmp_path, monkeypatch):
    ldconfig = shutil.which("ldconfig") or "/sbin/ldconfig"
    if b"libonnxruntime" in subprocess.run([ldconfig, "-p"], capture_output=True).stdout:
        pytest.skip("the system has ONNX Runtime")
    command = ["cc", "-shared", "-xc", "-", "-o", tmp_path / "hide.so"]
    subprocess.run(command, input=NO_MATCHES, text=True, check=True)
    model, calib = CASE.write(tmp_path)

    monkeypatch.delenv("QCC_ONNXRUNTIME", raising=False)
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    monkeypatch.setenv("LD_PRELOAD", str(tmp_path / "hide.so"))
    monkeypatch.setenv("ASAN_OPTIONS", "exitcode=99:verify_asan_link_order=0")
    message = run_qcc("-r", RULES, model, "--calib", calib, status=1).stderr
    assert "pip install onnxruntime" in message and "QCC_ONNXRUNTIME" in message

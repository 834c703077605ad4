"""Calibrating models with custom operators, from a decomposition or an operator library."""

import os
import subprocess

import numpy as np
import pytest

from support.command import (
    RULES,
    calibrate_abs_max,
    run_qcc,
    save_model,
    save_samples,
)
from support.graph_builder import Graph

INCLUDE = os.environ.get("QCC_ONNXRUNTIME_INCLUDE")

TRIPLE = r"""
#include <onnxruntime_c_api.h>

static const OrtApi *ort;
static void *create(const OrtCustomOp *op, const OrtApi *api, const OrtKernelInfo *info) {
    return &ort;
}
static void destroy(void *kernel) {}
static const char *name(const OrtCustomOp *op) { return "Triple"; }
static const char *provider(const OrtCustomOp *op) { return NULL; }
static size_t one(const OrtCustomOp *op) { return 1; }
static ONNXTensorElementDataType type(const OrtCustomOp *op, size_t i) { return 1; }
static OrtCustomOpInputOutputCharacteristic required(const OrtCustomOp *op, size_t i) { return 0; }

static void compute(void *kernel, OrtKernelContext *context) {
    const OrtValue *input;
    OrtValue *output;
    float *x, *y;
    ort->KernelContext_GetInput(context, 0, &input);
    ort->KernelContext_GetOutput(context, 0, (int64_t[]){1, 2}, 2, &output);
    ort->GetTensorMutableData((OrtValue *)input, (void **)&x);
    ort->GetTensorMutableData(output, (void **)&y);
    y[0] = 3 * x[0], y[1] = 3 * x[1];
}

static OrtCustomOpDomain *domain;

__attribute__((destructor)) static void unload(void) {
    if (domain) ort->ReleaseCustomOpDomain(domain);
}

OrtStatus *RegisterCustomOps(OrtSessionOptions *options, const OrtApiBase *base) {
    static OrtCustomOp op = {8, create, name, provider, type, one, type, one, compute, destroy,
                             required, required};
    ort = base->GetApi(8);
    if (!domain) {
        ort->CreateCustomOpDomain("example", &domain);
        ort->CustomOpDomain_Add(domain, &op);
    }
    return ort->AddCustomOpDomain(options, domain);
}
"""


@pytest.fixture
def custom_op_arguments(tmp_path):
    """Returns the arguments that calibrate a model with a custom operator and a MatMul."""
    g = Graph()
    tripled = g.op("Triple", g.input("x", (1, 2)), out="t", domain="example")
    g.output(g.op("MatMul", tripled, g.matrix(2, 2), out="y"), (1, 2))
    calib = save_samples([{"x": np.ones((1, 2), np.float32)}] * 2, tmp_path / "calib")
    return (
        save_model(g.build_model(domain="example"), tmp_path / "custom.onnx"),
        "--calib",
        calib,
        "--plain",
    )


def test_custom_operator_needs_a_kernel_or_a_body(custom_op_arguments):
    message = run_qcc("-r", RULES, *custom_op_arguments, status=1).stderr
    assert "Triple" in message and "--op-library" in message


def test_custom_operator_with_a_float_body(custom_op_arguments, tmp_path):
    rules = tmp_path / "triple.qrule"
    rules.write_text('domain own = "example"\nop own.Triple(x) -> y: x means Add(x, Add(x, x))')
    assert calibrate_abs_max(*custom_op_arguments, "-r", rules)["t"] == pytest.approx(3)


@pytest.mark.skipif(not INCLUDE, reason="QCC_ONNXRUNTIME_INCLUDE is not set")
def test_custom_operator_from_a_library(custom_op_arguments, tmp_path):
    library = tmp_path / "triple.so"
    command = ["cc", "-shared", "-fPIC", "-w", f"-I{INCLUDE}", "-xc", "-", "-o", library]
    subprocess.run(command, input=TRIPLE, text=True, check=True)
    assert calibrate_abs_max(*custom_op_arguments, "--op-library", library)["t"] == pytest.approx(3)


def test_error_names_a_missing_op_library(custom_op_arguments):
    assert (
        "absent.so"
        in run_qcc("-r", RULES, *custom_op_arguments, "--op-library", "absent.so", status=1).stderr
    )

"""qcc.quantize(metric=...), which calls a Python function on each candidate."""

import threading
from pathlib import Path

import numpy as np
import pytest

import qcc
from support.accuracy_models import build_matmul_chain, create_row_samples
from support.inference import run_model

CASE = build_matmul_chain(create_row_samples(8), sensitive_layer=3)


@pytest.mark.parametrize("external_data", [False, True])
def test_function_selects_the_fallbacks(tmp_path, external_data):
    expected, paths = np.array(run_model(CASE.model.SerializeToString(), CASE.samples)), []

    def measure_error(path):
        assert threading.current_thread() is threading.main_thread()
        paths.append(path)
        actual = np.array(run_model(path, CASE.samples))
        return np.abs(actual - expected).mean() / np.abs(expected).mean()

    output = tmp_path / "out.onnx"
    options = {"lower_is_better": True, "max_drop": 0.1, "external_data": external_data}
    result = qcc.quantize(CASE.model, output, eval=CASE.samples, metric=measure_error, **options)
    assert result.metric.calls == len(paths) <= 10
    assert not any(Path(path).exists() for path in paths)
    assert result.metric.float_score == 0 and result.accuracy.raised == 1
    assert (
        result.metric.score == pytest.approx(measure_error(output)) and result.metric.score <= 0.1
    )
    assert "request" not in result.summary


@pytest.mark.parametrize("error", [KeyError("label"), KeyboardInterrupt()], ids=repr)
def test_exception_propagates(tmp_path, error):
    paths = []

    def raise_for_candidate(path):
        paths.append(path)
        if len(paths) == 2:
            raise error
        return 1

    with pytest.raises(type(error)) as raised:
        qcc.quantize(CASE.model, tmp_path / "out.onnx", metric=raise_for_candidate)
    assert raised.value is error
    assert not (tmp_path / "out.onnx").exists() and not Path(paths[1]).parent.exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": lambda path: None}, "must return a number; got None"),
        ({"metric": "accuracy"}, "must be a function"),
        ({"metric": len, "metric_command": "true"}, "cannot be combined"),
    ],
)
def test_invalid_metric_is_rejected(options, message):
    with pytest.raises(qcc.UsageError, match=message):
        qcc.quantize(CASE.model, **options)

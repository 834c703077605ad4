"""A task metric that scores a whole model directory."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

import qcc
from support.command import QCC, read_files, run_qcc, save_samples, wait_until
from support.model_directories import (
    INPUT_NAMES,
    build_part,
    draw_part_samples,
    write_files,
    write_optimum_directory,
)

SAMPLES = {f"{part}_model": draw_part_samples(part) for part in INPUT_NAMES}


@pytest.fixture(autouse=True)
def workspace(tmp_path, temporary_directory, monkeypatch):
    """Writes in/ and samples/, and waits for the watchdog to remove the temporary files."""
    monkeypatch.chdir(tmp_path)
    write_optimum_directory(tmp_path / "in")
    (tmp_path / "samples").mkdir()
    for name, samples in SAMPLES.items():
        save_samples(samples, tmp_path / "samples" / name)
    monkeypatch.setenv("TMPDIR", str(temporary_directory))
    yield
    wait_until(lambda: not list(temporary_directory.iterdir()))


def build_command(quantized_script):
    return f"case {{model}} in */in) echo 1;; *) {quantized_script};; esac"


def test_result_is_a_directory_that_the_metric_has_scored(tmp_path):
    scored_files = {}

    def measure_size(path):
        files = {file.name: file.read_bytes() for file in Path(path).glob("*.*")}
        size = sum(len(files[f"{name}.onnx"]) for name in SAMPLES)
        scored_files[size] = files
        return size

    float_size = measure_size("in")
    options = {"eval": SAMPLES, "metric": measure_size, "max_drop": 0.6 * float_size}
    result = qcc.quantize("in", "out", **options, save_rules="saved.qrule")

    assert result.metric.float_score == float_size and 2 < result.metric.calls <= 10
    assert 0.4 * float_size <= result.metric.score == result.size_after < 0.7 * float_size
    assert scored_files[result.size_after] == {
        file.name: file.read_bytes() for file in (tmp_path / "out").glob("*.*")
    }
    assert f"after {result.metric.calls} calls" in result.summary


def test_single_graph_is_scored_in_the_layout_of_the_output(tmp_path):
    write_files(
        tmp_path / "web/in", {"config.json": "{}", "onnx/model.onnx": build_part("encoder")}
    )
    command = build_command("test -f {model}/onnx/model_quantized.onnx && echo 1")
    report = json.loads(
        run_qcc("web/in", "--dry-run", "--json", "--metric-command", command).stdout
    )
    assert report["metric"]["calls"] == 2 and "metric" not in report["graphs"][0]


@pytest.mark.parametrize(
    ("script", "flags", "status", "message"),
    [
        ("echo 0.5", (), 3, "the float model 1. To let layers fall back, pass samples"),
        ("echo 0.5", ("--calib", "samples"), 3, "the best scores 0.5, and the float model 1\n"),
        ("exit 7", (), 1, "scoring a quantized model: the metric command exited with status 7"),
        ("echo 1", ("--max-size", "1"), 3, "exceeds --max-size"),
    ],
)
def test_failure_writes_nothing(tmp_path, script, flags, status, message):
    files = read_files(tmp_path)
    flags += ("--metric-command", build_command(script))
    assert message in run_qcc("in", "-o", "out", *flags, status=status).stderr
    assert read_files(tmp_path) == files


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_signal_removes_the_candidate(tmp_path, temporary_directory, signal_number):
    command = build_command("touch started; sleep 300")
    with subprocess.Popen([QCC, "in", "-o", "out", "--metric-command", command]) as process:
        wait_until((tmp_path / "started").exists)
        assert list(temporary_directory.glob("*/model/config.json"))
        process.send_signal(signal_number)
    assert process.returncode == -signal_number and not (tmp_path / "out").exists()

"""--metric-command and --top1, which replace the SQNR threshold with the user's own score."""

import json
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support.accuracy_models import build_matmul_chain, create_row_samples
from support.command import QCC, run_qcc, save_model, wait_until
from support.inference import run_model
from support.text_models import Case, f32

# The score grows with each fallback: it is the model's size with external data, in bytes.
SIZE_METRIC = "echo call >> calls; echo log line; cat {model}* | wc -c"


@pytest.fixture
def directory(tmp_path, monkeypatch):
    """Holds float.onnx and calib/, and asserts that the run leaves no temporary file."""
    temporary_directory = tmp_path / "temporary 'files'"
    temporary_directory.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary_directory))
    model, _ = build_matmul_chain(create_row_samples(8), sensitive_layer=3, depth=12).write(
        tmp_path
    )
    yield model.parent
    assert not list(temporary_directory.iterdir())


def quantize(directory, *flags, status=0):
    arguments = ("float.onnx", "-o", "out.onnx", "--json", *flags)
    process = run_qcc(*arguments, cwd=directory, status=status)
    assert (directory / "out.onnx").exists() == (status == 0)
    return json.loads(process.stdout) | {"summary": process.stderr}


def is_running(process_id):
    try:
        return Path(f"/proc/{process_id}/stat").read_text().split()[2] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize("flags", [(), ("--external-data",)], ids=["inline", "external"])
def test_result_is_the_cheapest_within_the_drop(directory, flags):
    float_size = (directory / "float.onnx").stat().st_size
    metric_flags = ("--metric-command", SIZE_METRIC, "--max-drop", float_size // 2)
    report = quantize(directory, "--eval", "calib", *metric_flags, *flags)
    metric = report["metric"]
    assert metric["float_score"] == float_size
    assert 0.5 <= metric["score"] / float_size < 0.6
    assert metric["score"] == pytest.approx(report["size_after"], abs=600)
    assert 2 < metric["calls"] == len((directory / "calls").read_text().split()) <= 10
    assert f"fell back to meet --max-drop {float_size // 2}" in report["summary"]
    assert f"float {float_size}; within" in report["summary"]


def test_saved_rules_reproduce_the_result_without_the_metric(directory):
    flags = ("--calib", "calib", "--mode", "qdq")
    metric_flags = ("--metric-command", SIZE_METRIC, "--max-drop", 100_000)
    quantize(directory, *flags, *metric_flags, "--save-rules", "saved.qrule")
    expected = (directory / "out.onnx").read_bytes()
    quantize(directory, *flags, "-r", "saved.qrule")
    assert (directory / "out.onnx").read_bytes() == expected


def test_metric_replaces_only_the_default_threshold(directory):
    flags = ("--eval", "calib", "--metric-command", "echo 1 #")
    report = quantize(directory, *flags)
    assert report["accuracy"]["worst"] < 10 and report["metric"]["calls"] == 2
    assert quantize(directory, *flags, "--min-sqnr", 20)["accuracy"]["worst"] > 20
    (directory / "own.qrule").write_text("use std\nset min_sqnr = 20\n")
    assert quantize(directory, *flags, "-r", "own.qrule")["accuracy"]["worst"] > 20


def build_two_score_command(float_score, quantized_score):
    return f"case {{model}} in */float.onnx) echo {float_score};; *) echo {quantized_score};; esac"


@pytest.mark.parametrize(
    ("scores", "flags", "status"),
    [
        ((0.93, 0.92), (), 0),
        ((0.93, 0.919), (), 3),
        ((0.10, 0.11), ("--lower-is-better",), 0),
        ((0.10, 0.111), ("--lower-is-better",), 3),
        ((0.5, "nan"), (), 3),
        ((0.5, "inf"), (), 3),
    ],
)
def test_drop_is_checked_without_samples(directory, scores, flags, status):
    command = build_two_score_command(*scores)
    report = quantize(directory, "--metric-command", command, *flags, status=status)
    assert "--calib PATH" in report["error"] if status else not report["warnings"]


def test_large_gain_suggests_the_other_direction(directory):
    report = quantize(directory, "--metric-command", build_two_score_command(0.1, 0.9))
    assert "pass --lower-is-better" in report["warnings"][0]


def test_unreachable_drop_ends_within_ten_calls(directory):
    command = "echo call >> calls; " + build_two_score_command(1, 0.25)
    report = quantize(directory, "--eval", "calib", "--metric-command", command, status=3)
    assert "the best scores 0.25, and the float model 1" in report["error"]
    assert len((directory / "calls").read_text().split()) <= 10


def test_cut_model_is_scored_against_the_cut_float_model(directory):
    flags = ("--outputs", "h1", "--metric-command", SIZE_METRIC, "--max-drop", 1e9)
    report = quantize(directory, *flags)
    assert report["metric"]["float_score"] < report["size_before"] / 5


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("echo 1; exit 7 #", "scoring the float model: the metric command exited with status 7"),
        ("kill -KILL $$ #", "ended by a signal"),
        ("true", "printed nothing"),
        ("echo 1; echo accuracy: 0.5 #", "is 'accuracy: 0.5'; expected only a number"),
        ("echo nan #", "expected a finite number"),
        (
            "case {model} in */float.onnx) echo 1;; *) mkdir -p {model}.cache/.a; false;; esac",
            "scoring a quantized model: the metric command exited with status 1",
        ),
    ],
)
def test_failing_command_is_an_error(directory, command, message):
    assert message in quantize(directory, "--metric-command", command, status=1)["error"]


def test_background_process_does_not_outlive_the_call(directory):
    quantize(directory, "--metric-command", "sleep 300 & echo $! > pid; printf '1\\r\\n\\n' #")
    wait_until(lambda: not is_running(int((directory / "pid").read_text())))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_signal_ends_a_hanging_command(directory, signal_number):
    hang = "sleep 300 & echo $! > pid.new; mv pid.new pid; wait"
    command = f"case {{model}} in */float.onnx) echo 1;; *) {hang};; esac"
    with subprocess.Popen(
        [QCC, "float.onnx", "-o", "out.onnx", "--metric-command", command],
        cwd=directory,
        stderr=subprocess.PIPE,
        text=True,
        # A background job inherits SIGINT as ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until((directory / "pid").exists)
        process.send_signal(signal_number)
        messages = process.communicate(timeout=30)[1]
    assert process.returncode == -signal_number
    assert signal_number == signal.SIGKILL or "interrupted while the metric" in messages
    wait_until(lambda: not is_running(int((directory / "pid").read_text())))
    assert not (directory / "out.onnx").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--max-drop=0.1", "--max-drop has no effect"),
        ("--lower-is-better", "--lower-is-better has no effect"),
        ("--labels=names.txt", "--labels has no effect"),
        ("--metric-command=", "is empty"),
        ("--metric-command=true --top1=calib", "cannot be combined"),
        ("--metric-command=true --max-drop=1%", "expected a number"),
        ("--metric-command=true --max-drop=-1", "expected a number"),
        ("--top1=calib --max-drop=1", "one point is 0.01"),
    ],
)
def test_invalid_flags_are_rejected(directory, flags, message):
    assert message in quantize(directory, *flags.split(), status=2)["error"]


# Top-1 accuracy

IMAGES_PER_CLASS = 7
COLORS = ["red", "green", "blue"]  # in the order of the model's classes


def write_color_classifier(directory, names, batch_size=1, tail="y = Identity(scores)"):
    """Writes a model that finds an image's brightest channel, and images/NAME for each class.

    The first image of class 0 has the color of class 1. Returns the images, as model inputs.
    """
    weight = np.kron(np.eye(3), np.ones((64, 1))) @ np.eye(3, 32)
    samples = [{"x": np.zeros((batch_size, 3, 8, 8), np.float32)}]
    case = Case(f"f = Flatten(x) scores = MatMul(f, w) {tail}", samples, w=f32(weight))
    save_model(case.model, directory / "float.onnx")
    generator, images = np.random.default_rng(0), []
    for class_index, name in enumerate(names):
        (directory / "images" / name).mkdir(parents=True)
        for index in range(IMAGES_PER_CLASS):
            pixels = generator.integers(0, 100, (8, 8, 3), np.uint8)
            pixels[..., class_index + (class_index == index == 0)] += 100
            Image.fromarray(pixels).save(directory / "images" / name / f"{index}.png")
            images.append({"x": f32(pixels.transpose(2, 0, 1)[None] / 255)})
    return images


def quantize_classifier(directory, *flags, status=0):
    return quantize(directory, "--top1", "images/", "--normalize", "0..1", *flags, status=status)


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (["B", "a", "b"], {}),
        (["0", "1", "002"], {"batch_size": 4}),
        (["a", "b", "c"], {"tail": "y = ArgMax<axis = 1>(scores)"}),
    ],
    ids=["sorted", "numbers", "index"],
)
def test_top1_counts_each_image_once(tmp_path, names, options):
    write_color_classifier(tmp_path, names, **options)
    metric = quantize_classifier(tmp_path)["metric"]
    assert metric["float_score"] == metric["score"] == pytest.approx(20 / 21)


def test_labels_file_gives_the_class_indices(tmp_path):
    images = write_color_classifier(tmp_path, COLORS)
    error = quantize_classifier(tmp_path, status=1)["error"]
    assert "no better than chance: 'blue' has class index 0" in error and "predicts 2" in error

    labels = tmp_path / "labels.txt"
    labels.write_text("red\ngreen\n")
    assert "'blue'; found 0" in quantize_classifier(tmp_path, "--labels", labels, status=1)["error"]

    labels.write_bytes(b"\xef\xbb\xbfred\r\n\r\ngreen, lime\r\nblue \r\nred wine\r\n")
    report = quantize_classifier(tmp_path, "--labels", labels)
    predictions = [outputs[0].argmax() for outputs in run_model(tmp_path / "out.onnx", images)]
    expected = np.mean(np.equal(predictions, np.repeat(range(3), IMAGES_PER_CLASS)))
    assert report["metric"]["score"] == pytest.approx(expected)
    assert report["accuracy"]["samples"] == len(images)


def test_unusable_class_directories_are_rejected(tmp_path):
    write_color_classifier(tmp_path, ["0", "1", "32"])
    assert "has 32 classes, but '32'" in quantize_classifier(tmp_path, status=1)["error"]
    (tmp_path / "images/0/1.png").rename(tmp_path / "images/stray.png")
    assert "stray.png has no class" in quantize_classifier(tmp_path, status=1)["error"]
    assert "no subdirectory" in quantize(tmp_path, "--top1", "images/0", status=1)["error"]

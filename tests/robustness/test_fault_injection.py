"""After any fault, a run writes all of its outputs or none, and leaves its inputs unchanged.

shim/faults.c injects a fault into one call. By default, a few allocations from each call site are
tested; QCC_EVERY_FAULT=1 tests all of them.
"""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from support.command import (
    QCC,
    ROOT,
    RULES,
    is_sanitized,
    read_files,
    run_qcc,
    save_model,
    wait_until,
)
from support.graph_builder import Graph
from support.model_directories import write_optimum_directory

SANITIZED = is_sanitized()

HOOK = """
lua {
  function is_narrow(w)
    local words = {}
    for axis, size in ipairs(w:shape()) do words[axis] = string.rep("x", size) end
    return #table.concat(words) < 200
  end
}
keep narrow { match MatMul(_, w: const) when is_narrow(w) because "it is narrow" }
"""

CALIBRATED_INPUT = ("model.onnx", "--calib", "samples.npz")
RUNS = {
    "single": ("model.onnx", "-o", "out.onnx", "-r", RULES, "-r", "hook.qrule"),
    "external": ("model.onnx", "-o", "out.onnx", "--external-data"),
    "reported": ("model.onnx", "-o", "out.onnx", "--external-data", "--report", "report.html"),
    "measured": (
        *CALIBRATED_INPUT,
        "-o",
        "out.onnx",
        "--report",
        "report.html",
        "--save-rules",
        "up.qrule",
    ),
    "calibrate": (
        "calibrate",
        *CALIBRATED_INPUT,
        "-o",
        "out.ranges",
        "--tensorrt-table",
        "table.txt",
    ),
    "images": ("calibrate", "model.onnx", "--calib", "photos", "--normalize", "0..1"),
    "new directory": ("exported", "-o", "new", "--external-data"),
    "old directory": ("exported", "-o", "old"),
    "ranges": ("model.onnx", "-o", "out.onnx", "--ranges", "saved.ranges"),
}
EXISTING_OUTPUTS = ["out.onnx", "out.onnx.data", "report.html", "up.qrule", "out.ranges"]


@pytest.fixture(scope="session")
def shim(tmp_path_factory):
    library = tmp_path_factory.mktemp("shim") / "fault_shim.so"
    flags = ["-std=gnu23", "-shared", "-fPIC", "-O1", "-D_GNU_SOURCE", *["-DSANITIZED"] * SANITIZED]
    subprocess.run(
        ["cc", *flags, ROOT / "tests/robustness/shim/faults.c", "-o", library], check=True
    )
    return library


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    """Returns the initial files: a run's inputs, and the outputs of an earlier run."""
    directory = tmp_path_factory.mktemp("inputs")
    g = Graph()
    x = g.op("Flatten", g.input("x", (1, 3, 8, 8)))
    hidden = g.op("Relu", g.linear(g.op("Relu", g.linear(x, 192, 512)), 512, 64))
    g.output(g.linear(hidden, 64, 64), (1, 64))
    save_model(g.build_model(), directory / "model.onnx")
    onnx.save(
        g.build_model(),
        directory / "split.onnx",
        save_as_external_data=True,
        location="weights.bin",
    )
    np.savez_compressed(directory / "samples.npz", x=g.random(8, 3, 8, 8, std=1))
    (directory / "photos").mkdir()
    for name in ("a.png", "b.jpg"):
        Image.fromarray(g.rng.integers(0, 256, (12, 12, 3), np.uint8)).save(
            directory / "photos" / name
        )
    write_optimum_directory(directory / "exported")
    run_qcc("exported", "-o", "old", "--bits", "4", "--external-data", cwd=directory)
    (directory / "hook.qrule").write_text(HOOK)
    run_qcc("calibrate", *CALIBRATED_INPUT, "-o", "saved.ranges", cwd=directory)
    return read_files(directory) | {
        name: f"the earlier {name}".encode() for name in EXISTING_OUTPUTS
    }


def remove_timings(data):
    return re.sub(rb'seconds":\s*[-+.e\d]+', b"", data)


class Workspace:
    """A directory in which one command is run repeatedly, from the same initial files."""

    def __init__(self, directory, shim, before):
        self.directory, self.shim, self.initial_files = directory, shim, before
        self.restore_files()

    def restore_files(self):
        current_files = read_files(self.directory)
        for name in current_files.keys() - self.initial_files.keys():
            (self.directory / name).unlink()
        shutil.rmtree(self.directory / "new", ignore_errors=True)
        for name, data in self.initial_files.items():
            if current_files.get(name) != data:
                (self.directory / name).parent.mkdir(exist_ok=True, parents=True)
                (self.directory / name).write_bytes(data)

    def get_changes(self):
        """Returns the files that differ from the initial ones; None marks a deleted file."""
        current_files = read_files(self.directory)
        return {
            name: current_files.get(name) and remove_timings(current_files[name])
            for name in current_files.keys() | self.initial_files.keys()
            if current_files.get(name) != self.initial_files.get(name)
        }

    def build_environment(self, **settings):
        return {name: str(value) for name, value in (self.settings | settings).items()} | {
            "LD_PRELOAD": str(self.shim),
            "ASAN_OPTIONS": "exitcode=99:verify_asan_link_order=0",
        }

    def run(self, **settings):
        self.restore_files()
        env = self.build_environment(**settings)
        return run_qcc(*self.arguments, "--json", status=None, cwd=self.directory, env=env)

    def record_baseline(self, arguments, calls, named_temporaries=False):
        """Runs without a fault to record the expected outputs, and returns the logged calls."""
        self.arguments = (*arguments, "-j", "2")
        self.settings = {"FAULT_CALLS": calls, "FAULT_NAMED": "yes" * named_temporaries}
        log = self.directory.with_name("calls.log")
        process = self.run(FAULT_LOG=log)
        assert process.returncode == 0, process.stderr
        self.expected_outputs, self.expected_stdout = (
            self.get_changes(),
            remove_timings(process.stdout.encode()),
        )
        assert self.expected_outputs and all(self.expected_outputs.values())
        return log.read_text().splitlines()

    def assert_atomic(self, fault, call_number):
        """Returns the error, or None if the run succeeded in spite of the fault."""
        process = self.run(FAULT=fault, FAULT_AT=call_number)
        failure_message = (
            f"{fault} at call {call_number}: exit {process.returncode}\n{process.stderr}"
        )
        if process.returncode == 0:
            assert self.get_changes() == self.expected_outputs, failure_message
            assert remove_timings(process.stdout.encode()) == self.expected_stdout, failure_message
            return None
        assert process.returncode == 1 and not self.get_changes(), failure_message
        (error,) = re.findall("error: (.*)", process.stderr)
        assert not process.stdout or json.loads(process.stdout)["error"] == error, failure_message
        return error


@pytest.fixture
def workspace(tmp_path, shim, inputs):
    return Workspace(tmp_path / "workspace", shim, inputs)


# Memory


def select_call_numbers(calls, max_per_site):
    """Returns the numbers of up to `max_per_site` evenly spaced calls from each call site."""
    if os.environ.get("QCC_EVERY_FAULT"):
        return range(1, len(calls) + 1)
    numbers_by_site = defaultdict(list)
    for number, call in enumerate(calls, 1):
        numbers_by_site[call].append(number)
    fractions = np.linspace(1, 0, max_per_site)
    return sorted(
        {
            numbers[round(x * (len(numbers) - 1))]
            for numbers in numbers_by_site.values()
            for x in fractions
        }
    )


@pytest.mark.skipif(SANITIZED, reason="sanitizers replace the allocator")
@pytest.mark.parametrize(
    ("run", "fault", "max_per_site", "allocator"),
    [
        ("single", "fail", 6, "pthread_create"),
        ("single", "fail-from", 12, "realloc"),
        ("reported", "fail", 4, "mmap"),
        ("measured", "fail", 1, "libzip"),
        ("images", "fail", 2, "libstb"),
        ("ranges", "fail", 3, "libprotobuf-c"),
    ],
)
def test_allocation_failure_is_atomic(workspace, run, fault, max_per_site, allocator):
    calls = workspace.record_baseline(RUNS[run], "memory")
    assert any(allocator in call for call in calls)
    errors = {
        workspace.assert_atomic(fault, call_number)
        for call_number in select_call_numbers(calls, max_per_site)
    } - {None}
    assert "out of memory" in errors
    assert not [error for error in errors if not re.search("memory|Malloc", error)]


# Writing


@pytest.mark.parametrize(
    ("run", "named_temporaries"),
    [("single", False), ("reported", False), ("reported", True), ("calibrate", False)],
)
def test_full_disk_at_each_write_is_atomic(workspace, run, named_temporaries):
    calls = workspace.record_baseline(RUNS[run], "files", named_temporaries=named_temporaries)
    for call_number in range(1, len(calls) + 1):
        error = workspace.assert_atomic("fail-from", call_number)
        assert re.fullmatch(r"cannot write \S+: No space left on device", error)


@pytest.mark.parametrize(
    ("run", "fault", "status"),
    [
        ("new directory", "fail-from", 1),
        ("old directory", "fail-from", 1),
        ("new directory", f"signal {signal.SIGTERM}", -signal.SIGTERM),
    ],
)
def test_output_directory_is_atomic(workspace, run, fault, status):
    workspace.arguments = RUNS[run]
    workspace.settings = {"FAULT_CALLS": "files"}
    initial_paths = set(workspace.directory.rglob("*"))
    log = workspace.directory.with_name("calls.log")
    assert workspace.run(FAULT_LOG=log).returncode == 0
    expected_outputs = workspace.get_changes()
    calls = log.read_text().splitlines()
    for call_number in select_call_numbers(calls, 2):
        assert workspace.run(FAULT=fault, FAULT_AT=call_number).returncode == status
        if status < 0 and calls[call_number - 1].startswith("rename"):
            assert workspace.get_changes() == expected_outputs
        else:
            assert not workspace.get_changes()
            assert set(workspace.directory.rglob("*")) == initial_paths


def test_rules_and_report_are_not_written_if_the_model_fails(workspace):
    calls = workspace.record_baseline(RUNS["measured"], "files")
    assert workspace.expected_outputs.keys() == {"out.onnx", "report.html", "up.qrule"}
    assert "cannot write out.onnx" in workspace.assert_atomic("fail", len(calls))


def test_single_write_failure_is_atomic(workspace):
    for call_number, call in enumerate(workspace.record_baseline(RUNS["reported"], "files"), 1):
        # A failed open falls back to a named temporary file, and closing an empty probe file loses
        # no data.
        assert workspace.assert_atomic("fail", call_number) or call.startswith(("open", "close"))


@pytest.mark.parametrize("run", ["single", "external"])
def test_file_size_limit_leaves_no_output(workspace, run):
    process = subprocess.run(
        [QCC, *RUNS[run]],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
        cwd=workspace.directory,
        capture_output=True,
    )
    assert process.returncode == 1 and b"File too large" in process.stderr
    assert not workspace.get_changes()


@pytest.mark.parametrize(
    "arguments",
    [(*RUNS["single"], "--trace"), ("explain", "model.onnx"), ("check", "--json"), ("--help",)],
    ids=["trace", "explain", "check", "help"],
)
def test_standard_output_is_full(workspace, arguments):
    with Path("/dev/full").open("w") as full:
        process = subprocess.run(
            [QCC, *arguments], cwd=workspace.directory, stdout=full, stderr=subprocess.PIPE
        )
    assert process.returncode == 1 and b"cannot write to standard output" in process.stderr
    assert not workspace.get_changes()


# Signals


@pytest.mark.parametrize(
    ("number", "run", "named_temporaries"),
    [(signal.SIGINT, "reported", False), (signal.SIGTERM, "external", True)],
)
def test_interrupted_at_each_write(workspace, number, run, named_temporaries):
    # A background job ignores SIGINT, and its children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for call_number, call in enumerate(
        workspace.record_baseline(RUNS[run], "files", named_temporaries=named_temporaries), 1
    ):
        assert workspace.run(FAULT=f"signal {number}", FAULT_AT=call_number).returncode == -number
        assert workspace.get_changes() == (
            workspace.expected_outputs if call.startswith("rename") else {}
        ), call


@pytest.mark.parametrize("run", ["single", "external"])
def test_killed_at_each_write(workspace, run):
    calls = [call.split()[0] for call in workspace.record_baseline(RUNS[run], "files")]
    for call_number in range(1, len(calls) + 1):
        process = workspace.run(FAULT=f"signal {signal.SIGKILL}", FAULT_AT=call_number)
        assert process.returncode == -signal.SIGKILL
        changes, completed_calls = workspace.get_changes(), calls[: call_number - 1]
        if "linkat" not in completed_calls:
            assert not changes
        elif "rename" not in completed_calls:
            assert all(name.startswith(".qcc-") for name in changes)
        else:
            # Between the two renames the model is absent, and the earlier files still exist.
            assert run == "external" and changes["out.onnx"] is None
            file_contents = read_files(workspace.directory).values()
            assert (
                workspace.initial_files["out.onnx"] in file_contents
                and workspace.initial_files["out.onnx.data"] in file_contents
            )


# Inputs that change


@pytest.mark.parametrize("removed_bytes", [100, 200_000])
@pytest.mark.parametrize(("model", "file"), [("model.onnx",) * 2, ("split.onnx", "weights.bin")])
@pytest.mark.parametrize("flags", [("--mode", "dynamic"), ("--exclude", "op:MatMul")], ids=str)
def test_input_truncated_during_the_run_is_detected(workspace, model, file, removed_bytes, flags):
    """A read in the last page gives zeros, a read past it SIGBUS, and a write from it an error."""
    workspace.record_baseline((model, "-o", "out.onnx", *flags), "files")
    process = workspace.run(
        FAULT=f"truncate {len(workspace.initial_files[file]) - removed_bytes} {file}", FAULT_AT=1
    )
    assert process.returncode == 1
    assert "truncated while qcc was reading it" in json.loads(process.stdout)["error"]
    assert workspace.get_changes().keys() == {file}


@pytest.mark.parametrize("run", ["single", "calibrate"])
def test_input_modified_during_the_run_is_detected(workspace, run):
    workspace.record_baseline(RUNS[run], "files")
    os.utime(workspace.directory / "model.onnx", (0, 0))
    process = workspace.run(
        FAULT=f"truncate {len(workspace.initial_files['model.onnx'])} model.onnx", FAULT_AT=1
    )
    assert process.returncode == 1 and "model.onnx was changed while" in process.stderr
    assert not workspace.get_changes()


# Paths that collide

COLLISIONS = {
    "hard_link": "model.onnx -o hard.onnx",
    "linked_directory": "model.onnx -o here/model.onnx",
    "input_is_the_link": "soft.onnx -o model.onnx",
    "new_data_over_old": "split.onnx -o linked.onnx --external-data",
    "samples": "model.onnx --calib samples.npz -o samples.npz",
    "image": "model.onnx --calib photos --normalize 0..1 --report photos/a.png",
    "ranges": "calibrate model.onnx --ranges saved.ranges -o saved.ranges",
    "rules": "model.onnx --calib samples.npz -r std -r hook.qrule --save-rules hook.qrule",
    "report": "split.onnx --report weights.bin",
    "table": "calibrate model.onnx --calib samples.npz --tensorrt-table model.onnx",
    "compared": "compare model.onnx split.onnx --eval samples.npz --report weights.bin",
}


@pytest.mark.parametrize("name", COLLISIONS)
def test_output_cannot_replace_an_input(workspace, name):
    (workspace.directory / "hard.onnx").hardlink_to(workspace.directory / "model.onnx")
    (workspace.directory / "soft.onnx").symlink_to("model.onnx")
    (workspace.directory / "linked.onnx.data").symlink_to("weights.bin")
    (workspace.directory / "here").symlink_to(".")
    before = read_files(workspace.directory)
    process = run_qcc(*COLLISIONS[name].split(), status=1, cwd=workspace.directory)
    assert "it is an input of this run" in process.stderr
    assert read_files(workspace.directory) == before


@pytest.mark.parametrize(
    "command",
    [
        "model.onnx -o new --calib samples.npz --save-rules photos/../new",
        "model.onnx --calib samples.npz --save-rules new --report new",
        "model.onnx -o out.onnx --external-data --report out.onnx.data",
        "calibrate model.onnx --calib samples.npz -o new --tensorrt-table new",
    ],
)
def test_two_outputs_cannot_share_a_path(workspace, command):
    assert (
        "cannot both be written to"
        in run_qcc(*command.split(), status=2, cwd=workspace.directory).stderr
    )
    assert not workspace.get_changes()


# Two runs


def is_waiting_for_lock(process):
    return re.search(rf"-> FLOCK +\w+ +\w+ +{process.pid} ", Path("/proc/locks").read_text())


def test_concurrent_runs_write_one_output_atomically(workspace):
    """The first run is stopped at each write, while the second runs until it exits or blocks."""
    other_arguments = [*RUNS["external"], "--mode", "fp16", "-q"]
    workspace.record_baseline(other_arguments, "files")
    other_outputs = workspace.expected_outputs
    for call_number in range(
        1, len(workspace.record_baseline((*RUNS["external"], "-q"), "files")) + 1
    ):
        workspace.restore_files()
        env = workspace.build_environment(FAULT=f"signal {signal.SIGSTOP}", FAULT_AT=call_number)
        first = subprocess.Popen(
            [QCC, *workspace.arguments], cwd=workspace.directory, env=os.environ | env
        )
        try:
            assert os.WIFSTOPPED(os.waitpid(first.pid, os.WUNTRACED)[1])
            second = subprocess.Popen([QCC, *other_arguments], cwd=workspace.directory)
            wait_until(lambda run=second: run.poll() is not None or is_waiting_for_lock(run))
            waited = second.returncode is None
        finally:
            first.send_signal(signal.SIGCONT)
        assert first.wait() == second.wait() == 0
        assert workspace.get_changes() == (other_outputs if waited else workspace.expected_outputs)

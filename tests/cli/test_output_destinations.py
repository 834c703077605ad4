"""An output path may be a link, a FIFO, a device or standard output, and is never replaced."""

import os
import pty
import socket
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

from support.command import QCC, read_files, run_qcc, save_model, save_samples
from support.graph_builder import (
    build_matmul_model,
    create_gaussian_feed,
    draw_gaussian,
    draw_samples,
)
from support.inference import create_session

# Each ends with the flag that takes the path.
COMMANDS = {
    "model": "model.onnx -o",
    "report": "model.onnx -o out.onnx --eval samples --report",
    "rules": "model.onnx -o out.onnx --calib samples --save-rules",
    "ranges": "calibrate model.onnx --calib samples -o",
    "table": "calibrate model.onnx --calib samples -o out.ranges --tensorrt-table",
}


@pytest.fixture(autouse=True)
def enter_workspace(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    # The result is larger than a pipe's buffer.
    save_model(
        build_matmul_model(draw_gaussian(np.random.default_rng(0), (128, 1024))), Path("model.onnx")
    )
    save_samples(draw_samples(create_gaussian_feed((4, 128)), 4), Path("samples"))
    Path("store").mkdir()
    # Equivalent to /dev/stdout, which a failing test could otherwise replace.
    Path("stdout").symlink_to("/proc/self/fd/1")


def get_expected_bytes(command: str = "model") -> bytes:
    run_qcc(*COMMANDS[command].split(), "expected")
    return Path("expected").read_bytes()


def assert_same_output(command: str, actual: bytes) -> None:
    expected = get_expected_bytes(command)
    if command == "report":  # it holds timings
        expected, actual = (data[:100] + data[-100:] for data in (expected, actual))
    assert actual == expected


def create_device(name: str, kind: int, major: int, minor: int) -> None:
    try:
        os.mknod(name, kind | 0o600, os.makedev(major, minor))
    except PermissionError:
        pytest.skip("creating a device node needs CAP_MKNOD")


@pytest.mark.parametrize("is_dangling", [False, True])
@pytest.mark.parametrize("command", COMMANDS)
def test_output_is_written_through_chained_links(command: str, is_dangling: bool) -> None:
    Path("link").symlink_to("store/second")
    Path("store/second").symlink_to("target")
    if not is_dangling:
        Path("store/target").write_text("an earlier result")
    run_qcc(*COMMANDS[command].split(), "link")
    assert Path("link").is_symlink() and Path("store/second").is_symlink()
    assert_same_output(command, Path("store/target").read_bytes())


def test_failed_run_leaves_the_target_of_a_link() -> None:
    Path("link").symlink_to("store/target")
    Path("store/target").write_text("an earlier result")
    run_qcc("model.onnx", "-o", "link", "--eval", "samples", "--min-sqnr", 200, status=3)
    assert read_files(Path("store")) == {"target": b"an earlier result"}


def test_link_cycle_and_shared_target_are_rejected() -> None:
    Path("cycle").symlink_to("cycle")
    assert "symbolic links" in run_qcc("model.onnx", "-o", "cycle", status=1).stderr
    Path("link").symlink_to("out.onnx")
    assert (
        "cannot both be written to" in run_qcc(*COMMANDS["report"].split(), "link", status=2).stderr
    )


def test_external_data_through_links() -> None:
    command = "model.onnx", "--external-data", "-o", "out.onnx"
    Path("out.onnx").symlink_to("store/out.onnx")
    run_qcc(*command)
    create_session(Path("out.onnx"))

    Path("out.onnx.data").rename("store/out.onnx.data")
    assert "would read the older data" in run_qcc(*command, status=1).stderr
    Path("out.onnx.data").symlink_to("store/out.onnx.data")
    Path("store/out.onnx.data").write_text("older data")
    run_qcc(*command)
    assert Path("out.onnx").is_symlink() and Path("out.onnx.data").is_symlink()
    onnx.checker.check_model(onnx.load("store/out.onnx"))


@pytest.mark.parametrize("command", COMMANDS)
def test_output_is_streamed_to_a_fifo(command: str) -> None:
    os.mkfifo("fifo")
    reader = os.open("fifo", os.O_RDONLY | os.O_NONBLOCK)
    os.set_blocking(reader, True)
    with os.fdopen(reader, "rb") as stream, ThreadPoolExecutor() as executor:
        with Path("fifo").open("wb"):  # delays the end of file until qcc has finished
            received = executor.submit(stream.read)
            run_qcc(*COMMANDS[command].split(), "fifo")
        assert_same_output(command, received.result())
    assert Path("fifo").is_fifo()


@pytest.mark.parametrize("path", ["-", "stdout"])
def test_model_is_streamed_to_standard_output(path: str) -> None:
    command = [QCC, "model.onnx", "-o", path]
    expected = get_expected_bytes()
    assert subprocess.run(command, capture_output=True, check=True).stdout == expected
    Path("log").write_bytes(b"header")
    with Path("log").open("ab") as log:
        subprocess.run(command, stdout=log, check=True)
    assert Path("log").read_bytes() == b"header" + expected
    assert Path("stdout").is_symlink() and not Path("-").exists()


@pytest.mark.parametrize("path", ["-", "stdout"])
@pytest.mark.parametrize("flag", ["--json", "--trace", "--external-data", "--report=-"])
def test_standard_output_conflicts_are_rejected(path: str, flag: str) -> None:
    process = run_qcc("model.onnx", "-o", path, "--eval", "samples", flag, status=2)
    assert "cannot both be written to" in process.stderr or "needs a regular file" in process.stderr


def test_model_is_not_written_to_a_terminal() -> None:
    controller, terminal = pty.openpty()
    for path in "-", f"/proc/self/fd/{terminal}":
        process = subprocess.run(
            [QCC, "model.onnx", "-o", path],
            stdout=terminal if path == "-" else subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[terminal],
            timeout=60,
        )
        assert process.returncode == 2 and b"to a terminal" in process.stderr
    os.close(terminal)
    os.close(controller)


def test_null_device_discards_every_output() -> None:
    create_device("null", stat.S_IFCHR, 1, 3)
    before = read_files(Path())
    run_qcc("model.onnx", "-o", "null", "--external-data", "--eval", "samples", "--report", "null")
    assert Path("null").is_char_device() and read_files(Path()) == before


def test_failed_stream_commits_no_file() -> None:
    create_device("full", stat.S_IFCHR, 1, 7)
    assert "cannot write full" in run_qcc(*COMMANDS["report"].split(), "full", status=1).stderr
    assert Path("full").is_char_device() and not Path("out.onnx").exists()


def test_block_device_is_rejected() -> None:
    create_device("disk", stat.S_IFBLK, 60, 0)  # no driver has this major number
    assert "block device" in run_qcc("model.onnx", "-o", "disk", status=1).stderr
    assert Path("disk").is_block_device()


def test_socket_is_rejected() -> None:
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("socket")
        assert "it is a socket" in run_qcc("model.onnx", "-o", "socket", status=1).stderr
    assert Path("socket").is_socket()

"""The files that `cmake --install` installs work after the prefix is moved."""

import json
import os
import re
import shlex
import shutil
import subprocess

import pytest

from support.command import QCC, ROOT, read_files, run_qcc
from support.digits import DIGITS, save_calibration_samples
from support.model_directories import write_optimum_directory

BUILD, CLIENT = QCC.parent, ROOT / "tests/install/client"
SANITIZERS = re.findall(r"QCC_SANITIZE:STRING=(.+)", (BUILD / "CMakeCache.txt").read_text())
C_FLAGS = ["-Wall", "-Wextra", "-Werror", *(f"-fsanitize={names}" for names in SANITIZERS)]


def run_command(*command, status=0, **variables):
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    assert process.returncode == status, process.stdout + process.stderr
    return process


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    directory = tmp_path_factory.mktemp("install")
    run_command("cmake", "--install", BUILD, "--prefix", directory / "first")
    return (directory / "first").rename(directory / "moved")


@pytest.fixture(scope="module")
def client(prefix):
    directory = next(prefix.rglob("qcc.pc")).parent
    flags = run_command(
        "pkg-config", "--cflags", "--libs", "qcc", PKG_CONFIG_PATH=str(directory)
    ).stdout
    program = prefix.parent / "client"
    link_flags = *shlex.split(flags), f"-Wl,-rpath,{directory.parent}"
    run_command("cc", *C_FLAGS, CLIENT / "client.c", "-o", program, *link_flags)
    return program


@pytest.mark.skipif(bool(SANITIZERS), reason="sanitized builds embed source paths")
def test_installed_files_do_not_contain_the_checkout_path(prefix):
    # A short path, such as /qcc, also occurs inside others.
    path = re.compile(rb"(?<![\w/.}])" + re.escape(bytes(ROOT)) + rb"\b")
    assert not [name for name, data in read_files(prefix).items() if path.search(data)]


def test_executable_finds_rules_only_in_its_prefix(prefix, tmp_path):
    (tmp_path / "link").symlink_to(prefix / "bin/qcc")
    assert f"{prefix}/share/qcc/rules/" in run_command(tmp_path / "link", "explain", DIGITS).stdout
    shutil.copytree(prefix / "bin", tmp_path / "bin")
    assert (
        "share/qcc/rules" in run_command(tmp_path / "bin/qcc", "explain", DIGITS, status=1).stderr
    )


def test_library_exports_exactly_the_declared_symbols(prefix):
    symbols = run_command(
        "nm", "-D", "--defined-only", "-j", next(prefix.rglob("libqcc.so.0"))
    ).stdout
    declared = re.findall(r"^QCC_API .*?(\w+)\(", (prefix / "include/qcc.h").read_text(), re.M)
    assert sorted(symbols.split()) == sorted(declared)


@pytest.mark.parametrize("is_static", [False, True])
def test_library_output_matches_the_executable(is_static, client, tmp_path):
    settings = ["plain", *([f"calib={save_calibration_samples(tmp_path)}"] if is_static else [])]
    process = run_command(client, DIGITS, f"output={tmp_path}/library.onnx", *settings)
    run_qcc(DIGITS, "-o", tmp_path / "program.onnx", *(f"--{setting}" for setting in settings))
    assert (tmp_path / "library.onnx").read_bytes() == (tmp_path / "program.onnx").read_bytes()

    output = json.loads(process.stdout)
    assert f"qcc {output['version']}\n" == run_qcc("--version").stdout and not process.stderr
    assert output["result"]["quantized"]["MatMul"] == 1
    assert bool(output["calibrations"]) == is_static


def test_library_quantizes_a_directory(client, tmp_path):
    source = write_optimum_directory(tmp_path / "in")
    output = json.loads(run_command(client, source, f"output={tmp_path}/library").stdout)
    run_qcc(source, "-o", tmp_path / "program")
    assert read_files(tmp_path / "library") == read_files(tmp_path / "program")
    assert len(output["result"]["graphs"]) == 2


def test_plain_job_runs_the_samples_in_one_pass(client, tmp_path):
    def count_calibration_passes(*settings):
        settings += (f"calib={save_calibration_samples(tmp_path)}", f"output={tmp_path}/out.onnx")
        return json.loads(run_command(client, DIGITS, *settings).stdout)["calibrations"]

    assert count_calibration_passes("plain") == 2  # the client runs its job twice
    assert count_calibration_passes() > 2


def test_library_returns_errors(client):
    assert "absent.onnx" in run_command(client, "absent.onnx", status=1).stderr
    assert "--plain" in run_command(client, DIGITS, "plane", status=2).stderr


def test_cmake_finds_the_library(prefix, tmp_path):
    options = f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_C_FLAGS={' '.join(C_FLAGS)}"
    run_command("cmake", "-S", CLIENT, "-B", tmp_path, "-G", "Ninja", *options)
    run_command("cmake", "--build", tmp_path)
    assert (
        json.loads(run_command(tmp_path / "client", DIGITS, "dry-run").stdout)["result"]["status"]
        == 0
    )


def test_man_page_lists_every_flag(prefix):
    page = (prefix / "share/man/man1/qcc.1").read_text().replace("\\-", "-")
    assert all(flag in page for flag in re.findall(r"--[a-z-]+", run_qcc("--help").stdout))

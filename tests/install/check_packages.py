"""Installs each package in a bare system. `./dev package` builds the packages and runs this."""

import json
import os
import re
import shutil
import subprocess
import tomllib
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.command import ROOT, run_qcc
from support.digits import DIGITS, load_validation_samples, save_calibration_samples
from support.inference import measure_accuracy

DIST = ROOT / "build/dist"
MANYLINUX_TOOLCHAIN = ROOT / ".cache/manylinux/toolchain"
CLASSIFIERS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["classifiers"]
PYTHON_VERSIONS = re.findall(r"Python :: (3\.\d+)", " ".join(CLASSIFIERS))
# For each library in the wheel, the package whose licence covers it.
LICENSED_PACKAGES = {
    "bz2": "bzip2",
    "cjson": "cjson",
    "crypto": "openssl",
    "exif": "libexif",
    "lua": "lua",
    "openblas": "openblas",
    "protobuf-c": "protobuf-c",
    "sharpyuv": "libwebp",
    "stb": "stb",
    "webp": "libwebp",
    "webpdemux": "libwebp",
    "xxhash": "xxhash",
    "zip": "libzip",
}
PYTHON_SCRIPT = """
import numpy, onnx, qcc
for calib in None, iter(numpy.load("calib.npz")["pairs"]):
    print(qcc.quantize(onnx.load("digits.onnx"), calib=calib).mode)
"""

requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="chroot needs root")


@dataclass
class Chroot:
    directory: Path

    def run_command(self, *command: str) -> str:
        """Returns stdout. The working directory is the root."""
        runner = Path(__file__).with_name("run_in_chroot")
        return subprocess.check_output([runner, self.directory, *command], text=True)

    def copy_file(self, path: Path) -> str:
        """Returns the path of the copy inside the chroot."""
        shutil.copy(path, self.directory)
        return f"/{path.name}"

    def install_with_pip(self, requirement: str, *variables: str) -> None:
        pip = "/venv/bin/python", "-m", "pip", "install", "-q", "--no-compile", requirement
        self.run_command(*(["env", *variables] if variables else []), *pip)


@pytest.fixture(scope="module")
def wheel() -> Path:
    (path,) = DIST.glob("qcc-*-py3-none-manylinux_*.whl")
    return path


@pytest.fixture(scope="module")
def debian_template() -> Path:
    """A minimal Debian 12 with Python, and pip in /venv. It is cached between runs."""
    template = ROOT / ".cache/debian-python"
    if not template.exists():
        partial = template.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        options = "--variant=minbase", "--include=python3-venv"
        subprocess.run(["debootstrap", *options, "bookworm", partial], check=True)
        Chroot(partial).run_command("python3", "-m", "venv", "/venv")
        partial.rename(template)
    return template


@pytest.fixture
def chroot(tmp_path: Path) -> Iterator[Chroot]:
    """Has only the example model and its samples."""
    chroot = Chroot(tmp_path / "root")
    chroot.directory.mkdir()
    chroot.copy_file(DIGITS)
    save_calibration_samples(chroot.directory)
    yield chroot
    shutil.rmtree(chroot.directory)


@pytest.fixture
def debian(chroot: Chroot, debian_template: Path) -> Chroot:
    subprocess.run(["cp", "-aT", debian_template, chroot.directory], check=True)
    return chroot


def check_command(chroot: Chroot, *program: str) -> None:
    """Runs the main job without samples, and with samples and GPTQ."""
    output = chroot.directory / "output.onnx"

    def quantize_model(*flags: str) -> str:
        arguments = "digits.onnx", "-o", output.name, "--json", *flags
        report = json.loads(chroot.run_command(*program, *arguments))
        assert not report["warnings"]
        assert measure_accuracy(DIGITS, output, load_validation_samples()) > 25
        return "\n".join(report["notes"])

    quantize_model()
    expected = chroot.directory / "expected.onnx"
    run_qcc(DIGITS, "-o", expected)
    assert output.read_bytes() == expected.read_bytes()

    for flags in [], ["--bits=4"]:
        notes = quantize_model("--calib=calib.npz", *flags)
        assert re.search("error-compensated rounding improved [1-9]", notes)


def check_python_package(chroot: Chroot) -> None:
    check_command(chroot, "/venv/bin/qcc")
    stdout = chroot.run_command("/venv/bin/python", "-W", "error", "-c", PYTHON_SCRIPT)
    assert stdout.split() == ["dynamic", "auto"]


def test_wheel_has_the_license_of_each_bundled_library(wheel: Path) -> None:
    names = "\n".join(zipfile.ZipFile(wheel).namelist())
    shared_libraries = re.findall(r"/lib([\w-]+?)(?:-[0-9a-f]{8})?\.so", names)
    assert {*shared_libraries, "stb"} == LICENSED_PACKAGES.keys()  # stb is linked statically
    for package in LICENSED_PACKAGES.values():
        assert re.search(rf"\.dist-info/licenses/bundled/{package}[^/\n]*/\w", names), package
    assert ".dist-info/licenses/LICENSE" in names


def test_wheel_declares_its_type_annotations(wheel: Path) -> None:
    assert "qcc/py.typed" in zipfile.ZipFile(wheel).namelist()


def test_wheel_does_not_contain_the_checkout_path(wheel: Path) -> None:
    # A short path, such as /qcc, also occurs inside others.
    path = re.compile(rb"(?<![\w/.}])" + re.escape(bytes(ROOT)) + rb"/")
    with zipfile.ZipFile(wheel) as archive:
        assert not [name for name in archive.namelist() if path.search(archive.read(name))]


@requires_root
def test_wheel_runs_on_bare_debian(debian: Chroot, wheel: Path) -> None:
    packages = debian.run_command("dpkg-query", "--show")
    assert not re.findall(r"^(?:gcc\s|clang|\S*blas|liblua|libzip)", packages, re.MULTILINE)
    debian.install_with_pip(debian.copy_file(wheel))
    check_python_package(debian)


@requires_root
@pytest.mark.parametrize("python_version", PYTHON_VERSIONS)
def test_wheel_runs_on_its_oldest_glibc(python_version: str, chroot: Chroot, wheel: Path) -> None:
    """The system has only Python, glibc, and the three other libraries that ONNX Runtime needs."""
    libraries = chroot.directory / "lib64"
    shutil.copytree(MANYLINUX_TOOLCHAIN / "x86_64-conda-linux-gnu/sysroot/lib64", libraries)
    for name in "libstdc++.so.6", "libgcc_s.so.1", "libz.so.1":
        shutil.copy(MANYLINUX_TOOLCHAIN / "lib" / name, libraries)
    create = "micromamba", "create", "-y", "-q", "-c", "conda-forge", "--relocate-prefix", "/venv"
    packages = f"python={python_version}", "pip"
    subprocess.run([*create, "--no-pyc", "-p", chroot.directory / "venv", *packages], check=True)

    script = "import platform; print(platform.libc_ver()[1].replace('.', '_'))"
    glibc_version = chroot.run_command("/venv/bin/python", "-c", script).strip()
    assert f"manylinux_{glibc_version}_" in wheel.name
    chroot.install_with_pip(chroot.copy_file(wheel))
    check_python_package(chroot)


@requires_root
def test_deb_package_runs_on_bare_debian(debian: Chroot) -> None:
    (package,) = DIST.glob("qcc_*.deb")
    debian.run_command("apt-get", "-qq", "update")
    debian.run_command("apt-get", "-qq", "install", debian.copy_file(package))
    debian.install_with_pip("onnxruntime")
    check_command(debian, "env", "VIRTUAL_ENV=/venv", "qcc")


@requires_root
def test_git_url_installs_on_bare_debian(debian: Chroot) -> None:
    """Installs the last commit, with the compiler and libraries of `./dev dependencies`."""
    subprocess.run(["git", "clone", "-q", ROOT, debian.directory / "checkout"], check=True)
    debian.run_command("/checkout/dev", "dependencies")
    debian.run_command("apt-get", "-qq", "install", "--no-install-recommends", "git")
    debian.install_with_pip("git+file:///checkout", "PATH=/checkout/.cache/toolchain/bin:/usr/bin")
    shutil.rmtree(debian.directory / "checkout")
    check_python_package(debian)

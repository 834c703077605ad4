"""libqcc for aarch64 writes the same bytes as the native program. `./dev cross` runs this."""

import os
import subprocess
from pathlib import Path

import pytest

from bench import generated
from support.command import ROOT, run_qcc, save_model
from support.digits import DIGITS

BUILD = ROOT / "build-aarch64"
SETTINGS = [
    "mode=dynamic",
    "plain target=cpu-vnni",
    "weight-type=u8 per-tensor",
    "bits=4",
    "bits=4 plain symmetric",
    "bits=2",
    "bits=8 float-type=f16",
    "mode=fp16",
]


@pytest.fixture(scope="module")
def client(tmp_path_factory: pytest.TempPathFactory) -> Path:
    prefix = tmp_path_factory.mktemp("cross")
    subprocess.run(["cmake", "--install", BUILD, "--prefix", prefix], check=True)
    program, directory = prefix / "client", prefix / "lib/aarch64-linux-gnu"
    compiler = "aarch64-linux-gnu-gcc", f"--sysroot={os.environ['QEMU_LD_PREFIX']}"
    library = f"-I{prefix}/include", f"-L{directory}", "-lqcc", f"-Wl,-rpath,{directory}"
    subprocess.run(
        [*compiler, ROOT / "tests/install/client/client.c", "-o", program, *library], check=True
    )
    return program


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("name", ["digits", "transformer"])
def test_aarch64_output_matches_native_output(
    name: str, settings: str, client: Path, tmp_path: Path
) -> None:
    model = DIGITS
    if name == "transformer":
        model = save_model(
            generated.build_transformer(2, 96, 200, 1000)[0], tmp_path / "model.onnx"
        )
    native, arm = tmp_path / "native.onnx", tmp_path / "arm.onnx"
    run_qcc(model, "-o", native, *(f"--{setting}" for setting in settings.split()))
    subprocess.run(["qemu-aarch64", client, model, f"output={arm}", *settings.split()], check=True)
    assert arm.read_bytes() == native.read_bytes()
    assert native.stat().st_size < model.stat().st_size

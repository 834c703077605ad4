import gc
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from support.command import QCC


@pytest.fixture(autouse=True)
def temporary_directory(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Path]:
    """Selects the built executable, and asserts that the test leaves no temporary file."""
    monkeypatch.setenv("QCC_PROGRAM", str(QCC))
    monkeypatch.delenv("QCC_ONNXRUNTIME", raising=False)
    directory = tmp_path / "spool"
    directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    yield directory
    if any(directory.iterdir()):
        gc.collect()  # a quantizer owns its directory until it is collected
    assert not list(directory.iterdir())

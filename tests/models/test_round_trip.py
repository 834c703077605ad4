"""With no rules, every model of the ONNX test suite is written unchanged."""

from pathlib import Path

import onnx
import pytest

from support.command import run_qcc

TEST_DATA = Path("/usr/share/libonnx-testdata/data")
SUITES = ["node", "pytorch-converted", "pytorch-operator", "simple"]


def remove_producer_metadata(model, original):
    """Reverts the changes that qcc may make: the producer, and one metadata entry."""
    for field in ("producer_name", "producer_version"):
        model.ClearField(field)
        if original.HasField(field):
            setattr(model, field, getattr(original, field))
    if len(model.metadata_props) == len(original.metadata_props) + 1:
        del model.metadata_props[-1]
    return model


@pytest.mark.parametrize("suite", SUITES)
def test_models_are_unchanged(suite, tmp_path):
    no_rules, output = tmp_path / "rules", tmp_path / "copy.onnx"
    no_rules.mkdir()
    paths = sorted((TEST_DATA / suite).glob("*/*.onnx"))
    assert paths, "libonnx-testdata is not installed"

    failures = {}
    for path in paths:
        original = onnx.load(path)
        process = run_qcc("-r", no_rules, path, "-o", output, status=None)
        if process.returncode != 0:
            failures[path.parent.name] = process.stderr
        elif remove_producer_metadata(onnx.load(output), original) != original:
            failures[path.parent.name] = "changed"
    assert failures == {}

"""Loading the files of rules/optional, and Einsum equations beyond those of its examples."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from support.command import RULES, run_qcc
from support.inspection import count_operators
from support.transforming import assert_same_outputs, save_text_model, transform_model

SIZES = {"b": 2, "h": 3, "i": 4, "j": 5, "k": 6, "l": 7}


def save_einsum_model(directory: Path, equation: str, *shapes: list[int]) -> Path:
    result_shape = list(np.einsum(equation, *map(np.ones, shapes)).shape)
    result_type = f"float{result_shape}" if result_shape else "float"
    return save_text_model(
        directory,
        f"""g (float{shapes[0]} a, float{shapes[1]} b) => ({result_type} y) {{
            y = Einsum <equation = "{equation}"> (a, b) }}""",
    )


def test_optional_rules_load_only_when_named(tmp_path: Path) -> None:
    model = save_einsum_model(tmp_path, "ij,jk->ki", [2, 3], [3, 4])
    shutil.copytree(RULES, tmp_path / "copy")
    (tmp_path / "uses.qrule").write_text('use "std/optional/einsum"')
    for rules, einsum_count in [
        ("std", 1),
        ("copy", 1),
        ("std/optional/einsum", 0),
        ("std/optional", 0),
        ("uses.qrule", 0),
    ]:
        run_qcc("transform", "-r", rules, model, "-o", "out.onnx", cwd=tmp_path)
        assert count_operators(tmp_path / "out.onnx")["Einsum"] == einsum_count, rules


def test_existing_path_takes_precedence_over_an_optional_file(tmp_path: Path) -> None:
    (tmp_path / "std/optional/einsum").mkdir(parents=True)
    assert "0 rules" in run_qcc("check", "std/optional/einsum", cwd=tmp_path).stderr


def test_error_for_a_misspelled_name_gives_the_installed_directory(tmp_path: Path) -> None:
    (tmp_path / "uses.qrule").write_text('use "std/optional/einsam"')
    for rules in ("std/optional/einsam", "uses.qrule"):
        assert "/rules/optional/einsam: " in run_qcc("check", rules, status=1, cwd=tmp_path).stderr


def test_optional_rules_have_no_diagnostics() -> None:
    assert run_qcc("check", "-q", "std/optional").stderr == ""


@pytest.mark.parametrize(
    "equation",
    [
        "ij,jk",
        "kj,ji",
        "i,i->",
        "ij,j->i",
        "j,jk->k",
        "bj,bjk->kb",
        "bij,bj->ib",
        "bhij,bjk->bhik",
        "ijk,kjl->li",
        "bij,jkl->lbki",
        "bijk,bkjhl->hbil",
        "...ij,...jk->...ik",
        "...ij,jk",
        "i...j,jk->k...i",
    ],
)
def test_einsum_becomes_an_equivalent_matmul(tmp_path: Path, equation: str) -> None:
    terms = equation.split("->")[0].replace("...", "bh").split(",")
    model = save_einsum_model(
        tmp_path, equation, *([SIZES[axis] for axis in term] for term in terms)
    )
    result = transform_model(model, "-r", "std/optional/einsum")
    assert (count_operators(result)["Einsum"], count_operators(result)["MatMul"]) == (0, 1)
    assert_same_outputs(model, result)

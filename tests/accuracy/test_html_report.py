"""`--report`: the JSON data in the page, and the DOM that Chromium renders from it."""

import json
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from support.accuracy_models import (
    build_matmul_chain,
    create_row_samples,
    create_weight,
    rename_values,
    run_compare,
)
from support.command import quantize_model, run_qcc, save_samples
from support.text_models import Case

MARKUP_NAMES = [
    "</script><h6>one</h6>",
    "<!--<script>",
    '"><img src=x onerror="document.write(1)">',
    "&lt;h6&gt; \\u003c %s %n \u2028",
    "__proto__",
]


class Page(HTMLParser):
    def __init__(self, source: str) -> None:
        super().__init__()
        self.tags: list[str] = []
        self.attributes: set[str] = set()
        self.scripts: list[str] = []
        self.texts: list[str] = []
        self.feed(source)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data: str) -> None:
        if data.strip():
            (self.scripts if self.tags[-1] == "script" else self.texts).append(data)

    @property
    def data(self) -> Any:
        return json.loads(self.scripts[0])


def parse_report(path: Path) -> Page:
    return Page(path.read_text())


def render_report(path: Path) -> Page:
    browser = shutil.which("chromium")
    assert browser, "chromium is not installed; `./dev test` installs it"
    profile = f"--user-data-dir={path.parent / 'profile'}"
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = [
        browser,
        "--headless",
        "--no-sandbox",
        profile,
        *offline,
        "--dump-dom",
        path.as_uri(),
    ]
    return Page(
        subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    )


def test_report_lists_nodes_layers_and_precision_fallbacks(tmp_path: Path) -> None:
    path = tmp_path / "report.html"
    flags = ("--plain", "--min-sqnr", 20, "--exclude", "MatMul_y", "--report", path)
    result = build_matmul_chain(create_row_samples(16), sensitive_layer=3).quantize(
        tmp_path, "qdq", *flags
    )
    data = parse_report(path).data
    assert data["accuracy"] == result.report["accuracy"]
    assert data["size_after"] == result.path.stat().st_size

    nodes = {node["value"]: node for node in data["nodes"]}
    assert (nodes["h0"]["category"], nodes["h0"]["names"]) == ("quantized", ["MatMul_h0"])
    assert nodes["h0"]["rule"] in result.rules
    assert nodes["y"]["category"] == "float" and "--exclude" in nodes["y"]["reason"]
    assert [name for name, node in nodes.items() if node.get("raised")] == ["h3"]
    assert data["layers"][-1]["sqnr"] == pytest.approx(data["accuracy"]["worst"], abs=0.3)


@pytest.mark.parametrize("mode", ["qdq", "qoperator"])
def test_histograms_count_clipped_values(tmp_path: Path, mode: str) -> None:
    scaled_samples = [{"x": 2 * sample["x"]} for sample in create_row_samples(4, seed=900)]
    validation_directory, path = (
        save_samples(scaled_samples, tmp_path / "eval"),
        tmp_path / "report.html",
    )
    build_matmul_chain(create_row_samples(4)).quantize(
        tmp_path, mode, "--plain", "--eval", validation_directory, "--report", path
    )

    layer = parse_report(path).data["layers"][0]
    values = np.concatenate([sample["x"] for sample in scaled_samples], axis=None).astype(
        np.float64
    )
    histogram, (low, high) = layer["histogram"], layer["range"]
    assert (low, high) == pytest.approx((-1, 1), abs=0.01)
    assert histogram["range"] == pytest.approx([values.min(), values.max()])
    assert histogram["counts"] == np.histogram(values, len(histogram["counts"]))[0].tolist()
    half_step = (high - low) / 255 / 2
    assert histogram["clipped"] == np.sum((values < low - half_step) | (values > high + half_step))


def test_only_quantized_layers_have_a_histogram(tmp_path: Path) -> None:
    path = tmp_path / "report.html"
    case = Case(
        "h = MatMul(x, w) loud = Mul(h, h) y = Exp(loud)", create_row_samples(4), w=create_weight(0)
    )
    model, samples = case.write(tmp_path)
    run_compare(model, quantize_model(model), samples, "--report", path)
    assert [
        layer["name"] for layer in parse_report(path).data["layers"] if "histogram" in layer
    ] == ["h"]


def test_report_does_not_change_the_model(tmp_path: Path) -> None:
    case = build_matmul_chain(create_row_samples(16), sensitive_layer=3)
    with_report = case.quantize(tmp_path, "qdq", "--report", tmp_path / "report.html")
    assert with_report.path.read_bytes() == case.quantize(tmp_path, "qdq").path.read_bytes()


def test_report_renders_without_samples(tmp_path: Path) -> None:
    path = tmp_path / "report.html"
    build_matmul_chain(create_row_samples(1)).quantize(tmp_path, "dynamic", "--report", path)
    data = parse_report(path).data
    assert len(data["nodes"]) == 6 and not {"accuracy", "layers"} & set(data)
    assert {"not measured", "MatMul_h0"} <= set(render_report(path).texts)


def test_report_renders_after_a_missed_threshold(tmp_path: Path) -> None:
    model, samples = build_matmul_chain(create_row_samples(4), sensitive_layer=3).write(tmp_path)
    path = tmp_path / "report.html"
    run_compare(model, quantize_model(model), samples, "--min-sqnr", 20, "--report", path, status=3)
    assert "histogram" in next(x for x in parse_report(path).data["layers"] if x["name"] == "h3")
    assert {"Error by depth", "Where the error grows most", "Layers"} <= set(
        render_report(path).texts
    )


def test_markup_in_names_is_rendered_as_text(tmp_path: Path) -> None:
    names = {f"h{i}": name for i, name in enumerate(MARKUP_NAMES)} | {"y": "<h6>out</h6>"}
    path = tmp_path / "report.html"
    rename_values(build_matmul_chain(create_row_samples(8)), names).quantize(
        tmp_path, "qdq", "--report", path
    )

    source = parse_report(path)
    assert source.tags.count("script") == 2 and not {"src", "href"} & source.attributes
    assert [node["names"][0] for node in source.data["nodes"]] == list(names.values())

    page = render_report(path)
    assert not {"h6", "img"} & set(page.tags) and "onerror" not in page.attributes
    assert set(names.values()) <= set(page.texts)


def test_invalid_report_path_is_rejected_before_writing(tmp_path: Path) -> None:
    model, samples = build_matmul_chain(create_row_samples(2)).write(tmp_path)
    before, output = model.read_bytes(), tmp_path / "out.onnx"
    for path in (model, f"{tmp_path}/./out.onnx", tmp_path / "missing/report.html"):
        assert run_qcc(model, "-o", output, "--report", path, status=None).returncode in (1, 2)
    process = run_qcc("compare", model, model, "--eval", samples, "--report", model, status=None)
    assert process.returncode in (1, 2)
    assert model.read_bytes() == before and not output.exists()

"""Diagnostics, hover, go to definition and completion of `qcc lsp`."""

import json
import re
import shutil
from pathlib import Path

import pytest
from lsprotocol import types
from pygls.uris import to_fs_path

from support.command import ROOT, RULES, run_qcc
from support.editor import Editor, get_range_text

UNTITLED = "untitled:Untitled-1"
PRELUDE = """\
mode plain "" {}  target device "" {}  target device-two "" {}  group devices = device
domain acme = "com.acme"
op Relu(x) -> y: x
op Pool(x, mask?) { kernel: ints } -> y: x until 10
op Pool(x, mask?) { kernel: ints, ceil: 0 } -> y: x since 11
op acme.Flip(x) { axis: 0 } -> y: x
family Unary = Pool | acme.Flip
option limit: int = 3 "The largest rank."
# Multiplies `value`.
def scale(value, factor: 2) = value * factor
pattern pooled(x) = Pool(x)
tidy idle { match y = Relu(Relu(x))  rewrite y = Relu(x) }
lua {
  function hook(x) return true end
}
"""


@pytest.fixture(scope="module")
def editor():
    with Editor() as session:
        yield session


@pytest.fixture(scope="module")
def small_editor(tmp_path_factory):
    """Has PRELUDE in place of the standard rules."""
    prelude = tmp_path_factory.mktemp("prelude") / "prelude.qrule"
    prelude.write_text(PRELUDE)
    with Editor("-r", prelude) as session:
        yield session


def get_messages(diagnostics):
    return [diagnostic.message for diagnostic in diagnostics]


def write_files(directory, **texts):
    directory.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (directory / f"{name}.qrule").write_text(text)
    return [directory / f"{name}.qrule" for name in texts]


# Diagnostics


@pytest.mark.parametrize(
    "text",
    [
        "use std\nprepare a { match y = Rleu(x) rewrite y = x }\ndef f(unused) = 1\n",
        "use std\ndef f(x) = (x\noverride def size_limit() = y\n",
        "use std\nset min_opset = 13\nset min_opset = 14\n",
        'use std\nuse "missing.qrule"\n',
    ],
)
def test_diagnostics_of_unsaved_text_equal_those_of_check(editor, tmp_path, text):
    [path] = write_files(tmp_path, own="use std\n")
    assert editor.check(path, path.read_text()) == []
    diagnostics = editor.check(path, text)
    editor.close(path)
    path.write_text(text)
    expected = json.loads(run_qcc("check", path, "--json", status=None).stdout)["diagnostics"]
    assert expected
    assert [
        (d.severity, d.range.start.line + 1, d.range.start.character + 1, d.message)
        for d in diagnostics
    ] == [
        (types.DiagnosticSeverity[e["severity"].title()], e["line"], e["column"], e["message"])
        for e in expected
    ]


@pytest.mark.parametrize("start", ["", "\ufeff", "# é\r\n\r\n"])
def test_positions_count_utf16_code_units(small_editor, start):
    text = start + 'def f() = text("é€😀", scale(1), missing)\r\n'
    [diagnostic] = small_editor.check(UNTITLED, text)
    assert get_range_text(text, diagnostic.range) == "missing"
    for marked in ("‸scale", "scale‸"):
        hover = small_editor.request_hover(UNTITLED, text.replace("scale", marked))
        assert get_range_text(text, hover.range) == "scale"


def test_file_that_cannot_be_loaded_is_an_error(small_editor, tmp_path):
    (tmp_path / "wide.qrule").write_text("def f() = 1", encoding="utf-16")
    [diagnostic] = small_editor.check(tmp_path / "new.qrule", 'use "wide.qrule"')
    assert "wide.qrule is saved as UTF-16" in diagnostic.message
    small_editor.close(tmp_path / "new.qrule")


def test_use_of_a_large_tree_is_an_error(small_editor, tmp_path):
    [library] = write_files(tmp_path, library="")
    for index in range(10_000):
        (tmp_path / f"{index}.png").hardlink_to(library)
    [diagnostic] = small_editor.check(tmp_path / "new.qrule", 'use "."')
    assert "exceed the limit of 10000 entries" in diagnostic.message
    small_editor.close(tmp_path / "new.qrule")


# The rules that a file is checked with


def test_directory_is_checked_with_unsaved_edits(editor, tmp_path):
    directory = tmp_path / "règles 100% #1"
    [library] = write_files(directory / "lib", library="def halve(x) = x / 2\n")
    [user] = write_files(directory / "ops", user="use std\ndef quarter(x) = halve(halve(x))\n")
    assert editor.check(user, user.read_text()) == []
    [location] = editor.request_definition(user, user.read_text().replace("(halve", "(‸halve"))
    assert location.uri == library.as_uri()

    editor.set_text(library, "def renamed(x) = x / 2\n")
    diagnostics = editor.wait_for_diagnostics(user, lambda params: params.diagnostics)
    assert "no function or hook `halve`" in diagnostics[0].message
    editor.close(library)
    editor.wait_for_diagnostics(user, lambda params: not params.diagnostics)
    editor.close(user)


def test_errors_in_closed_files_are_published_and_cleared(small_editor, tmp_path):
    [library] = write_files(tmp_path, library="def f() = missing\n")
    main = tmp_path / "main.qrule"
    assert small_editor.check(main, 'use "library.qrule"') == []
    assert small_editor.wait_for_diagnostics(library, lambda params: params.diagnostics)

    library.write_text("def f() = 1\n")
    event = types.FileEvent(library.as_uri(), types.FileChangeType.Changed)
    small_editor.client.workspace_did_change_watched_files(
        types.DidChangeWatchedFilesParams([event])
    )
    small_editor.wait_for_diagnostics(library, lambda params: not params.diagnostics)
    small_editor.close(main)


def test_independent_files_in_one_directory_do_not_conflict(editor, tmp_path):
    text = "def helper(x) = act(x)\n"
    _, second = write_files(tmp_path, first=text, second=text)
    assert editor.check(second, text) == []
    editor.close(second)


def test_imported_file_stays_a_lower_rule_set(editor, tmp_path):
    _, main = write_files(tmp_path, library="def f() = 1\n", main='use "library.qrule"\n')
    assert editor.check(main, main.read_text()) == []
    assert editor.check(main, main.read_text() + "override def f() = 2\n") == []
    editor.close(main)


@pytest.mark.parametrize("is_copy", [False, True])
def test_standard_rule_file_is_checked_with_its_directory(editor, tmp_path, is_copy):
    rules = shutil.copytree(RULES, tmp_path / "rules") if is_copy else RULES
    path = rules / "lib/shapes.qrule"
    text = path.read_text()
    assert editor.check(path, text) == []
    editor.set_text(path, text.replace("def divide_rounding_up", "def renamed"))
    diagnostics = editor.wait_for_diagnostics(
        rules / "schema/convolutions.qrule", lambda params: params.diagnostics
    )
    assert "no function or hook `divide_rounding_up`" in diagnostics[0].message
    editor.close(path)


def test_file_is_recognized_through_a_symbolic_link(editor, tmp_path):
    (tmp_path / "link").symlink_to(RULES)
    path = tmp_path / "link/lib/shapes.qrule"
    [message] = get_messages(editor.check(path, path.read_text() + "def size_limit() = 1\n"))
    assert "defined twice" in message
    editor.close(path)


# Hover and go to definition


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("def f(x) = sca‸le(x)", ["def scale(value, factor: 2) = value", "Multiplies `value`."]),
        ("def f(x) = scale(x, ‸factor: 3)", ["factor: 2", "A parameter of `scale`"]),
        ("def f(x) = ‸channel_peaks(x", ["channel_peaks(x, axis, count, skip?)", "magnitude"]),
        ("def f(x) = ‸fact(x", ["of the analysis with this name"]),
        ("def f() = ‸limit", ["option limit: int = 3", "The largest rank."]),
        ("tidy t { match y = ‸Pool(", ["until 10", "since 11"]),
        ("tidy t { match y = Pool(x) { ‸ceil", ["ceil: 0", "An attribute of `Pool`"]),
        ("def f(x) = ‸hook(x)", ["function hook(x)"]),
        ("tidy t { match y = Relu(x)\n let a = [1]\n when ‸a", ["let a = [1]"]),
    ],
)
def test_hover_describes_the_symbol(small_editor, text, expected):
    contents = small_editor.request_hover(UNTITLED, text).contents.value
    assert [part for part in expected if part not in contents] == []


@pytest.mark.parametrize(
    "text", ["# ‸scale", 'def f() = "‸scale"', "lua { ‸scale }", "def f() = ‸missing", "‸"]
)
def test_hover_is_empty_without_a_symbol(small_editor, text):
    assert small_editor.request_hover(UNTITLED, text) is None


@pytest.mark.parametrize(
    "text",
    [
        "def f(→limit) = ‸limit",
        "def →scale(x) = x\ndef f(scale) = ‸scale(scale)",
        "def f(x) = [‸x for →x in x]",
        "def f(→x) = [x for x in ‸x]",
        "def f(x) = [1 for →x in x if ‸x]",
        "def f(→x) = [x for x in x] + ‸x",
        "tidy t { match y = Add(→x, x) rewrite y = ‸x }",
        "tidy t { match y = Pool(x) { →kernel } when ‸kernel",
        "tidy t { match y = Pool(x: f32[→n, ...]) when ‸n",
        "pattern p(x) = Pool(x, m) or Pool(→m, ‸m)",
        "op Own(x: dtype(‸w), →w) -> y: x",
        "op Own(x) { →gain: 1.0 } -> y: x\ndef f(x) = Own(x) { ‸gain: 2.0 }",
        "op Own(x, →w) -> y: x\ntidy t { match y = Own(...) rewrite y = Same(..., ‸.w = 1) }",
        "op First | →Second(x) -> y: x\ndef f(x) = ‸Second(x)",
        'tidy →own { match y = Relu(x) rewrite y = x }\nexample "" { expect not ‸own }',
        "tidy →own { match y = Relu(x) rewrite y = x }\ndisable ‸own",
        "analysis →sign(x) forward = 0\ninfer i { match y = Relu(_) set ‸sign(y) = 1 }",
        'target →my-npu "" {}\nset limit = 1 on device, my-‸npu',
        "def broken( =\ndef →intact() = 1\ndef f() = ‸intact",
    ],
)
def test_definition_in_the_same_file(small_editor, text):
    """→ marks the definition."""
    [location] = small_editor.request_definition(UNTITLED, text.replace("→", ""))
    lines = text.replace("‸", "").split("→")[0].split("\n")
    assert location.uri == UNTITLED
    assert location.range.start == types.Position(len(lines) - 1, len(lines[-1]))


@pytest.mark.parametrize(
    ("text", "file", "name"),
    [
        ("use std\nprepare p { match y = ‸Conv(", "schema/convolutions.qrule", "Conv"),
        ("use std\ndef f(x) = com.micro‸soft.Gelu(x)", "schema/microsoft.qrule", "ms.Gelu"),
        ('use std\nuse "unfinished"\ndef f(x) = ‸is_proven(x)', "lib/shapes.qrule", "is_proven"),
    ],
)
def test_definition_in_the_standard_rules(editor, text, file, name):
    [location] = editor.request_definition(UNTITLED, text)
    path = Path(to_fs_path(location.uri))
    assert path == RULES / file
    assert get_range_text(path.read_text(), location.range) == name


# Completion


@pytest.mark.parametrize(
    ("text", "expected", "unexpected"),
    [
        ("tidy t { match y = ‸", "Relu acme.Flip com.acme.Flip Unary pooled", "scale rank limit"),
        ("tidy t { match y = Relu(x: const ‸", "f32 scalar scale hook", "Relu x"),
        (
            "tidy t { match y = Pool(x: const, m?) { kernel: k, ceil }\n let a, b = 1\n when ‸\n"
            " let later = 1 }\ndef next(other) = 1",
            "y x m k ceil a b limit scale rank hook u8 Relu Same",
            "kernel later other idle + in not",
        ),
        ("tidy t { match y = Relu(x) let a = ‸", "x", "a"),
        ("tidy t { match y = Relu(par‸", "Relu", "par"),
        ("def f(a) = [‸ for item in a]", "a item", "Same"),
        ("def f(a) = scale(a, ‸", "factor: a", "axis:"),
        ('example "" { input x: f32[n] graph y = Relu(x) expect ‸', "idle sqnr x y", "n"),
        ('pin "x" { ‸', "type: symmetric:", "x: scale"),
    ],
)
def test_completion_follows_the_context(small_editor, text, expected, unexpected):
    labels = set(small_editor.request_completion(UNTITLED, text))
    assert set(expected.split()) - labels == set()
    assert set(unexpected.split()) & labels == set()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("tidy t { match y = Pool(x) { ‸", "kernel ceil"),
        ("tidy t { match y = Unary(Relu(x)) { kernel: [1, 2], ‸ } }", "kernel ceil axis"),
        ("tidy t { match y = acme.Flip | Pool(x) { a‸", "kernel ceil axis"),
        ("tidy t { match y = acme.Flip(x) rewrite y = Same(x) { ‸", "axis output_count"),
        ("tidy t { match y = Pool(..., .‸", ".x .mask"),
        ("set ‸", "limit"),
        ("tidy t for ‸", "plain"),
        ("tidy t on ‸ {", "device device-two devices"),
        ("disable ‸", "idle"),
        ("def f() = 1 # Pool(x) { ‸", ""),
        ('def f() = "unfinished ‸', ""),
        ("lua { return f(‸", ""),
    ],
)
def test_completion_lists_exactly_the_valid_names(small_editor, text, expected):
    assert set(small_editor.request_completion(UNTITLED, text)) == set(expected.split())


def test_completion_replaces_a_whole_qualified_name(small_editor):
    text = "tidy t { match y = acme.‸"
    edit = small_editor.request_completion(UNTITLED, text)["acme.Flip"].text_edit
    assert (get_range_text(text, edit.range), edit.new_text) == ("acme.", "acme.Flip")


def test_every_builtin_quotes_the_reference(small_editor):
    tables = "".join(path.read_text() for path in ROOT.glob("runtime/engine/builtins/builtins_*.c"))
    names = set(re.findall(r'^    \{"(\w+)",\s+run_', tables, re.MULTILINE)) - {"in", "not"}
    reference = re.sub(r"\[(\w+)\]\([^)]*\)", r"\1", (ROOT / "docs/language.md").read_text())
    rows = [line.strip("| ").split(" | ") for line in reference.splitlines() if line[:3] == "| `"]
    items = small_editor.request_completion(UNTITLED, "def f() = ‸")
    assert len(names) > 100
    for name in names:
        descriptions = tuple(row[-1] for row in rows if re.search(rf"`{name}[(`]", row[0]))
        assert items[name].documentation.value.endswith(descriptions), name


# Typing


def test_every_prefix_and_suffix_of_a_rule_gets_an_answer(small_editor):
    text = 'tidy t on device { match acme.Flip(..., .x: f32[n]) { axis } when [i for i in "😀"] }'
    for length in range(len(text) + 1):
        for part in (text[:length], f"{text[length:]} or"):
            assert small_editor.request_hover(UNTITLED, f"{part} ‸\ndef next() = 1") is None
    for word in ("or", "shared", "traits", "override", ")", "{"):
        assert small_editor.request_hover(UNTITLED, f"{word} x ‸") is None


def test_memory_does_not_grow_with_edits(small_editor):
    def measure_kilobytes_after_edits(count):
        for index in range(count):
            text = f"# {'padding ' * 5000}\ndef f{index}() = ‸scale(missing)"
            assert small_editor.request_hover(UNTITLED, text)
            assert small_editor.check(UNTITLED, text.replace("‸", ""))
        status = Path(f"/proc/{small_editor.process.pid}/status").read_text()
        return int(re.search(r"VmRSS:\s+(\d+)", status)[1])

    baseline = measure_kilobytes_after_edits(20)
    assert measure_kilobytes_after_edits(60) < baseline + 2000  # the texts total 4.8 MB

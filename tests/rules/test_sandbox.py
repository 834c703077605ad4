"""A rule or Lua hook that fails at run time is stopped, and the error gives its source location."""

import json
from pathlib import Path

import pytest

from support.command import run_qcc, save_model
from support.graph_builder import Graph, build_matmul_model

HOOK = """use std
lua {
  function probe(w)
    BODY
  end
}
keep probing { match MatMul(_, w) because probe(w) }
"""
STEP_LIMIT_MESSAGE = "exceeded the limit of 10 million steps"

FAILING_HOOKS = {
    "while true do end": STEP_LIMIT_MESSAGE,
    'return string.rep("", 1 << 50)': STEP_LIMIT_MESSAGE,
    'return (""):rep(1 << 50)': STEP_LIMIT_MESSAGE,
    'return ("a"):rep(200):find(("a*"):rep(20) .. "b")': STEP_LIMIT_MESSAGE,
    "table.move({}, 1, 1 << 50, 2)": STEP_LIMIT_MESSAGE,
    "table.insert(setmetatable({}, { __len = os }), 1, 0)": "'setmetatable'",
    "setmetatable({}, { __gc = function() while true do end end })": "'setmetatable'",
    "xpcall(error, function() while true do end end)": "'xpcall'",
    "while true do pcall(function() while true do end end) end": "'pcall'",
    'local s = "a" while true do s = s .. s end': "made a string of more than 64 KiB",
    "local t = {} while true do t = { t, t, t, t } end": "used more than 32 MiB of memory",
    "return 1 + probe(w)": "",  # out of memory or of stack, whichever comes first
    'load("return 1")': "'load'",
    'dofile("mine.qrule")': "'dofile'",
    'io.open("mine.qrule")': "'io'",
    "os.clock()": "'os'",
    "math.random()": "'random'",
    '("").dump(probe)': "'dump'",
    "calls = 1": "cannot set 'calls'",
    "return w:shpe()": "there is no function `shpe`; did you mean `shape`?",
    "return option.nothing": "there is no option `nothing`",
    "return w:shape()[3] + 1": "attempt to perform arithmetic on a nil value",
}


def apply_rules(directory: Path, rules: str, status: int = 1) -> str:
    """Returns the error, or with status 0 the reason why the MatMul stayed float."""
    (directory / "mine.qrule").write_text(rules)
    save_model(build_matmul_model(Graph().random(8, 8)), directory / "model.onnx")
    process = run_qcc(
        "explain", "-r", "mine.qrule", "model.onnx", "--json", status=status, cwd=directory
    )
    return (
        process.stderr
        if status
        else json.loads(process.stdout)["nodes"][0]["decisions"][0]["reason"]
    )


@pytest.mark.parametrize("body", FAILING_HOOKS)
def test_failing_hook_is_stopped_and_reported(tmp_path: Path, body: str) -> None:
    message = apply_rules(tmp_path, HOOK.replace("BODY", body)).splitlines()[0]
    assert message.startswith("mine.qrule:4:5: error: hook 'probe': ")
    assert FAILING_HOOKS[body] in message


def test_loop_at_load_is_stopped(tmp_path: Path) -> None:
    assert apply_rules(tmp_path, "lua {\nwhile true do end\n}").startswith(
        f"mine.qrule:2:1: error: {STEP_LIMIT_MESSAGE}"
    )


def test_tables_are_visited_in_order(tmp_path: Path) -> None:
    body = 'local s = "" for k in pairs({ d = 1, b = 1, c = 1, a = 1 }) do s = s .. k end return s'
    assert apply_rules(tmp_path, HOOK.replace("BODY", body), status=0) == "abcd"


@pytest.mark.parametrize("result", ["MatMul(a, w)", "MatMul(MatMul(a, w), w)"])
def test_non_terminating_rule_is_reported(tmp_path: Path, result: str) -> None:
    rules = f"use std prepare again {{ match y = MatMul(a, w) rewrite y = {result} }}"
    assert "rewriting does not terminate: `again` matches its own result" in apply_rules(
        tmp_path, rules
    )


def test_rewrite_cycle_reports_both_rules(tmp_path: Path) -> None:
    message = apply_rules(
        tmp_path,
        """use std
        prepare there { match y = MatMul(a, w) rewrite y = Gemm(a, w) }
        prepare back { match y = Gemm(a, w) rewrite y = MatMul(a, w) }""",
    )
    assert all(part in message for part in ("`there`", "`back`", "match each other's results"))

"""Measures the time to load and apply the standard rules, and ten times as many."""

import re
import subprocess
import time
from pathlib import Path

from support.command import QCC, RULES

ROW = "rules"
RUNS = 20
RULE = re.compile(r"^(?:prepare|keep|quantize|lower|tidy) (\w+)\b.*?^}", re.MULTILINE | re.DOTALL)


def duplicate_rules(count: int) -> str:
    """Returns `count` renamed copies of the rewrite rules, which match the same operators."""
    text = "\n".join(path.read_text() for path in sorted(RULES.rglob("*.qrule")))
    return "\n".join(
        rule[0].replace(rule[1], f"{rule[1]}_copy{number}", 1)
        for number in range(count)
        for rule in RULE.finditer(text)
    )


def measure_min_seconds(*arguments: object) -> float:
    def time_run() -> float:
        start = time.perf_counter()
        subprocess.run([QCC, *map(str, arguments), "-q"], check=True, stderr=subprocess.DEVNULL)
        return time.perf_counter() - start

    return min(time_run() for _ in range(RUNS))


def measure_rule_sets(
    model: Path, tiny_model: Path, scratch: Path
) -> list[tuple[str, float, float]]:
    """Returns, for each rule set, the seconds to load it and to apply it to `model`."""
    empty, many = scratch / "no-rules", scratch / "many-rules"
    empty.mkdir()
    many.mkdir()
    (many / "standard").symlink_to(RULES)
    (many / "copies.qrule").write_text(duplicate_rules(9))

    def time_dry_run(rules: Path, path: Path) -> float:
        return measure_min_seconds("-r", rules, path, "--dry-run")

    start, reading = time_dry_run(empty, tiny_model), time_dry_run(empty, model)
    rows = []
    for name, rules in ("standard", RULES), ("ten times as many", many):
        loading = time_dry_run(rules, tiny_model) - start
        rows.append((name, loading, time_dry_run(rules, model) - reading - loading))
    return rows

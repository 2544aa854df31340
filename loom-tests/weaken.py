#!/usr/bin/env python3
"""Weakens each ordering and drops each guard of the protocols in turn, and runs the models on it.

It fails if a change goes unnoticed and survivors.toml does not say why that is right. Each unlisted
change meets the models that reach it, the quickest first. Arguments pick changes by a part of their
names, listed or not. Needs `pip install tree-sitter tree-sitter-rust`.
"""

import os
import re
import sys
import tomllib
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import tree_sitter_rust
from tree_sitter import Language, Node, Parser

from switched import HERE, Models, Run

PROTOCOLS = [
    "limiter/debts/transfer.rs",
    "adjust/succession.rs",
    "clock/spans.rs",
    "engine/batch.rs",
    "engine/check.rs",
    "engine/crashes.rs",
    "engine/displace.rs",
    "engine/doubts.rs",
    "engine/early.rs",
    "engine/find.rs",
    "engine/floors.rs",
    "engine/full.rs",
    "engine/lockout.rs",
    "engine/peek.rs",
    "engine/rules.rs",
    "engine/snapshot.rs",
    "engine/sweep.rs",
    "engine/table/abandoned.rs",
    "engine/table/cell.rs",
    "engine/table/claim.rs",
    "engine/table/displace.rs",
    "engine/table/mod.rs",
    "engine/table/ring.rs",
    "engine/table/vacancy.rs",
    "engine/table/window.rs",
    "engine/update.rs",
    "engine/veil.rs",
    "request/claim.rs",
    "request/refund.rs",
]
ORDERING = re.compile(r"Ordering::(Acquire|Release|AcqRel|SeqCst)")


@dataclass(frozen=True)
class Change:
    name: str
    switch: str
    file: str
    start: int
    end: int
    # What stands around the original text.
    before: str
    after: str


def text(node: Node | None) -> str:
    return " ".join((node.text or b"").decode().split()) if node else ""


def guards(condition: Node | None, dropped: str) -> Iterator[tuple[Node, str]]:
    """Each part of a condition, with the value that it has once it no longer matters."""
    if condition is None or condition.type == "let_condition":
        return
    operator = "&&" if condition.type == "let_chain" else text(condition.child_by_field_name("operator"))
    if operator in ("&&", "||") or condition.type == "parenthesized_expression":
        for part in condition.named_children:
            yield from guards(part, {"&&": "true", "||": "false"}.get(operator, dropped))
    else:
        yield condition, dropped


def places(node: Node, function: str) -> Iterator[tuple[str, Node, str]]:
    """Each place with its function's name and the weak value. A fence has none."""
    field = node.child_by_field_name
    if node.type == "mod_item" or text(node).startswith(("const ", "pub(crate) const ")):
        return
    if node.type == "function_item":
        function = text(field("name"))
    elif node.type == "call_expression" and text(field("function")).startswith("fence"):
        yield function, node, ""
        return
    elif node.type == "scoped_identifier" and ORDERING.fullmatch(text(node)):
        yield function, node, "Ordering::Relaxed"
    elif node.type in ("if_expression", "while_expression"):
        yield from ((function, *guard) for guard in guards(field("condition"), "false"))
    elif node.type == "match_pattern":
        yield from ((function, *guard) for guard in guards(field("condition"), "true"))
    elif node.type == "field_expression" and text(field("field")) in ("then", "then_some"):
        # `self.then(…)` is a method of the project's own, and not the one of `bool`.
        condition = None if text(field("value")) == "self" else field("value")
        yield from ((function, *guard) for guard in guards(condition, "true"))
    for child in node.named_children:
        yield from places(child, function)


def all_changes() -> list[Change]:
    parser = Parser(Language(tree_sitter_rust.language()))
    changes: list[Change] = []
    namesakes: Counter[str] = Counter()
    for file in PROTOCOLS:
        tree = parser.parse((HERE.parent / "src" / file).read_bytes())
        for function, node, weak in places(tree.root_node, ""):
            name, switch = f"{file} {function}: {text(node)}", f"w{len(changes)}"
            namesakes[name] += 1
            name += f" #{namesakes[name]}" * (namesakes[name] > 1)
            call = f'loom_atomics::weakened("{switch}", '
            around = (call, f", {weak})") if weak else (f"if {call}true, false) {{ ", " }")
            changes.append(Change(name, switch, file, node.start_byte, node.end_byte, *around))
    return changes


def apply(root: Path, changes: list[Change]) -> None:
    for file in PROTOCOLS:
        path, own = root / "src" / file, [change for change in changes if change.file == file]
        # Changes nest, and each outer one comes first in the list.
        insertions = [(it.end, it.after) for it in reversed(own)] + [(it.start, it.before) for it in own]
        source = path.read_bytes()
        for at, insertion in sorted(insertions, key=lambda insertion: insertion[0])[::-1]:
            source = source[:at] + insertion.encode() + source[at:]
        path.write_bytes(source)


def catcher(change: Change, models: Models, sound: dict[str, Run]) -> str | None:
    """The quickest model that finds a fault, of those in which the change makes a difference."""
    for model in sorted(sound, key=lambda model: sound[model].executions):
        if change.switch in re.findall(r"reached (\w+)", sound[model].output):
            run = models.run(model, change.switch)
            if run.has_found_a_fault:
                return model
            if not run.has_passed and "too shallow" not in run.output:
                print(f"{model} ends without a verdict on {change.name}:\n{run.output}", file=sys.stderr)
    return None


def main() -> None:
    reasons = tomllib.loads((HERE / "survivors.toml").read_text())["survivors"]
    explained = {name for reason in reasons for name in reason["changes"]}
    changes, parts = all_changes(), sys.argv[1:]
    if stale := explained - {change.name for change in changes}:
        sys.exit("\n".join(["survivors.toml lists what the source no longer has:", *sorted(stale)]))
    picked = [change for change in changes if any(part in change.name for part in parts)]
    chosen = picked if parts else [change for change in changes if change.name not in explained]
    models, unexplained = Models(lambda root: apply(root, changes)), 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sound = dict(zip(models.names, pool.map(models.run, models.names), strict=True))
        if broken := [model for model, run in sound.items() if not run.has_passed]:
            sys.exit(f"These fail without a change: {', '.join(broken)}")
        catchers = pool.map(lambda change: catcher(change, models, sound), chosen)
        for change, model in zip(chosen, catchers, strict=True):
            verdict = "caught" if model else "listed" if change.name in explained else "SURVIVED"
            unexplained += verdict == "SURVIVED"
            print(f"{verdict:9} {change.name}" + (f"  by {model}" if model else ""), flush=True)
    print(f"{len(changes)} changes, {len(explained)} listed, {len(chosen)} tried, {unexplained} unexplained")
    sys.exit(unexplained > 0)


if __name__ == "__main__":
    main()

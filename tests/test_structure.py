"""Rules of docs/architecture.md that no linter checks."""

import ast
import graphlib
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(
        ".__init__"
    ): path.read_text("utf-8")
    for path in (ROOT / "jaxdp").rglob("*.py")
}
NODES = {name: list(ast.walk(ast.parse(source))) for name, source in SOURCES.items()}


def test_imports_make_no_cycle_even_inside_functions():
    def imported(nodes):
        for node in nodes:
            if isinstance(node, ast.ImportFrom):
                for name in (f"{node.module}.{alias.name}" for alias in node.names):
                    yield name if name in SOURCES else node.module

    graph = {name: set(imported(nodes)) & SOURCES.keys() for name, nodes in NODES.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == SOURCES.keys()


def test_annotations_are_specific():
    annotations = [
        ast.unparse(annotation)
        for nodes in NODES.values()
        for node in nodes
        if (annotation := getattr(node, "annotation", None) or getattr(node, "returns", None))
    ]
    vague = [text for text in annotations if re.search(r"\bAny\b|\bArray\b(?!,)", text)]
    assert len(vague) < 0.02 * len(annotations)


def test_only_the_backend_asks_about_the_device():
    asking = [
        name for name, text in SOURCES.items() if re.search(r"default_backend|\)\.platform\b", text)
    ]
    assert asking
    assert all(name.startswith("jaxdp.backend.") for name in asking), asking

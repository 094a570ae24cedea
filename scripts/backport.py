"""Copy the clone to a folder, rewritten so that Python 3.12 runs it.

GPU images often lag behind Python. The copy is for tests and benchmarks there: its imports are all
eager, so it starts more slowly.
"""

import argparse
import ast
import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
#: Arguments that 3.12 lacks, by the function that takes them. None changes a result.
NEW_KEYWORDS = {
    "map": "strict",
    "inspect.signature": "annotation_format",
    "get_annotations": "format",
}


def backported(source: str) -> str:
    module = ast.parse(source)
    for node in ast.walk(module):
        if isinstance(node, ast.Import | ast.ImportFrom):
            node.is_lazy = False
            if isinstance(node, ast.ImportFrom) and node.module == "annotationlib":
                node.module, node.names = "inspect", [ast.alias("get_annotations")]
        elif isinstance(node, ast.Call) and (new := NEW_KEYWORDS.get(ast.unparse(node.func))):
            node.keywords = [keyword for keyword in node.keywords if keyword.arg != new]
    after_docstring = ast.get_docstring(module) is not None
    module.body.insert(after_docstring, ast.parse("from __future__ import annotations").body[0])
    return ast.unparse(module)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder that does not exist yet")
    folder = parser.parse_args().folder
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    for path in folder.rglob("*.py"):
        path.write_text(backported(path.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    main()

"""What keeps the code easy to read."""

import ast
from pathlib import Path

import airflow_bqmeta

PACKAGE = Path(airflow_bqmeta.__file__).parent


def test_nothing_looks_into_the_figures_that_a_finding_shows():
    def is_shown(node):
        inner = node.values[0] if isinstance(node, ast.BoolOp) else node
        return isinstance(inner, ast.Attribute) and inner.attr in ("observed", "expected")

    looks = [
        f"{file.relative_to(PACKAGE)}:{node.lineno}"
        for file in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if (isinstance(node, ast.Subscript | ast.Attribute) and is_shown(node.value))
        or (
            isinstance(node, ast.Compare)
            and isinstance(node.ops[0], ast.In | ast.NotIn)
            and is_shown(node.comparators[0])
        )
    ]
    assert looks == []

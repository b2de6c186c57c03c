"""profiles/findings.toml has the ids that the code gives. conftest.py sees that tests give them."""

import ast
import re
import tomllib
from pathlib import Path

import pytest

from support import documented_ids

ROOT = Path(__file__).parents[1]


def literals(node):
    """The values that an expression may have, with None for one that is not written there."""
    match node:
        case ast.Constant(value=str(id)):
            return [id]
        case ast.IfExp(body=body, orelse=other):
            return literals(body) + literals(other)
        case ast.Subscript(value=ast.Dict(values=values)):
            return [id for value in values for id in literals(value)]
        case ast.Attribute(attr="id"):  # of another finding, or of a fault in profiles/signatures
            return []
    return [None]


def first_arguments(node):
    match node:
        case ast.FunctionDef(name="failure"):  # it passes on its caller's
            return
        case ast.Call(func=ast.Name(id="Finding" | "failure") | ast.Attribute(ast.Name("Finding"))):
            yield (node.args or [each.value for each in node.keywords if each.arg == "id"])[0]
    for child in ast.iter_child_nodes(node):
        yield from first_arguments(child)


@pytest.fixture(scope="module")
def in_source():
    return [
        (id, f"{path.relative_to(ROOT)}:{argument.lineno}")
        for path in sorted(ROOT.glob("sparkfit/**/*.py"))
        for argument in first_arguments(ast.parse(path.read_text()))
        for id in literals(argument)
    ]


def test_ids_are_written_out_where_findings_are_made(in_source):
    assert [place for id, place in in_source if id is None] == []


def test_the_table_has_every_id_of_the_code_and_no_other(in_source):
    table = tomllib.loads((ROOT / "profiles" / "findings.toml").read_text())
    assert {id for id, _ in in_source if id} == set(table)


def test_the_docs_list_each_id_once():
    page = (ROOT / "docs" / "findings.md").read_text().partition("<!--")[2]
    listed = re.findall(r"(?m)^- `([a-z0-9-]+)`:", page)
    listed += re.findall(r"`([a-z0-9-]+)`", page.partition("## Only in logs")[2])
    assert sorted(listed) == sorted(documented_ids())

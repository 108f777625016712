"""Write docs/api.md from the docstrings of the public names: `python docs/generate_api.py`."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

API_PAGE = Path(__file__).with_name("api.md")
_ROOT = Path(__file__).parents[1]
_INTRODUCTION = """# API reference

Generated from the docstrings by `make docs`. A name that several packages export is listed under
the first.
"""


def render_api_page() -> str:
    """Return the Markdown for every package that exports names."""
    stubs = sorted((_ROOT / "recsys").rglob("__init__.pyi"), key=lambda stub: stub.parent.parts)
    blocks, rendered = [_INTRODUCTION], set()
    for stub in stubs:
        package = import_module(".".join(stub.parent.relative_to(_ROOT).parts))
        members = [(name, getattr(package, name)) for name in package.__all__]
        members = [(name, member) for name, member in members if id(member) not in rendered]
        rendered |= {id(member) for _, member in members}
        blocks.append(f"## `{package.__name__}`\n\n{package.__doc__}\n")
        for name, member in members:
            if inspect.isclass(member) or inspect.isfunction(member):
                blocks += _render_definition(name, _parse_definition(member), level=3)
        if constants := [f"`{name}`" for name, _ in members if name.isupper()]:
            blocks.append(f"Constants: {', '.join(constants)}.\n")
    return "\n".join(blocks)


def _parse_definition(member: Any) -> ast.stmt:
    return ast.parse(textwrap.dedent(inspect.getsource(member))).body[0]


def _render_definition(name: str, node: ast.stmt, level: int) -> Iterator[str]:
    """Yield a documented function, or a class with its documented public methods."""
    if not isinstance(node, ast.ClassDef | ast.FunctionDef) or not ast.get_docstring(node):
        return
    methods = [child for child in node.body if isinstance(child, ast.FunctionDef)]
    is_class = isinstance(node, ast.ClassDef)
    constructors = [method for method in methods if method.name == "__init__"]
    function = node if isinstance(node, ast.FunctionDef) else next(iter(constructors), None)
    is_property = any("property" in ast.unparse(each) for each in node.decorator_list)
    signature = "" if function is None or is_property else _format_signature(function)
    heading = f"### `{name}`\n\n" if level == 3 else ""
    yield f"{heading}**`{name}{signature}`**\n" if signature or not heading else heading[:-1]
    yield _format_docstring(ast.get_docstring(node) or "")
    for method in methods if is_class else ():
        if not method.name.startswith("_"):
            yield from _render_definition(f"{name}.{method.name}", method, level + 1)


def _format_signature(function: ast.FunctionDef) -> str:
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"({re.sub(r'^(self|cls)(, |$)', '', ast.unparse(function.args))})"


def _format_docstring(docstring: str) -> str:
    """Convert Google-style sections to Markdown lists."""
    paragraphs = []
    for paragraph in docstring.split("\n\n"):
        title, _, body = paragraph.partition("\n")
        if title in ("Args:", "Attributes:", "Returns:", "Yields:", "Raises:"):
            entries = re.sub(r"(?m)^    (\*{0,2}\w+):(?= |$)", r"- `\1`:", body)
            entries = entries if entries.startswith("-") else textwrap.dedent(entries)
            paragraph = f"*{title}*\n" + re.sub(r"(?m)^ +", "  ", entries)
        paragraphs.append(paragraph)
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    API_PAGE.write_text(render_api_page(), "utf-8")

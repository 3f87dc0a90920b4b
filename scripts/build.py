"""Write github_copilot_sdk.py and docs/valves.md from the source; with --check, only compare."""

import ast
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import get_args

ROOT = Path(__file__).resolve().parent.parent
SOURCE = ROOT / "src" / "copilot_pipe"
NOTE = """\
# Built from src/copilot_pipe by scripts/build.py; edit it there. Each section is one module and
# uses only those above it, so `Pipe` comes last. It keeps the interface of the Copilot SDK pipe in
# Fu-Jie/openwebui-extensions.
"""


def reading_order(name, order):
    for node in ast.parse((SOURCE / f"{name}.py").read_text()).body:
        if isinstance(node, ast.ImportFrom) and node.level and node.module not in order:
            reading_order(node.module, order)
    order.append(name)
    return order


def defined_names(node):
    if isinstance(node, ast.Assign):
        return [target.id for target in node.targets]
    return [node.target.id] if isinstance(node, ast.AnnAssign) else [node.name]


def bundle():
    imports, typing_imports, sections, owners = [], [], [], {}
    for name in reading_order("pipe", []):
        text = (SOURCE / f"{name}.py").read_text()
        tree = ast.parse(text)
        header_end = 0
        for node in tree.body[1:]:
            if isinstance(node, ast.If):
                typing_imports += map(ast.unparse, node.body)
            elif not isinstance(node, ast.Import | ast.ImportFrom):
                for defined in defined_names(node):
                    if owners.setdefault(defined, name) != name:
                        sys.exit(f"{defined} is defined in both {owners[defined]} and {name}")
                continue
            elif not getattr(node, "level", 0):
                imports.append(ast.unparse(node))
            header_end = node.end_lineno
        paragraphs = (textwrap.fill(part, 98) for part in ast.get_docstring(tree).split("\n\n"))
        head = textwrap.indent("\n\n".join(paragraphs), "# ", lambda _: True)
        body = "\n".join(text.splitlines()[header_end:])
        sections.append(f"# {'=' * 98}\n{head}\n# {'=' * 98}\n{body}\n")
    guarded = textwrap.indent("\n".join(dict.fromkeys(typing_imports)), "    ")
    front = (SOURCE / "__init__.py").read_text()
    code = "\n".join(
        [front, NOTE, *dict.fromkeys(imports), "if TYPE_CHECKING:", guarded, *sections]
    )
    if found := re.search(r"from (utils|apps|main|config)", code):
        sys.exit(f'Open WebUI would rewrite "{found[0]}" on saving')
    for step in (["check", "--select=I", "--fix"], ["format"]):
        ruff = [sys.executable, "-m", "ruff", *step, "-q", "--stdin-filename=github_copilot_sdk.py"]
        code = subprocess.check_output(ruff, input=code, text=True, cwd=ROOT)
    return code


def valve_reference():
    sys.path.insert(0, str(SOURCE.parent))
    from copilot_pipe.valves import AdminValves, PersonalValves

    lines = ["# Valves", "", "Generated from the code by `scripts/build.py`."]
    for title, place, valves in (
        ("Admin valves", "Admin Panel > Functions, the gear beside the function", AdminValves),
        ("User valves", "a chat, under Controls > Valves > Functions", PersonalValves),
    ):
        lines += ["", f"## {title}", "", f"Set in {place}.", ""]
        lines += ["| Valve | Default | Meaning |", "|-|-|-|"]
        for name, field in valves.model_fields.items():
            choices = [f"`{c}`" for c in get_args(field.annotation) if c and isinstance(c, str)]
            meaning = field.description + (f" One of {', '.join(choices)}." if choices else "")
            default = "blank" if field.default in ("", None) else f"`{field.default}`"
            lines.append(f"| `{name}` | {default} | {meaning} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    for name, content in (
        ("github_copilot_sdk.py", bundle()),
        ("docs/valves.md", valve_reference()),
    ):
        if "--check" not in sys.argv:
            (ROOT / name).write_text(content)
        elif (ROOT / name).read_text() != content:
            sys.exit(f"{name} is stale: run scripts/run build")

"""Joins the source's modules into one file, and refuses what would mean something else there."""

import ast
import re
import symtable
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

PACKAGE = "copilot_pipe"
# The packages in the built file's order, each with the others that it may import.
LAYERS = {
    "core": "",
    "config": "core",
    "providers": "core config",
    "spend": "core config providers",
    "compaction": "core config providers",
    "workspace": "core",
    "openwebui": "core config",
    "sdk": "core config providers compaction",
    "signin": "core config providers",
    "catalog": "core config providers spend openwebui sdk signin",
    "clients": "core config providers spend openwebui sdk catalog",
    "upkeep": "core config providers spend compaction workspace openwebui sdk signin catalog",
    "agent": "core config workspace openwebui providers sdk",
    "chat": "core config providers spend compaction workspace openwebui sdk signin catalog "
    "clients upkeep agent",
}
# A feature may import every layer, and these other features.
FEATURES = {
    "sandbox": "",
    "jobs": "sandbox",
    "documents": "sandbox",
    "downloads": "sandbox",
    "attachments": "documents",
    "publishing": "attachments documents",
    "projects": "attachments documents publishing",
    "files": "sandbox documents attachments publishing projects",
    "planning": "",
    "team": "",
    "skills": "",
    "github": "sandbox",
    "host_tools": "",
    "summaries": "",
    "reports": "",
    "choice": "",
    "doctor": "sandbox documents",
}
MAY_IMPORT = {
    **{name: others.split() for name, others in LAYERS.items()},
    **{name: [*LAYERS, *others.split()] for name, others in FEATURES.items()},
    "join": [*LAYERS, *FEATURES],
    "pipe": [*LAYERS, "join", "choice", "github"],
}
OWNERS = {"copilot": "sdk", "open_webui": "openwebui"}
FIRST = "config.valves"
LINE_LENGTH = 120  # The built file is read in a wide editor, and fewer lines save faster there.
# The source reads a program from its file with this expression. The built file holds the text.
PROGRAM = re.compile(
    r'\(\s*Path\(__file__\)\.parents\[\d\] / "(programs/[\w/]+\.py)"\s*\)\.read_text\(\)'
)


class BuildError(Exception):
    pass


def package_of(name):
    return name.removeprefix("features.").split(".")[0]


@dataclass
class Module:
    name: str
    summary: str
    body: str = ""
    needs: list = field(default_factory=list)
    imports: list = field(default_factory=list)
    typing_imports: list = field(default_factory=list)
    bindings: dict = field(default_factory=dict)  # each top-level name, and what it stands for

    @property
    def package(self):
        return package_of(self.name)

    @property
    def path(self):
        return f"{self.name.replace('.', '/')}.py"

    @property
    def is_translation(self):
        return self.name.startswith("core.languages.") and not self.name.endswith(".english")

    def refuse(self, node, reason):
        raise BuildError(f"{self.path}:{node.lineno}: {reason}")


def imported_from(node):
    return [node.module or ""] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]


def is_import(node):
    return isinstance(node, ast.Import | ast.ImportFrom)


def is_typing_block(node):
    is_guard = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    return is_guard and not node.orelse and all(map(is_import, node.body))


def check_import(module, node, at_top):
    if getattr(node, "level", 0) or any(alias.name == "*" for alias in node.names):
        module.refuse(node, "import by full name, and name each thing")
    for source in imported_from(node):
        root, _, rest = source.partition(".")
        if OWNERS.get(root, module.package) != module.package:
            module.refuse(node, f"only {OWNERS[root]} may import {root}")
        if root != PACKAGE:
            continue
        if not at_top or isinstance(node, ast.Import) or any(a.asname for a in node.names):
            module.refuse(node, "our own names are imported at the top, as they are")
        if package_of(rest) not in (module.package, *MAY_IMPORT[module.package]):
            module.refuse(node, f"{module.package} may not import from {rest}")


def take_import(module, node, lines):
    if imported_from(node)[0].startswith(f"{PACKAGE}."):
        module.needs.append(node.module.removeprefix(f"{PACKAGE}."))
        return
    lines.append(ast.unparse(node))
    for alias in node.names:
        name = alias.asname or alias.name.split(".")[0]
        origin = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else name
        module.bindings[name] = origin


def defined_names(module, node):
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return [node.name]
    targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
    targets = [name for target in targets for name in getattr(target, "elts", [target])]
    is_assignment = isinstance(node, ast.Assign | ast.AnnAssign)
    if not is_assignment or not all(isinstance(target, ast.Name) for target in targets):
        module.refuse(node, f"a top-level {type(node).__name__} cannot be joined")
    return [target.id for target in targets]


def program_literal(path):
    if "'''" in (text := path.read_text()):
        raise BuildError(f"programs/{path.name}: three single quotes would end its text")
    return f"r'''{text}'''"


def read_module(source, path):
    text = path.read_text()
    tree = ast.parse(text)
    module = Module(
        ".".join(path.relative_to(source).with_suffix("").parts), ast.get_docstring(tree)
    )
    if not module.summary or module.package not in MAY_IMPORT:
        raise BuildError(f"{module.path}: it needs a docstring and a place in LAYERS or FEATURES")
    for node in filter(is_import, ast.walk(tree)):
        check_import(module, node, node in tree.body)
    for node in (node for node in ast.walk(tree) if isinstance(node, ast.Match)):
        module.refuse(node, "a match statement makes black parse the file three times on Save")
    header_end, has_code = tree.body[0].end_lineno, False
    for node in tree.body[1:]:
        if not (is_import(node) or is_typing_block(node)):
            module.bindings |= dict.fromkeys(defined_names(module, node), module.path)
            has_code = True
            continue
        if has_code:
            module.refuse(node, "an import after the first definition cannot be joined")
        for statement in [node] if is_import(node) else node.body:
            take_import(
                module, statement, module.imports if statement is node else module.typing_imports
            )
        header_end = node.end_lineno
    body = "\n".join(text.splitlines()[header_end:])
    module.body = PROGRAM.sub(lambda found: program_literal(source / found[1]), body)
    if "__file__" in module.body:
        raise BuildError(f"{module.path}: the built file has no folder that __file__ could name")
    return module


def reading_order(modules):
    """The valves first, then by package, each module after those it needs; translations last."""
    order = []

    def visit(module, waiting):
        if module.name in waiting:
            raise BuildError(f"{module.path} is in a circle of imports")
        if module not in order:
            for name in module.needs:
                if name not in modules:
                    raise BuildError(f"{module.path}: {name} is not a module")
                visit(modules[name], [*waiting, module.name])
            order.append(module)

    for module in sorted(
        modules.values(), key=lambda m: (m.name != FIRST, list(MAY_IMPORT).index(m.package), m.name)
    ):
        visit(module, [])
    return sorted(order, key=lambda module: module.is_translation)


def check_names(order):
    meanings = {}
    for module in order:
        for name, meaning in module.bindings.items():
            if meanings.setdefault(name, meaning) != meaning:
                raise BuildError(f"{name} means both {meanings[name]} and {meaning}")
    late = {
        name for m in order if m.is_translation for name, at in m.bindings.items() if at == m.path
    }
    for module in (module for module in order if not module.is_translation):
        table = symtable.symtable(module.body, module.path, "exec")
        scopes = [table, *(child for child in table.get_children() if child.get_type() == "class")]
        if early := late & {name for scope in scopes for name in scope.get_identifiers()}:
            raise BuildError(f"{module.path} uses {min(early)} before the translations are defined")


def comment(text):
    paragraphs = (textwrap.fill(part, LINE_LENGTH - 2) for part in text.split("\n\n"))
    return textwrap.indent("\n\n".join(paragraphs), "# ", lambda _: True)


def contents(source, order):
    lines = ["# Contents. Each section is one file of src/copilot_pipe; edit it there."]
    for package in dict.fromkeys(module.package for module in order):
        folder = f"features/{package}" if package in FEATURES else package
        if (front := source / folder / "__init__.py").exists():
            summary = ast.get_docstring(ast.parse(front.read_text())).partition(": ")[2]
            lines.append(f"#   {folder}: {summary}")
    return "\n".join(
        [*lines, "#   pipe.py: The class that Open WebUI calls. Translations follow it."]
    )


def join(source: Path):
    paths = [path for path in source.rglob("*.py") if path.name != "__init__.py"]
    paths = [path for path in paths if not path.is_relative_to(source / "programs")]
    for package in source.rglob("__init__.py"):
        if len(ast.parse(package.read_text()).body) > 1:
            raise BuildError(f"{package.relative_to(source)}: code here would be left out")
    order = reading_order({m.name: m for m in (read_module(source, path) for path in paths)})
    check_names(order)
    imports = dict.fromkeys(line for module in order for line in module.imports)
    guarded = dict.fromkeys(f"    {line}" for module in order for line in module.typing_imports)
    sections = (f"{comment(f'==== {m.path}: {m.summary}')}\n{m.body}\n" for m in order)
    front = (source / "__init__.py").read_text()
    code = "\n".join(
        [front, contents(source, order), "", *imports, "if TYPE_CHECKING:", *guarded, *sections]
    )
    if found := re.search(r"from (utils|apps|main|config)", code):
        raise BuildError(f'Open WebUI would rewrite "{found[0]}" on saving')
    return code

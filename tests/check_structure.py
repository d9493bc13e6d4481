"""Checks the structure of the source. `make lint` runs it.

It fails on an import cycle, a class name that two modules define, or a stray check for Windows.

Usage: python -m tests.check_structure [PACKAGE...]
"""

import ast
import graphlib
import importlib.util
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import grimp

PACKAGES = "runtime", "actors", "transports"
# It is the table of where other clients keep their files on each system.
MAY_NAME_WINDOWS = "runtime/config/clients/folders.py"


def import_cycles(packages: Sequence[str]) -> Iterator[str]:
    """Describes cycles that share no import. Those under TYPE_CHECKING or in a function count."""
    graph = grimp.build_graph(*packages, cache_dir=None)
    imports = {
        module: sorted(graph.find_modules_directly_imported_by(module))
        for module in sorted(graph.modules)
    }
    while cycle := _find_cycle(imports):
        lines = ["Import cycle:"]
        for importer, imported in pairwise(cycle):
            details = graph.get_import_details(importer=importer, imported=imported)
            lines.append(f"  {importer} imports {imported} (line {details[0]['line_number']})")
            imports[importer].remove(imported)
        yield "\n".join(lines)


def _find_cycle(imports: dict[str, list[str]]) -> list[str]:
    """Returns modules of which each imports the next, ending with the first again."""
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return []


def duplicate_classes(packages: Sequence[str]) -> Iterator[str]:
    """Describes each class name that several modules define, ignoring leading underscores."""
    files_by_name = defaultdict(set)
    for file, tree in _modules(packages):
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                files_by_name[node.name.lstrip("_")].add(file)
    for name, files in sorted(files_by_name.items()):
        if len(files) > 1:
            yield f"The class name {name} is defined in {' and '.join(sorted(files))}"


def stray_windows_checks(packages: Sequence[str]) -> Iterator[str]:
    """A package's `__init__.py` picks the module for a system, which may assert its own."""
    for file, tree in _modules(packages):
        if file.endswith("/__init__.py") or file == MAY_NAME_WINDOWS:
            continue
        asserted = {node.test for node in tree.body if isinstance(node, ast.Assert)}
        for node in ast.walk(tree):
            is_check = isinstance(node, ast.Compare) and node not in asserted
            if is_check and re.search(r"'(win32|nt)'", ast.unparse(node)):
                yield f"{file}:{node.lineno} checks for Windows; use a module for each system"


def _modules(packages: Sequence[str]) -> Iterator[tuple[str, ast.Module]]:
    for package in packages:
        folder = Path(importlib.util.find_spec(package).origin).parent
        for path in folder.rglob("*.py"):
            yield path.relative_to(folder.parent).as_posix(), ast.parse(path.read_bytes())


def main(packages: Sequence[str]) -> int:
    checks = import_cycles, duplicate_classes, stray_windows_checks
    problems = [problem for check in checks for problem in check(packages)]
    print("\n".join(problems) or "The structure is sound.")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or PACKAGES))

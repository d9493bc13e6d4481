"""Fails on an import cycle, or on a class name that two modules define. `make lint` runs it.

Usage: python -m tests.check_structure [PACKAGE...]
"""

import ast
import graphlib
import importlib.util
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import grimp

PACKAGES = "runtime", "actors", "transports"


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
    for package in packages:
        folder = Path(importlib.util.find_spec(package).origin).parent
        for path in folder.rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.ClassDef):
                    files_by_name[node.name.lstrip("_")].add(str(path.relative_to(folder.parent)))
    for name, files in sorted(files_by_name.items()):
        if len(files) > 1:
            yield f"The class name {name} is defined in {' and '.join(sorted(files))}"


def main(packages: Sequence[str]) -> int:
    problems = [*import_cycles(packages), *duplicate_classes(packages)]
    print("\n".join(problems) or "No import cycle, and no class name is defined twice.")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or PACKAGES))

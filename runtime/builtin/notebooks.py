"""Edits one cell of a Jupyter notebook, and leaves the rest as it is."""

import json
import re
import secrets
from typing import Any

from runtime.errors import ToolError


def edit(text: str, mode: str, cell_id: str, kind: str | None, source: str) -> tuple[str, str]:
    """Returns the notebook's new text, and a summary of the change."""
    try:
        notebook = json.loads(text)
        cells: list[dict[str, Any]] = notebook["cells"]
        ids = [cell.get("id") for cell in cells]
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ToolError("This is not a Jupyter notebook of format 4.") from None
    index = -1 if mode == "insert" and not cell_id else _find(ids, cell_id)
    if mode == "insert":
        if not kind:
            raise ToolError("An insert needs a cell_type.")
        cells.insert(index := index + 1, {"metadata": {}})
        if notebook.get("nbformat_minor", 0) >= 5:  # Earlier formats forbid ids.
            cells[index]["id"] = secrets.token_hex(4)
    name = cells[index].get("id", f"cell-{index}")
    if mode == "delete":
        del cells[index]
    else:
        _fill(cells[index], kind, source)
    indent = re.match(r"\{\r?\n([ \t]*)", text)
    new = json.dumps(notebook, indent=indent[1] if indent else None, ensure_ascii=False)
    return new + "\n" * text.endswith("\n"), f"{mode.capitalize().rstrip('e')}ed cell {name} of"


def _find(ids: list[Any], cell_id: str) -> int:
    if cell_id in ids:
        return ids.index(cell_id)
    if (number := re.fullmatch(r"(?:cell-)?(\d{1,9})", cell_id)) and int(number[1]) < len(ids):
        return int(number[1])
    known = ", ".join(str(each or f"cell-{n}") for n, each in enumerate(ids[:50]))
    raise ToolError(f"Give the cell_id of one of the notebook's cells: {known}")


def _fill(cell: dict[str, Any], kind: str | None, source: str) -> None:
    cell |= {"cell_type": kind or cell.get("cell_type"), "source": source.splitlines(keepends=True)}
    if cell["cell_type"] == "code":
        cell |= {"execution_count": None, "outputs": []}
        cell.pop("attachments", None)
    else:
        cell.pop("execution_count", None)
        cell.pop("outputs", None)

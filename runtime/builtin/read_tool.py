"""The built-in tool `Read`."""

import base64
import itertools
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, BinaryIO, Final

import trio
from msgspec import Meta

from runtime.errors import ToolError
from runtime.library.functions import Context
from runtime.library.results import Result

from . import system
from .environment import ToolEnvironment, in_thread
from .read_history import MAX_KEPT, FileVersion
from .real_paths import held

MAX_LINE: Final = 2000
MAX_TEXT: Final = 99_000
MAX_IMAGE: Final = 5_000_000
MAX_PAGES: Final = 20
_CHUNK: Final = 1 << 20
_IMAGES: Final = {
    rb"\x89PNG": "image/png",
    rb"\xff\xd8\xff": "image/jpeg",
    rb"GIF8[79]a": "image/gif",
    rb"RIFF....WEBP": "image/webp",
}

FilePath = Annotated[str, Meta(min_length=1), "Absolute, or relative to the root."]


def open_regular(path: Path) -> BinaryIO:
    try:
        with held(path) as place:
            descriptor = system.open_for_reading(place)
    except OSError as error:
        raise ToolError(f"{path} cannot be read: {error.strerror}.") from None
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise ToolError(f"{path} is not a regular file. To list a folder, use Glob.")
    return open(descriptor, "rb")


class ReadTool:
    def __init__(self, environment: ToolEnvironment) -> None:
        self._environment = environment

    async def read(
        self,
        context: Context,
        file_path: FilePath,
        offset: Annotated[int, Meta(ge=0), "The first line to show, counted from 1."] = 1,
        limit: Annotated[int, Meta(ge=1), "How many lines to show."] = 2000,
        pages: Annotated[str, 'Of a PDF, such as "3" or "1-5".'] = "",
    ) -> Result:
        """Read a text file with its lines numbered, an image, or the text of a PDF."""
        client = self._environment.client_state(context)
        own_output = {job.output for job in client.jobs.values()}

        def read_file() -> tuple[Path, FileVersion, dict[str, str]]:
            path = self._environment.locate(context, file_path)
            if path.parent == self._environment.job_folder and path not in own_output:
                raise ToolError(f"{path} is not the output of a job of yours.")
            with open_regular(path) as file:
                version = FileVersion.of(os.fstat(file.fileno()), head := file.read(MAX_KEPT + 1))
                file.seek(0)
                return (
                    path,
                    version,
                    _content_block(file, head[:8192], max(offset, 1), limit, pages),
                )

        path, version, block = await in_thread(read_file)
        client.read_history.remember(path, version)
        return Result([block])


def _content_block(
    file: BinaryIO, head: bytes, offset: int, limit: int, pages: str
) -> dict[str, str]:
    for magic, media_type in _IMAGES.items():
        if re.match(magic, head, re.DOTALL):
            if len(data := file.read(MAX_IMAGE + 1)) > MAX_IMAGE:
                raise ToolError("The image is over the limit of 5 MB. Scale it down first.")
            return {
                "type": "image",
                "mimeType": media_type,
                "data": base64.b64encode(data).decode(),
            }
    if head.startswith(b"%PDF-"):
        return {"type": "text", "text": _pdf_text(file, pages or f"1-{MAX_PAGES}")}
    if b"\0" in head:
        raise ToolError("This is a binary file, or text that is not UTF-8.")
    return {"type": "text", "text": _numbered_lines(file, offset, limit)}


def _numbered_lines(file: BinaryIO, offset: int, limit: int) -> str:
    _skip_lines(file, offset - 1)
    shown: list[str] = []
    size = 0
    for number, line in zip(itertools.count(offset), _lines(file)):
        if len(shown) == limit or (size := size + len(line) + 12) > MAX_TEXT:
            shown.append(f"[The file goes on. Read on with offset={number}.]")
            break
        shown.append(f"{number:6}\t{line}")
    return "\n".join(shown) or (f"[There is no line {offset}.]" if file.tell() else "[Empty file.]")


def _skip_lines(file: BinaryIO, count: int) -> None:
    while count and (chunk := file.read(_CHUNK)):
        trio.from_thread.check_cancelled()
        if (found := chunk.count(b"\n")) >= count:
            file.seek(-len(chunk.split(b"\n", count)[-1]), os.SEEK_CUR)
            return
        count -= found


def _lines(file: BinaryIO) -> Iterator[str]:
    while data := file.readline(MAX_LINE * 4 + 4):
        if not data.endswith(b"\n"):
            _skip_lines(file, 1)
        line = data.decode("utf-8-sig", "replace").rstrip("\r\n")
        yield line if len(line) <= MAX_LINE else f"{line[:MAX_LINE]}… [line truncated]"


def _pdf_text(file: BinaryIO, pages: str) -> str:
    import pypdf

    found = re.fullmatch(r"\s*([1-9]\d*)\s*(?:-\s*(\d+)\s*)?", pages)
    if not found or not 0 <= int(found[2] or found[1]) - int(found[1]) < MAX_PAGES:
        raise ToolError(f'Give up to {MAX_PAGES} pages, such as "3" or "1-5".')
    all_pages = pypdf.PdfReader(file).pages
    numbers = range(int(found[1]), min(int(found[2] or found[1]), len(all_pages)) + 1)
    texts = [f"[Page {n} of {len(all_pages)}]\n{all_pages[n - 1].extract_text()}" for n in numbers]
    return "\n\n".join(texts)[:MAX_TEXT] or f"[It has {len(all_pages)} pages.]"

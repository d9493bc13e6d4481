"""Decodes the text files that people edit, and names the encoding of one that is not UTF-8."""

import codecs


def decoded(data: bytes) -> str:
    """Raises UnicodeError, whose text goes after "the file is"."""
    # PowerShell's `>>` adds UTF-16 with no mark to a file that began as UTF-8.
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\r\0\n\0" in data:
        raise UnicodeError("UTF-16, as Windows PowerShell's `>` writes it; save it as UTF-8")
    try:
        if b"\0" not in data:
            return data.decode("utf-8-sig")
    except UnicodeError:
        pass
    raise UnicodeError("not UTF-8 text; save it as UTF-8")


def with_plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")

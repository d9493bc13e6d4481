"""The images of a result, in the formats that model APIs take."""

import base64
import re
from collections.abc import Mapping
from typing import Any, Final

import attrs

_SIGNATURES: Final = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8",
    "image/webp": rb"RIFF....WEBP",
}


@attrs.frozen
class Image:
    media_type: str
    data: str  # In Base64.

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.data}"

    def to_anthropic(self) -> dict[str, Any]:
        source = {"type": "base64", "media_type": self.media_type, "data": self.data}
        return {"type": "image", "source": source}


def image_in(contents: Mapping[str, Any]) -> Image | None:
    """Return the image in a content block or an embedded resource, if a model can be sent it."""
    declared, data = str(contents.get("mimeType")), contents.get("data", contents.get("blob"))
    if not (declared.startswith("image/") and isinstance(data, str)):
        return None
    data = "".join(data.split())  # Some encoders break lines.
    try:
        decoded = base64.b64decode(data, validate=True)
    except ValueError:
        return None
    # Servers mislabel images, and the Messages API refuses one that is not of its declared type.
    found = (kind for kind, start in _SIGNATURES.items() if re.match(start, decoded, re.DOTALL))
    media_type = next(found, declared)
    return Image(media_type, data) if decoded and media_type in _SIGNATURES else None

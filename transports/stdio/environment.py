"""What a server inherits of our environment. The rest may hold other programs' secrets."""

from collections.abc import Collection, Mapping
from typing import Final

_BASICS = "PATH HOME USER LOGNAME SHELL TERM TMPDIR TZ LANG LANGUAGE"
_PROXIES = "HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY"
_AUTHORITIES = "SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS"
_SAFE_NAMES: Final = frozenset(f"{_BASICS} {_PROXIES} {_PROXIES.lower()} {_AUTHORITIES}".split())
_SAFE_PREFIXES: Final = ("LC_", "XDG_")


def server_environment(
    ours: Mapping[str, str], inherit: bool | Collection[str], given: Mapping[str, str]
) -> dict[str, str]:
    """`inherit` is True for everything, or the names to pass on beside the safe ones."""
    names = _SAFE_NAMES if isinstance(inherit, bool) else _SAFE_NAMES.union(inherit)
    inherited = {
        name: value
        for name, value in ours.items()
        if inherit is True or name in names or name.startswith(_SAFE_PREFIXES)
    }
    return inherited | dict(given)

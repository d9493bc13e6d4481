"""The environment variables that a server inherits. The others may hold secrets."""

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
    """Returns a server's environment: what it inherits of `ours`, overlaid with `given`.

    `inherit` is True for every variable, or else the names to pass on beside the safe ones.
    """
    names = _SAFE_NAMES if isinstance(inherit, bool) else _SAFE_NAMES.union(inherit)
    inherited = {
        name: value
        for name, value in ours.items()
        if inherit is True or name in names or name.startswith(_SAFE_PREFIXES)
    }
    return inherited | dict(given)

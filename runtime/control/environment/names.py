"""The variables that the shared instance takes from the window that starts it, on any system."""

from typing import Final

# These decide which files and which key are meant, so the instance must agree with its windows.
LOCATIONS: Final = (
    *("HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME"),
    "PYTHON_KEYRING_BACKEND",
)
_AUTHORITIES = "SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS"
PROXIES: Final = "HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY"
KEPT: Final = frozenset([*LOCATIONS, "RUNTIME_TOKEN_KEY", *f"{_AUTHORITIES} {PROXIES}".split()])

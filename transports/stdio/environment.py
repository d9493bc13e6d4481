"""The environment variables that a server inherits. The others may hold secrets."""

from collections.abc import Collection, Mapping
from typing import Final

from .system import SYSTEM_VARIABLES, variable_name

_BASICS = "PATH HOME USER LOGNAME SHELL TERM TMPDIR TZ LANG LANGUAGE"
_PROXIES = "HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY"
_AUTHORITIES = "SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS"
_DESKTOP = (
    "DISPLAY WAYLAND_DISPLAY XAUTHORITY DBUS_SESSION_BUS_ADDRESS PULSE_SERVER BROWSER "
    "WSL_DISTRO_NAME WSL_INTEROP __CF_USER_TEXT_ENCODING"
)
# By name, because others with these prefixes hold passwords.
_CONTAINERS = (
    "DOCKER_HOST DOCKER_CONTEXT DOCKER_CONFIG DOCKER_CERT_PATH DOCKER_TLS DOCKER_TLS_VERIFY "
    "DOCKER_API_VERSION DOCKER_DEFAULT_PLATFORM CONTAINER_HOST CONTAINER_CONNECTION"
)
# Launchers on the PATH find their installation through these.
_TOOLCHAINS = (
    "JAVA_HOME DOTNET_ROOT GOROOT GOPATH CARGO_HOME RUSTUP_HOME PYENV_ROOT NVM_DIR VOLTA_HOME "
    "ASDF_DIR ASDF_DATA_DIR MISE_DATA_DIR PLAYWRIGHT_BROWSERS_PATH"
)
_GROUPS = _BASICS, _PROXIES, _PROXIES.lower(), _AUTHORITIES, _DESKTOP, _CONTAINERS, _TOOLCHAINS
_SAFE_NAMES: Final = frozenset(" ".join([*_GROUPS, SYSTEM_VARIABLES]).split())
_SAFE_PREFIXES: Final = ("LC_", "XDG_")


def server_environment(
    ours: Mapping[str, str], inherit: bool | Collection[str], given: Mapping[str, str]
) -> dict[str, str]:
    """Returns a server's environment: what it inherits of `ours`, overlaid with `given`.

    `inherit` is True for every variable, or else the names to pass on beside the safe ones.
    """
    names = (
        _SAFE_NAMES if isinstance(inherit, bool) else _SAFE_NAMES.union(map(variable_name, inherit))
    )
    inherited = {
        name: value
        for name, value in _by_name(ours).items()
        if inherit is True or name in names or name.startswith(_SAFE_PREFIXES)
    }
    return inherited | _by_name(given)


def _by_name(variables: Mapping[str, str]) -> dict[str, str]:
    return {variable_name(name): value for name, value in variables.items()}

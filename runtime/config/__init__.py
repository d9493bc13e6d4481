"""Config files, ours and other clients', read into frozen classes."""

from .address import Address, parse_address
from .loader import from_table, load
from .mistakes import ConfigError
from .model import Config, EndpointConfig, LimitsConfig, ServerConfig

__all__ = [
    "Address",
    "Config",
    "ConfigError",
    "EndpointConfig",
    "LimitsConfig",
    "ServerConfig",
    "from_table",
    "load",
    "parse_address",
]

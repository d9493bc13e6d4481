"""Config files, ours and other clients', read into frozen classes."""

from .address import Address, parse_address
from .loading import load
from .mistakes import ConfigError
from .model import Config, EndpointConfig, LimitsConfig, ServerConfig

__all__ = [
    "Address",
    "Config",
    "ConfigError",
    "EndpointConfig",
    "LimitsConfig",
    "ServerConfig",
    "load",
    "parse_address",
]

"""The endpoint: the one place where clients of any revision meet all the servers."""

from .client import NO_LAUNCH, Launch
from .handle import Endpoint
from .messages import Reconfigure
from .settings import EndpointSettings, JwtSettings, Toolset
from .views import View

__all__ = [
    "NO_LAUNCH",
    "Endpoint",
    "EndpointSettings",
    "JwtSettings",
    "Launch",
    "Reconfigure",
    "Toolset",
    "View",
]

"""The endpoint: the one place where clients of any revision meet all the servers."""

from .handle import Endpoint
from .messages import Reconfigure
from .settings import EndpointSettings, JwtSettings
from .views import View

__all__ = ["Endpoint", "EndpointSettings", "JwtSettings", "Reconfigure", "View"]

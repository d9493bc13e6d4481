"""The one place where clients of any revision meet all the servers."""

from .actor import Endpoint, Reconfigure
from .settings import EndpointSettings

__all__ = ["Endpoint", "EndpointSettings", "Reconfigure"]

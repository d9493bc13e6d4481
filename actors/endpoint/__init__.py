"""The one place where clients of any revision meet all the servers."""

from .actor import Endpoint
from .settings import EndpointSettings

__all__ = ["Endpoint", "EndpointSettings"]

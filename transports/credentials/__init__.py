"""Credentials for servers. The SDK's OAuth client is imported only when a login needs it."""

from .settings import IdentityProvider, OAuthSettings, ProtectedResource

__all__ = ["IdentityProvider", "OAuthSettings", "ProtectedResource"]

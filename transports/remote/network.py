"""The environment's settings for reaching other machines: certificates and proxies."""

import functools
import ssl

from ..link import Unreachable


@functools.cache
def tls_context() -> ssl.SSLContext:
    """Returns the one shared TLS context. Making one takes tens of milliseconds and a megabyte."""
    import httpx

    try:
        context = httpx.create_ssl_context()
    except OSError as error:
        raise Unreachable(f"SSL_CERT_FILE cannot be used: {error.strerror}") from None
    context.load_default_certs()
    return context


@functools.lru_cache(maxsize=256)
def proxy_for(scheme: str, netloc: str) -> str | None:
    import urllib.request

    proxies = urllib.request.getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def explain(error: BaseException) -> str:
    """Describes a network error by its deepest cause, such as "Connection refused"."""
    while True:
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        elif isinstance(error, ssl.SSLCertVerificationError):
            return f"{error.verify_message}; to trust a private authority, set SSL_CERT_FILE"
        elif isinstance(error, OSError) and error.strerror:
            return error.strerror.rpartition(": ")[2]
        elif deeper := error.__cause__ or error.__context__:
            error = deeper
        else:
            return str(error) or type(error).__name__

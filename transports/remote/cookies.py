"""The cookies of one link, by which a load balancer keeps a session on one replica."""

import urllib.request
from collections.abc import Iterable
from email.message import Message
from http.cookiejar import CookieJar, DefaultCookiePolicy
from io import BytesIO
from typing import Any, Final
from urllib.response import addinfourl

from .connection import Url

# Of all names and values. Many servers refuse a longer header.
MAX_SIZE: Final = 8000
MAX_COOKIES: Final = 50


class Cookies:
    def __init__(self) -> None:
        # Each goes back only to the origin that set it, even one that is behind its own TLS proxy.
        self._jar = CookieJar(DefaultCookiePolicy(secure_protocols=("http", "https")))

    def header_for(self, url: Url) -> str:
        self._jar.add_cookie_header(request := urllib.request.Request(str(url)))
        return request.get_header("Cookie", "")

    def store(self, url: Url, set_cookies: Iterable[str]) -> None:
        """Takes a response's Set-Cookie lines. Past the limits, other cookies make way for them."""
        headers = Message()
        for line in list(set_cookies)[:MAX_COOKIES]:
            # Any other could not be sent back, and so would fail each later request.
            if len(line) <= MAX_SIZE and line.isascii() and line.isprintable():
                headers["set-cookie"] = line
        response: Any = addinfourl(BytesIO(), headers, str(url))
        request = urllib.request.Request(str(url))
        self._jar.extract_cookies(response, request)
        if self._is_too_full():
            self._jar.clear()
            self._jar.extract_cookies(response, request)
            if self._is_too_full():
                self._jar.clear()

    def _is_too_full(self) -> bool:
        sizes = [len(each.name) + len(each.value or "") for each in self._jar]
        return len(sizes) > MAX_COOKIES or sum(sizes) > MAX_SIZE

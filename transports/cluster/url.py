"""The URL of the store. The library has one form, which names a single server."""

import re
from typing import Final, Literal
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

import attrs

_SCHEME: Final = re.compile(r"(?:redis|valkey)(?P<tls>s)?(?:\+(?P<kind>sentinel|cluster))?|unix")
_OPTIONS: Final = (
    *("db", "username", "password", "client_name", "sentinel_username", "sentinel_password"),
    *("ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_check_hostname", "ssl_cert_reqs"),
)
_EXPECTED: Final = (
    'expected a URL such as "redis://:PASSWORD@HOST:6379". The scheme may also be rediss, unix, '
    "redis+sentinel or redis+cluster. Percent-encode any /, ? or # in the password"
)


@attrs.frozen(kw_only=True)
class StoreUrl:
    kind: Literal["server", "sentinel", "cluster"]
    nodes: tuple[tuple[str, int], ...]  # Empty for a Unix socket.
    service: str  # The name by which sentinels know the primary.
    db: int
    options: dict[str, str] = attrs.field(repr=False)  # The credentials are among them.
    of_first_node: str = attrs.field(repr=False)  # In the library's form.

    @classmethod
    def parse(cls, text: str) -> "StoreUrl":
        """Raises ValueError, with a text that holds no part of the URL."""
        try:
            parts = urlsplit(text)
            hosts = parts.netloc.rpartition("@")[2].split(",")
            addresses = [(at.hostname, at.port) for at in (urlsplit(f"//{h}") for h in hosts)]
        except ValueError:
            raise ValueError(_EXPECTED) from None
        if not (scheme := _SCHEME.fullmatch(parts.scheme)) or parts.fragment:
            raise ValueError(_EXPECTED)
        options = dict(parse_qsl(parts.query))
        if not options.keys() <= set(_OPTIONS):
            raise ValueError(f"it has an unknown option; the options are {', '.join(_OPTIONS)}")
        given = {"username": parts.username, "password": parts.password}
        options |= {name: unquote(value) for name, value in given.items() if value}
        if parts.scheme == "unix" and parts.path:
            db = _database(options.get("db", ""))
            first = f"unix://{parts.path}?{urlencode(options)}"
            return cls(
                kind="server", nodes=(), service="", db=db, options=options, of_first_node=first
            )

        kind, path, service = scheme["kind"] or "server", parts.path.strip("/"), ""
        default_port = 26379 if kind == "sentinel" else 6379
        nodes = tuple((host, port or default_port) for host, port in addresses if host)
        if len(nodes) != len(addresses):
            raise ValueError(_EXPECTED)
        if kind == "server" and len(nodes) > 1:
            raise ValueError("several hosts need the scheme redis+sentinel or redis+cluster")
        if kind == "sentinel":
            service, _, path = path.partition("/")
            if not service:
                raise ValueError("name the service, as in redis+sentinel://HOST:26379/SERVICE")
        db = _database(options.pop("db", path))
        if kind == "cluster" and db:
            raise ValueError("remove the database's number, and set cluster.prefix in its place")
        if scheme["tls"]:
            _verify_by_default(options)
        elif any(name.startswith("ssl_") for name in options):
            raise ValueError("the ssl_ options need the scheme rediss")
        query = urlencode(options, quote_via=quote)
        return cls(
            kind=kind,  # type: ignore[arg-type]
            nodes=nodes,
            service=unquote(service),
            db=db,
            options=options,
            of_first_node=f"{'rediss' if scheme['tls'] else 'redis'}://{hosts[0]}/{db}?{query}",
        )

    @property
    def passwords(self) -> list[str]:
        return [value for name, value in self.options.items() if name.endswith("password")]


def _database(text: str) -> int:
    if not re.fullmatch(r"[0-9]{0,5}", text):
        raise ValueError("expected only a database's number after the host, such as /0")
    return int(text or 0)


def _verify_by_default(options: dict[str, str]) -> None:
    """Left to itself, the library accepts a certificate that was issued for any name."""
    if options.setdefault("ssl_cert_reqs", "required") not in ("required", "optional", "none"):
        raise ValueError("ssl_cert_reqs: expected required, optional or none")
    options.setdefault("ssl_check_hostname", str(options["ssl_cert_reqs"] != "none").lower())

"""Connects to the Redis server that a fleet shares, and keeps its password out of messages."""

import os
import re
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlsplit

from tilewright.core.errors import TilewrightError

BROKER_URL_VARIABLE = "TILEWRIGHT_BROKER_URL"

_URL_FORM = "redis://[USER]:PASSWORD@HOST:PORT/DB, or rediss:// for TLS"
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_CERTIFICATE_MODES = {"required": ssl.CERT_REQUIRED, "none": ssl.CERT_NONE}
_TIMEOUTS = {"socket_connect_timeout": 3, "socket_timeout": 5, "socket_keepalive": True}


class BrokerError(TilewrightError):
    """The broker cannot be reached, or refused a request."""


@dataclass(frozen=True)
class Broker:
    """A Redis server's address and credentials. No library gets the URL, which it might log."""

    host: str
    port: int
    database: int
    tls: Mapping[str, Any] | None
    user: str | None = field(repr=False)
    password: str | None = field(repr=False)

    @classmethod
    def from_environment(cls) -> Self:
        if not (url := os.environ.get(BROKER_URL_VARIABLE, "").strip()):
            raise TilewrightError(
                f"The fleet needs a broker. Set {BROKER_URL_VARIABLE} to {_URL_FORM}."
            )
        if not (find_spec("celery") and find_spec("redis")):
            raise TilewrightError("The fleet needs Celery: pip install 'celery[redis]'.")
        return cls.parse(url)

    @classmethod
    def parse(cls, url: str) -> Self:
        """Parse a URL. Errors never quote it, since any part of a bad one may be the password."""
        try:
            parts = urlsplit(url)
            port = 6379 if parts.port is None else parts.port
            options = dict(parse_qsl(parts.query, strict_parsing=True))
            if parts.scheme not in ("redis", "rediss") or not parts.hostname:
                raise ValueError
            if parts.fragment or "@" in parts.query or not re.fullmatch(r"/?[0-9]*", parts.path):
                raise ValueError
        except ValueError:
            raise TilewrightError(
                f"{BROKER_URL_VARIABLE} is not of the form {_URL_FORM}. In a password, write "
                "/ as %2F, ? as %3F, # as %23 and @ as %40."
            ) from None
        if options and parts.scheme == "redis":
            raise TilewrightError(
                f"{BROKER_URL_VARIABLE} takes options only for TLS, with rediss://."
            )
        return cls(
            host=parts.hostname,
            port=port,
            database=int(parts.path.strip("/") or 0),
            tls=_tls_options(options) if parts.scheme == "rediss" else None,
            user=unquote(parts.username or "") or None,
            password=unquote(parts.password or "") or None,
        )

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'rediss' if self.tls else 'redis'}://{host}:{self.port}/{self.database}"

    @cached_property
    def client(self) -> Any:
        """A Redis client. Use it inside `translating_errors`."""
        from redis import Redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        return Redis(
            self.host,
            self.port,
            self.database,
            username=self.user,
            password=self.password,
            ssl=bool(self.tls),
            retry=Retry(NoBackoff(), 0),
            **{**_TIMEOUTS, **(self.tls or {})},
        )

    def celery(self) -> Any:
        """Return a Celery app that accepts only JSON and has remote control turned off."""
        from celery import Celery

        for name in [name for name in os.environ if name.startswith("CELERY_")]:
            del os.environ[name]  # another project's broker would override the settings below
        app = Celery("tilewright", broker=str(self), set_as_current=False, fixups=[])
        app.conf.update(
            broker_user=self.user,
            broker_password=self.password,
            broker_use_ssl=self.tls,
            broker_transport_options={**_TIMEOUTS, "max_retries": 0},
            accept_content=["json"],
            task_serializer="json",
            task_ignore_result=True,
            task_publish_retry=False,
            worker_enable_remote_control=False,
        )
        return app

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Turn Redis and Celery errors into a BrokerError, with advice and no password."""
        from kombu.exceptions import OperationalError
        from redis import AuthenticationError, RedisError

        try:
            yield
        except (RedisError, OperationalError) as error:
            cause = str(error).rstrip(".")
            if self.password:
                cause = cause.replace(self.password, "...")
            if isinstance(error.__cause__ or error, AuthenticationError):
                advice = f"Check the user and the password in {BROKER_URL_VARIABLE}"
            elif "CERTIFICATE_VERIFY_FAILED" in cause:
                advice = f"Name the host as its certificate does, and add ?{_TLS_FILES[0]}=FILE"
            else:
                advice = (
                    f"Check that Redis runs there, and the scheme and port in {BROKER_URL_VARIABLE}"
                )
            raise BrokerError(f"Cannot use the broker at {self}: {cause}. {advice}.") from None


def _tls_options(options: dict[str, str]) -> dict[str, Any]:
    """Return the TLS options. The server's certificate and name are checked by default."""
    mode = _CERTIFICATE_MODES.get(
        options.pop("ssl_cert_reqs", "required").lower().removeprefix("cert_")
    )
    if mode is None or options.keys() - _TLS_FILES:
        raise TilewrightError(
            f"{BROKER_URL_VARIABLE} takes only the options {', '.join(_TLS_FILES)} and "
            "ssl_cert_reqs, which is required or none."
        )
    for name, path in options.items():
        if not (Path(path).is_file() and os.access(path, os.R_OK)):
            raise TilewrightError(
                f"Cannot read the file that {name} names in {BROKER_URL_VARIABLE}."
            )
    return {**options, "ssl_cert_reqs": mode, "ssl_check_hostname": mode == ssl.CERT_REQUIRED}

"""Downloads one URL, whole or not at all, or sends it one request."""

from __future__ import annotations

import base64
import http.client
import socket
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urljoin, urlsplit

from headwater import __version__, digests
from headwater.errors import StepError

_REDIRECTS = 10
_SILENCE = 300  # seconds without a byte


class Download(NamedTuple):
    path: str
    names: list[str]  # what the file is called, the most telling first
    content_type: str


class Reply(NamedTuple):
    status: int
    reason: str
    retry_after: str | None
    body: bytes


Tags = dict[str, str]
"""ETags, each by a digest of the place that gave it: a tag says nothing about another place."""


def _login(url: str) -> dict[str, str]:
    parts = urlsplit(url)
    login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
    return {"Authorization": "Basic " + base64.b64encode(login.encode()).decode()} if parts.username else {}


def _bare(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], fragment="").geturl()


def _quoted(url: str) -> str:
    return quote(url, safe="%/:?=&;@+,$!*'()[]~")


class Client(urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
    def __init__(self) -> None:
        super().__init__()
        self._sockets: list[socket.socket] = []

    def interrupt(self) -> None:
        for each in list(self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def do_open(self, http_class: Any, req: Any, **options: Any) -> Any:
        sockets = self._sockets

        class Watched(http_class):  # type: ignore[misc]
            def connect(self) -> None:
                super().connect()
                sockets.append(self.sock)

        return super().do_open(Watched, req, **options)

    def get(self, url: str, headers: Mapping[str, str], known: Tags, path: str) -> tuple[list[Download], Tags] | None:
        """None if the server says that `known` still holds."""
        try:
            return self._get(url, dict(headers), known, path)
        except http.client.IncompleteRead:
            raise StepError("the download was cut short", "build again, or set `retries`") from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = "it or a header is malformed" if type(error) is ValueError else getattr(error, "reason", error)
            raise StepError(f"cannot fetch the URL: {cause}", "check the `url`, or set `retries`") from None

    def send(self, method: str, url: str, headers: Mapping[str, str], body: bytes | None, timeout: float) -> Reply:
        """One exchange. A redirect is not followed, as that would hand the data to another place."""
        try:
            if urlsplit(url).scheme not in ("http", "https"):
                raise StepError("the URL must start with http:// or https://", "check the `url`")
            request = urllib.request.Request(_quoted(_bare(url)), body, _login(url) | dict(headers), method=method)
            with self._opener().open(request, timeout=timeout) as response:
                return Reply(response.status, response.reason, response.headers["Retry-After"], response.read())
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = "it or a header is malformed" if isinstance(error, ValueError) else getattr(error, "reason", error)
            hint = "raise `request_timeout`" if isinstance(cause, TimeoutError) else "check the `url`, or set `retries`"
            raise StepError(f"no answer from the URL: {cause}", hint) from None
        finally:
            self._sockets.clear()

    def _opener(self) -> urllib.request.OpenerDirector:
        opener = urllib.request.OpenerDirector()  # with no handler for redirects, which would pass the headers on
        opener.addheaders = [("User-Agent", f"headwater/{__version__}")]
        opener.add_handler(urllib.request.ProxyHandler())
        opener.add_handler(self)
        return opener

    def _get(self, url: str, headers: dict[str, str], known: Tags, path: str) -> tuple[list[Download], Tags] | None:
        opener, first, headers = self._opener(), urlsplit(url), _login(url) | headers
        for _ in range(_REDIRECTS + 1):
            parts = urlsplit(url)
            if parts.scheme not in ("https", first.scheme):
                raise StepError(f"the server redirects from {first.scheme} to {parts.scheme}", "give the final URL")
            if (parts.scheme, parts.hostname, parts.port) != (first.scheme, first.hostname, first.port):
                headers = {}
            url = _bare(url)
            place = digests.of_value(url)
            asked = headers | ({"If-None-Match": known[place]} if place in known else {})
            request = urllib.request.Request(_quoted(url), headers=asked)
            with opener.open(request, timeout=_SILENCE) as response:
                if response.status in (301, 302, 303, 307, 308) and response.headers["Location"]:
                    url = urljoin(url, response.headers["Location"])
                    continue
                if response.status == 304 and place in known:
                    return None
                if response.status not in (200, 203, 204):
                    hint = "check the connection's `headers`" if response.status in (401, 403) else "check the `url`"
                    raise StepError(f"{parts.hostname} answered {response.status} {response.reason}", hint)
                with open(path, "wb") as file:
                    while block := response.read(1 << 20):
                        file.write(block)
                if response.length:  # http.client ends a short body without a word
                    raise http.client.IncompleteRead(b"")
                said = response.headers
                names = [unquote(first.path), said.get_filename() or "", unquote(parts.path)]
                kind = said.get_content_type() if said["Content-Type"] else ""
                download = Download(path, names, kind)
                return [download], {place: said["ETag"]} if said["ETag"] else {}
        raise StepError(f"the server redirected more than {_REDIRECTS} times", "give the final URL")

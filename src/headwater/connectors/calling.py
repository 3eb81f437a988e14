"""Makes many HTTP calls: a few at a time, and no faster than the server asks."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime
from itertools import count, islice
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from headwater import clock
from headwater.connectors.http import Client
from headwater.errors import StepError
from headwater.quoting import counted

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0  # where the server does not say how long to wait
_DAY = 86_400.0
_PRINTABLE = "".join(map(chr, range(32, 127)))


class Request(NamedTuple):
    key: str  # under which its outcome is kept
    label: str  # what an error calls it
    method: str
    url: str
    headers: dict[str, str]
    body: bytes | None


def header_text(value: str) -> str:
    """A header holds one line of ASCII, so all else is percent-encoded."""
    return quote(value, safe=_PRINTABLE.replace("%", ""))


def retry_after(header: str | None) -> float | None:
    """The seconds to wait. The header gives those, or a date."""
    header = (header or "").strip()
    try:
        if header.replace(".", "", 1).isdecimal():
            return min(float(header), _DAY)
        date = parsedate_to_datetime(header)
        return min(max(date.replace(tzinfo=date.tzinfo or UTC).timestamp() - clock.now(), 0), _DAY)
    except (ValueError, OverflowError):
        return None


@dataclass
class Caller:
    concurrency: int
    attempts: int
    timeout: float
    log: Callable[[str], None]
    scrub: Callable[[str], str]

    def __post_init__(self) -> None:
        self._halted = threading.Event()  # no further request may start
        self._lock = threading.Lock()
        self._not_before = 0.0
        self._clients: dict[int, Client] = {}  # by thread

    def interrupt(self) -> None:
        self._halted.set()
        for client in list(self._clients.values()):
            client.interrupt()

    def run(self, requests: Iterable[Request], keep: Callable[[Request, bytes], None]) -> int:
        """Hand each answer to `keep`, in this thread, and count them.

        After a failure nothing new starts, but the calls under way end and are kept: they have been paid for.
        """
        waiting, made = iter(requests), 0
        running: dict[Future[bytes | None], Request] = {}
        failures: list[Exception] = []

        def fail(error: Exception) -> None:
            failures.append(error)
            self._halted.set()

        with ThreadPoolExecutor(self.concurrency, "headwater-call") as pool:
            while True:
                try:
                    for request in islice(waiting, 0 if self._halted.is_set() else self.concurrency - len(running)):
                        running[pool.submit(self._call, request)] = request
                except Exception as error:
                    fail(error)
                if not running:
                    break
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    request = running.pop(future)
                    try:
                        if (answer := future.result()) is not None:
                            keep(request, answer)
                            made += 1
                    except StepError as error:
                        fail(StepError(f"{request.label}: {error.problem.message}", error.problem.hint))
                    except Exception as error:
                        fail(error)
        if self._halted.is_set():
            raise failures[0] if failures else StepError("stopped")
        return made

    def _call(self, request: Request) -> bytes | None:
        """None if the run was halted before this call's turn."""
        thread = threading.get_ident()
        client = self._clients[thread] = self._clients.get(thread) or Client()
        for attempt in count(1):
            while (pause := self._not_before - time.monotonic()) > 0 and not self._halted.is_set():
                self._halted.wait(pause)
            if self._halted.is_set():
                break
            reply = client.send(request.method, request.url, request.headers, request.body, self.timeout)
            if 200 <= reply.status < 300:
                return reply.body
            said = f"{urlsplit(request.url).hostname} answered {reply.status} {reply.reason}"
            passing = reply.status == 429 or reply.status >= 500
            if not passing or attempt == self.attempts:
                # Scrubbed before it is cut, or half a secret would be left.
                excerpt = " ".join(self.scrub(reply.body.decode(errors="replace")).split())[:300]
                hint = (
                    f"gave up after {counted(attempt, 'attempt')}: raise `attempts`, or lower `concurrency`"
                    if passing
                    else _hint(reply.status)
                )
                raise StepError(f"{said}: {excerpt}" if excerpt else said, hint)
            asked = retry_after(reply.retry_after)
            pause = min(_FIRST_PAUSE * 2 ** (attempt - 1), _LONGEST_PAUSE) if asked is None else asked
            with self._lock:
                self._not_before = max(self._not_before, time.monotonic() + pause)
                self.log(f"{said}; all calls wait {pause:.1f} s")
        return None


def _hint(status: int) -> str:
    if status < 400:
        return "redirects are not followed: give the final `url`"
    return "check the key and the `headers`" if status in (401, 403) else "check the `url`, and what is sent to it"

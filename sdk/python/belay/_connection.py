"""Carries requests to a `belay serve` of its own."""

from __future__ import annotations

import concurrent.futures
import contextlib
import itertools
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import IO, Any, cast

from ._errors import BelayError, ConflictError, Json, MissingError, RefusedError, SessionClosedError
from ._verify import VerificationHaltError

MAX_REQUEST = 64 << 20
HALTED, STALE = 6, 7
ERRORS: dict[int, type[BelayError]] = {3: RefusedError, 4: ConflictError, 5: MissingError, 10: SessionClosedError}


def find_program(named: str | os.PathLike[str] | None) -> str:
    """Prefers the binary that the wheel installed, since its environment need not be on PATH."""
    chosen = named or os.environ.get("BELAY_BINARY")
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
    found = shutil.which(os.fspath(chosen)) if chosen else shutil.which("belay", path=path)
    if found is None:
        raise BelayError(f"cannot find the program {chosen or 'belay'}; install it, or name it in BELAY_BINARY")
    return found


def error_of(error: Json) -> Exception:
    if error["code"] == HALTED:
        return VerificationHaltError(error["message"])
    raised = ERRORS.get(error["code"], BelayError)(error["message"])
    raised.code = error["code"]
    if isinstance(raised, ConflictError):
        raised.paths = error["data"]["paths"]
    return raised


class Request(Future[Json]):
    """A reply to come. Only the server can cancel it."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number
        self.set_running_or_notify_cancel()


class Connection:
    def __init__(self, args: Sequence[str]) -> None:
        # In a session of its own it outlives a Ctrl-C, and so can still take the work back.
        self._process = subprocess.Popen(
            args, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True
        )
        self._input = cast(IO[bytes], self._process.stdin)
        self._numbers = itertools.count(1)
        self._writing, self._lock = threading.Lock(), threading.Lock()
        self._pending: dict[int, Request] = {}
        self._gone = self._said = ""
        self._relay = threading.Thread(target=self._relay_stderr, daemon=True)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._relay.start()
        self._reader.start()

    def _relay_stderr(self) -> None:
        with cast(IO[bytes], self._process.stderr) as lines:
            for line in lines:
                text = line.decode(errors="replace")
                self._said = (self._said + text)[-4096:]
                with contextlib.suppress(OSError, ValueError, AttributeError):
                    sys.stderr.write(text)

    def _read(self) -> None:
        with cast(IO[bytes], self._process.stdout) as lines, contextlib.suppress(ValueError, RecursionError):
            for line in lines:
                reply = json.loads(line)
                with self._lock:
                    request = self._pending.pop(reply["id"], None)
                if request is not None and "error" in reply:
                    request.set_exception(error_of(reply["error"]))
                elif request is not None:
                    request.set_result(reply["result"] or {})
        self._hang_up()
        status = self._process.wait()
        self._relay.join(timeout=5)
        with self._lock:
            self._gone = f"`belay serve` has ended with status {status}; the work is as it was\n{self._said}".strip()
            waiting, self._pending = self._pending, {}
        for request in waiting.values():
            request.set_exception(SessionClosedError(self._gone))

    def _hang_up(self) -> None:
        with self._writing, contextlib.suppress(OSError):
            self._input.close()

    def _write(self, line: bytes) -> None:
        # If the server is gone, the reader finds out why.
        with self._writing, contextlib.suppress(OSError, ValueError):
            self._input.write(line)
            self._input.flush()

    def send(self, method: str, params: Json) -> Request:
        request = Request(next(self._numbers))
        line = encode(id=request.number, method=method, params=params)
        with self._lock:
            if self._gone:
                raise SessionClosedError(self._gone)
            self._pending[request.number] = request
        self._write(line)
        return request

    def cancel(self, request: Request) -> None:
        self._write(encode(method="cancel", params={"id": request.number}))

    def call(self, method: str, **params: Any) -> Json:
        request = self.send(method, params)
        try:
            return request.result()
        finally:
            if not request.done():  # interrupted, as by Ctrl-C: leave nothing running
                self.cancel(request)
                concurrent.futures.wait([request])

    def close(self) -> None:
        self._hang_up()
        # A forked child may hold the pipe open, and then the server sees no end of its input.
        self._reader.join(timeout=2)
        if self._reader.is_alive():
            self._process.terminate()
            self._reader.join()


def encode(**message: Any) -> bytes:
    # A lone surrogate fails here. As an escape, it would reach the file or command as U+FFFD.
    text = json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    line = text.encode() + b"\n"
    if len(line) > MAX_REQUEST:
        raise BelayError(f"a request has at most {MAX_REQUEST >> 20} MiB; send less at a time")
    return line

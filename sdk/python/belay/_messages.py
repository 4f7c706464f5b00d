"""Turns messages into JSON and back, and sends the server only those that it lacks."""

from __future__ import annotations

import json
import sys
import threading
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from ._connection import STALE, Connection
from ._errors import BelayError, Json

MessageFormat = Literal["auto", "dict", "langchain"]


def plain(message: Any) -> Any:
    """Returns a message, or a part of one, as values that JSON can hold."""
    if isinstance(message, dict):
        return message
    langchain = sys.modules.get("langchain_core.messages")
    if langchain is not None and isinstance(message, langchain.BaseMessage):
        return {"type": message.type, "data": message.model_dump(mode="json")}
    if hasattr(message, "model_dump"):  # as in the providers' own libraries
        return message.model_dump(mode="json", exclude_none=True)
    if isinstance(message, tuple) and len(message) == 2:
        return {"role": message[0], "content": message[1]}
    raise TypeError(f"a message cannot hold a {type(message).__name__}; use what JSON can hold, or a pydantic model")


def is_langchain(message: Json) -> bool:
    return message.keys() == {"type", "data"} and isinstance(message["data"], dict) and "content" in message["data"]


def check_format(message_format: str) -> None:
    if message_format not in ("auto", "dict", "langchain"):
        raise ValueError(f'message_format is "auto", "dict" or "langchain", and not {message_format!r}')


def revive(messages: list[Json], message_format: MessageFormat) -> list[Any]:
    """With "auto", what went in as a LangChain object comes back as one."""
    if message_format == "dict" or (message_format == "auto" and not any(map(is_langchain, messages))):
        return messages
    from langchain_core.messages import convert_to_messages, messages_from_dict

    revived = [messages_from_dict([m])[0] if is_langchain(m) else m for m in messages]
    return list(convert_to_messages(revived)) if message_format == "langchain" else revived


def common_start(a: Sequence[Any], b: Sequence[Any]) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


class Memory:
    """The messages that the server is known to have."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sent: list[Json] = []
        self._revision = 0

    def save(self, connection: Connection, method: str, messages: Iterable[Any], **params: Any) -> Json:
        wanted = [plain(message) for message in messages]

        def send(keep: int) -> Json:
            # These are copies, so that a message which the caller changes later is seen to differ.
            new = json.loads(json.dumps(wanted[keep:], default=plain))
            reply = connection.call(method, messages=new, keep=keep, revision=self._revision, **params)
            self._sent[keep:], self._revision = new, reply["revision"]
            return reply

        with self._lock:
            try:
                return send(common_start(wanted, self._sent))
            except BelayError as error:
                if error.code != STALE:
                    raise
                return send(0)

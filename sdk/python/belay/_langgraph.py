"""Keeps a LangGraph graph's state and a session's messages in step."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any, TypeVar, cast

from ._errors import Json, SessionClosedError
from ._messages import common_start, plain
from ._session import Session
from ._tools import is_interrupt
from ._verify import VerificationHaltError

Graph = TypeVar("Graph")
START = "__start__"


def wrap_langgraph(graph: Graph, session: Session, *, messages_key: str = "messages") -> Graph:
    """Returns a copy of a compiled graph whose messages are the session's, for invoke and stream, sync and async.

    The session gets them after each step, so every checkpoint holds them. An exception that leaves the graph
    counts for `auto_rollback`. After a rollback between runs, a checkpointer's thread is forked at the
    state that had those messages, so that its other keys go back too.
    """
    channels = getattr(graph, "channels", None)
    if channels is None or not hasattr(graph, "checkpointer"):
        raise TypeError(f"wrap_langgraph needs a compiled graph, and not a {type(graph).__name__}; call compile()")
    if isinstance(graph, InStep):
        raise TypeError("this graph is wrapped already")
    if messages_key not in channels:
        raise ValueError(f"the graph's state has no key {messages_key!r}; name its messages with messages_key")
    # invoke, batch and astream_events all go through stream or astream, and with_config keeps the class.
    kind = type(type(graph).__name__, (InStep, type(graph)), {"_belay": Link(session, messages_key)})
    wrapped: Graph = object.__new__(kind)
    vars(wrapped).update(vars(graph))
    return wrapped


def thread_of(config: Json | None) -> Any:
    return (config or {}).get("configurable", {}).get("thread_id")


class Link:
    def __init__(self, session: Session, key: str) -> None:
        self.session, self.key = session, key
        self.thread: Any = None  # whose messages the session has

    def is_behind(self, graph: Any, config: Json) -> bool:
        """Reports whether the thread still holds what a rollback took back."""
        thread = thread_of(config)
        if not self.session._rewound or self.session._connection is None or thread is None:
            return False
        chosen = config["configurable"].get("checkpoint_id")  # the caller travels in time
        return bool(graph.checkpointer) and self.thread in (None, thread) and not chosen

    def fork(self, graph: Any, config: Json, history: Iterable[Any]) -> tuple[Json, Json]:
        """Returns the state to go on from, and the update that gives it the session's messages."""
        from langgraph.channels import BinaryOperatorAggregate
        from langgraph.types import Overwrite

        wanted = self.session.get_messages("dict")
        longest = -1
        for state in history:  # newest first
            messages = state.values.get(self.key, [])
            # A state that has yet to take its input would take it again.
            usable = longest < len(messages) <= len(wanted) and START not in state.next
            if usable and common_start([plain(m) for m in messages], wanted) == len(messages):
                config, longest = state.config, len(messages)
        messages = self.session.get_messages()
        reduced = isinstance(graph.channels[self.key], BinaryOperatorAggregate)
        return config, {self.key: Overwrite(messages) if reduced else messages}

    def counts(self, error: Exception) -> bool:
        return not isinstance(error, VerificationHaltError | SessionClosedError) and not is_interrupt(error)

    def check_halt(self) -> None:
        """A node that catches every error must not carry a halted session on."""
        if self.session._halt is not None:
            raise self.session._halt


class Tap:
    """Adds the graph's whole state to a stream, and gives the caller only what was asked for."""

    def __init__(self, graph: Any, key: str, options: Json) -> None:
        asked = options.get("stream_mode") or graph.stream_mode
        self._key, self._bare = key, isinstance(asked, str)
        self._modes = [asked] if self._bare else list(asked)
        self.options = {**options, "stream_mode": list({*self._modes, "values"})}
        keys = options.get("output_keys")
        self._whole = keys == key
        self._added = keys is not None and not self._whole and key not in ([keys] if isinstance(keys, str) else keys)
        if self._added and isinstance(keys, str):
            raise ValueError(f"give output_keys as a list, so that {key!r} can be followed too")
        if self._added:
            self.options["output_keys"] = [*cast(list[str], keys), key]

    def split(self, chunk: Any) -> tuple[Any, list[Any]]:
        """Returns the messages if the chunk has them, and none or one chunk for the caller."""
        if isinstance(chunk, dict):
            path, mode, data = chunk["ns"], chunk["type"], chunk["data"]
        else:
            path, mode, data = chunk if len(chunk) == 3 else ((), *chunk)
        messages = None
        if mode == "values" and not path:
            if self._whole:
                messages = data
            else:
                messages = data.get(self._key) if isinstance(data, dict) else getattr(data, self._key, None)
        if mode not in self._modes:
            return messages, []
        if self._added and not path and mode in ("values", "updates") and isinstance(data, dict):
            data = self._without(data) if mode == "values" else {k: self._without(v) for k, v in data.items()}
        if isinstance(chunk, dict):
            return messages, [{**chunk, "data": data}]
        parts = [part for part, wanted in ((path, len(chunk) == 3), (mode, not self._bare)) if wanted]
        return messages, [(*parts, data) if parts else data]

    def _without(self, values: Any) -> Any:
        return {k: v for k, v in values.items() if k != self._key} if isinstance(values, dict) else values


class InStep:
    """Comes before a graph's own class."""

    _belay: Link

    def _merged(self, config: Json | None) -> Json:
        """The thread may also have been set by with_config."""
        own = getattr(self, "config", None) or {}
        return {"configurable": {**own.get("configurable", {}), **(config or {}).get("configurable", {})}}

    def _catch_up(self, config: Json) -> None:
        link, graph = self._belay, cast(Any, super())
        if link.is_behind(self, config):
            graph.update_state(*link.fork(self, config, graph.get_state_history(config)), as_node=START)
            link.session._rewound = False

    async def _acatch_up(self, config: Json) -> None:
        link, graph = self._belay, cast(Any, super())
        if link.is_behind(self, config):
            history = [state async for state in graph.aget_state_history(config)]
            await graph.aupdate_state(*await asyncio.to_thread(link.fork, self, config, history), as_node=START)
            link.session._rewound = False

    def get_state(self, config: Json, **options: Any) -> Any:
        self._catch_up(self._merged(config))
        return cast(Any, super()).get_state(config, **options)

    async def aget_state(self, config: Json, **options: Any) -> Any:
        await self._acatch_up(self._merged(config))
        return await cast(Any, super()).aget_state(config, **options)

    def stream(self, input: Any, config: Json | None = None, **options: Any) -> Iterator[Any]:
        link, tap = self._belay, Tap(self, self._belay.key, options)
        self._catch_up(self._merged(config))
        link.thread = thread_of(self._merged(config))
        try:
            with contextlib.closing(cast(Any, super()).stream(input, config, **tap.options)) as chunks:
                for chunk in chunks:
                    messages, passed = tap.split(chunk)
                    if messages is not None:
                        link.session.sync_memory(messages)
                    link.check_halt()
                    yield from passed
        except Exception as error:
            if link.counts(error):
                link.session.on_tool_result(error=error)
            raise

    async def astream(self, input: Any, config: Json | None = None, **options: Any) -> AsyncIterator[Any]:
        link, tap = self._belay, Tap(self, self._belay.key, options)
        await self._acatch_up(self._merged(config))
        link.thread = thread_of(self._merged(config))
        try:
            async with contextlib.aclosing(cast(Any, super()).astream(input, config, **tap.options)) as chunks:
                async for chunk in chunks:
                    messages, passed = tap.split(chunk)
                    if messages is not None:
                        await asyncio.to_thread(link.session.sync_memory, messages)
                    link.check_halt()
                    for one in passed:
                        yield one
        except Exception as error:
            if link.counts(error):
                await asyncio.to_thread(link.session.on_tool_result, error=error)
            raise

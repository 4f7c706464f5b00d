"""A session's view of the audit log."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ._errors import Json

STATUSES = {"allow": "pass", "deny": "fail", "warn": "unknown"}


@dataclass(frozen=True)
class LedgerEntry:
    timestamp: str
    event_type: str
    """"verification", "escalation", "rollback", or another kind of decision, such as "guard" or "network"."""
    status: str | None
    """A verifier's "pass", "fail" or "unknown"; of the other kinds, the verdict."""
    resolution: str | None
    checkpoint: str | None
    subject: str
    notes: str

    @classmethod
    def _of(cls, record: Json) -> LedgerEntry:
        kind, status, choice = record["kind"], record["verdict"], record.get("choice") or None
        if kind == "verify":
            kind, status = "escalation" if choice else "verification", STATUSES.get(status)
        elif kind == "undo":
            kind, status = "rollback", None
        checkpoint = record.get("checkpoint") or None
        return cls(record["time"], kind, status, choice, checkpoint, record["subject"], record.get("reason", ""))


class Ledger:
    """The workspace's decisions since the session began. No rollback touches them, and they outlast the session."""

    def __init__(self, read: Callable[[], list[Json]]) -> None:
        self._read = read

    def history(self) -> list[LedgerEntry]:
        """Returns the last 10,000 at most, oldest first, without the calls that the guard simply allowed."""
        return [LedgerEntry._of(r) for r in self._read() if (r["kind"], r["verdict"]) != ("guard", "allow")]

    def __iter__(self) -> Iterator[LedgerEntry]:
        return iter(self.history())

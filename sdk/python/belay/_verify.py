"""Verifiers, their verdicts, and what to do when there is none."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum

from ._errors import BelayError, Json, paragraphs


def shell_text(command: str | Sequence[str]) -> str:
    return command if isinstance(command, str) else shlex.join(command)


@dataclass(frozen=True)
class Verifier:
    """A command that says whether the work is good, by its exit status or in JSON.

    An attempt that gives no verdict is retried. Times are in seconds; a timeout of None is no limit.
    """

    command: str | Sequence[str]
    retries: int = 2
    retry_delay: float = 2.0
    timeout: float | None = 1800.0

    def _params(self) -> Json:
        return {
            "command": shell_text(self.command),
            "retries": self.retries,
            "retry_delay": self.retry_delay,
            "timeout": self.timeout or 0,
        }


@dataclass(frozen=True)
class VerificationResult:
    """A verdict. Its status is "pass", "fail" or "unknown"."""

    status: str
    summary: str
    errors: list[str]
    output: str
    attempts: int

    @classmethod
    def _of(cls, verdict: Json) -> VerificationResult:
        return cls(verdict["status"], verdict["summary"], verdict["errors"], verdict["output"], verdict["attempts"])

    def __str__(self) -> str:
        return paragraphs(f"{self.status.upper()}: {self.summary}", "\n".join(self.errors) or self.output)


class VerificationError(BelayError):
    """The verifier failed, or gave no verdict and the escalation handler chose to go on."""

    last_result: VerificationResult


class VerificationHaltError(Exception):
    """The verifier gave no verdict, so the session has halted and touches nothing.

    It is no RuntimeError, so that code which handles failed tests does not carry on after it.
    """

    last_result: VerificationResult | None = None
    checkpoint: str | None = None
    """Where an automatic rollback would go."""


class EscalationResolution(str, Enum):
    CONTINUE = "continue"
    ROLLBACK = "rollback"
    STOP = "stop"


@dataclass(frozen=True)
class EscalationContext:
    """What an escalation handler is told when no attempt gave a verdict."""

    session_name: str
    checkpoint: str | None
    verifier_command: str | None
    """None for the policy's verifier."""
    last_result: VerificationResult
    attempts: int


EscalationHandler = Callable[[EscalationContext], EscalationResolution | str]


def stop_escalation_handler(context: EscalationContext) -> EscalationResolution:
    """Always halts."""
    return EscalationResolution.STOP


def stdin_escalation_handler(context: EscalationContext) -> EscalationResolution:
    """Asks at the terminal, and halts if there is none."""
    if sys.stdin is None or not sys.stdin.isatty():
        return EscalationResolution.STOP
    # The summary may be the agent's text; repr keeps its control characters from the terminal.
    print(f"belay: the verifier gave no verdict: {context.last_result.summary!r}", file=sys.stderr)
    while True:
        print("[c]ontinue, [r]oll back or [s]top? ", end="", file=sys.stderr, flush=True)
        answer = (sys.stdin.readline() or "s").strip().lower().replace(" ", "")
        for choice in EscalationResolution:
            if answer and choice.value.startswith(answer):
                return choice

"""A cage, a guard and undo for an agent, with files and conversation rolled back in one call.

    with session("fix", workspace="app") as s:
        s.checkpoint("good", messages)
        s.write_file("main.py", attempt)
        try:
            s.run_tests("pytest")
        except VerificationError as failure:
            messages = s.rollback("good", str(failure))

The package is a client of `belay serve`. This Python process is outside the cage: what it
writes in the workspace is rolled back, but nothing confines it.
"""

from ._errors import BelayError, CommandError, ConflictError, Output, RefusedError, SessionClosedError
from ._langgraph import wrap_langgraph
from ._ledger import Ledger, LedgerEntry
from ._session import Session, session
from ._verify import (
    EscalationContext,
    EscalationResolution,
    VerificationError,
    VerificationHaltError,
    VerificationResult,
    Verifier,
    stdin_escalation_handler,
    stop_escalation_handler,
)

__all__ = [
    "BelayError",
    "CommandError",
    "ConflictError",
    "EscalationContext",
    "EscalationResolution",
    "Ledger",
    "LedgerEntry",
    "Output",
    "RefusedError",
    "Session",
    "SessionClosedError",
    "VerificationError",
    "VerificationHaltError",
    "VerificationResult",
    "Verifier",
    "session",
    "stdin_escalation_handler",
    "stop_escalation_handler",
    "wrap_langgraph",
]

"""What calls return and raise, apart from a verifier's verdicts."""

from __future__ import annotations

from typing import Any

Json = dict[str, Any]


def paragraphs(*texts: str) -> str:
    return "\n\n".join(text.rstrip("\n") for text in texts if text.strip())


class Output(str):
    """A command's stdout without the white space around it. The attributes hold the rest."""

    status: int
    stdout: str
    stderr: str
    cut: bool
    """Whether the middle of an output over 1 MiB was left out."""
    timed_out: bool
    feedback: str
    """What the guard and the guardrails' hooks have to tell the model."""

    @classmethod
    def _of(cls, result: Json) -> Output:
        output = cls(result["stdout"].strip())
        for name in ("status", "stdout", "stderr", "cut", "timed_out", "feedback"):
            setattr(output, name, result[name])
        return output


class BelayError(RuntimeError):
    """The base of this package's errors. `code` is the protocol's, if the server gave one."""

    code: int | None = None
    _rolled_back = False


class RefusedError(BelayError):
    """The guard or a pipe refused. The message is worded for the model."""


class ConflictError(BelayError):
    """The files in `paths` have changed on both sides, so nothing was done."""

    paths: list[str]


class SessionClosedError(BelayError):
    """The session is not open, or its server has ended."""


class CommandError(BelayError):
    """A command ended with a status other than 0."""

    output: Output


class MissingError(BelayError, FileNotFoundError):
    """There is no such file, checkpoint or session."""

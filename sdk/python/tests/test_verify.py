import os
import sys

import pytest

from belay import (
    CommandError,
    EscalationResolution,
    VerificationError,
    VerificationHaltError,
    Verifier,
    session,
)

UNKNOWN = Verifier("""echo '{"status": "unknown", "summary": "no database"}'""", retries=1, retry_delay=0)


def test_a_failure_rolls_back(s):
    s.auto_rollback("exception", "test_failure", to="good", verifier=Verifier("grep good app.txt", timeout=300.0))
    s.checkpoint("good", [{"role": "user", "content": "go"}])
    assert s.run_tests().startswith("PASS")

    s.write_file("app.txt", "bad")
    with pytest.raises(VerificationError, match='Restored: "app'):
        s.run_tests()
    assert (s.last_auto_rollback["event"], s.last_auto_rollback["to"]) == ("test_failure", "good")
    assert "verifier" in s.get_messages()[-1]["content"]

    with pytest.raises(CommandError):
        s.run("rm app.txt; false")
    assert s.last_auto_rollback["event"] == "exception"
    assert s.read_file("app.txt") == "good\n"
    assert [(e.event_type, e.status, e.checkpoint) for e in s.ledger.history()] == [
        ("verification", "pass", None),
        ("verification", "fail", None),
        ("rollback", None, "good"),
        ("rollback", None, "good"),
    ]


def test_a_loop_of_ones_own(s):
    s.auto_rollback("exception")
    before = s.on_tool_call([{"role": "user", "content": "go"}], "edit")
    s.write_file("app.txt", "bad")
    s.on_tool_result(error=ValueError("went wrong"))
    assert s.last_auto_rollback["to"] == before
    assert s.read_file("app.txt") == "good\n"
    assert "went wrong" in s.get_messages()[-1]["content"]


def test_no_verdict_halts_and_touches_nothing(work):
    s = session("halt", work, auto_commit=False, mode="agent")
    with pytest.raises(VerificationHaltError, match="no database") as caught, s:
        s.write_file("app.txt", "unproved")
        try:
            s.run_tests(UNKNOWN)
        except RuntimeError:
            pytest.fail("a halt was taken for a failed test")
    assert caught.value.last_result.attempts == 2
    assert (work / "app.txt").read_text() == "unproved"
    assert [e.resolution for e in s.ledger if e.event_type == "escalation"] == ["stop"]


@pytest.mark.parametrize(("choice", "left"), [(EscalationResolution.CONTINUE, "new"), ("rollback", "good\n")])
def test_escalation(work, choice, left):
    seen = []
    with session("up", work, escalation_handler=lambda context: seen.append(context) or choice) as s:
        s.checkpoint("good")
        s.write_file("app.txt", "new")
        with pytest.raises(VerificationError, match="UNKNOWN"):
            s.run_tests(UNKNOWN)
    assert seen[0].last_result.summary == "no database"
    assert (work / "app.txt").read_text() == left


def test_the_terminal_is_asked(work, monkeypatch):
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"what\nroll back\n")
    with open(terminal) as stdin, session("ask", work) as s:
        monkeypatch.setattr(sys, "stdin", stdin)
        s.checkpoint("good")
        s.write_file("app.txt", "new")
        with pytest.raises(VerificationError):
            s.run_tests(UNKNOWN)
    os.close(keyboard)
    assert (work / "app.txt").read_text() == "good\n"


def test_the_policys_verifier_judges_a_clean_exit(work):
    with (
        pytest.raises(VerificationError, match="taken back"),
        session("end", work, flags=["--verify=grep good *"]) as s,
    ):
        s.write_file("app.txt", "bad")
    assert (work / "app.txt").read_text() == "good\n"

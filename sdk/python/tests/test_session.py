import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import belay
from belay import BelayError, CommandError, ConflictError, RefusedError, SessionClosedError, session

USER = {"role": "user", "content": "fix it", "own_field": [1, "é"]}
CALL = {"role": "assistant", "tool_calls": [{"id": "a", "type": "function", "function": {"name": "f"}}]}


def test_files_and_messages_go_back_together(s, work):
    assert s.checkpoint("good", [USER, CALL]) == "good"
    s.write_file("src/new.bin", b"\xff\0")
    (work / "app.txt").write_text("written by this process")
    s.sync_memory([USER, CALL, {"role": "tool", "tool_call_id": "a", "content": "done"}])
    assert s.read_bytes("src/new.bin") == b"\xff\0"
    assert s.status()["added"] == ["src/new.bin"]

    first, note = s.rollback("good", "that broke it")
    assert first == USER
    assert "that broke it" in note["content"]
    assert s.get_messages() == [first, note]
    assert os.listdir(work) == ["app.txt"]
    assert s.read_file("app.txt") == "good\n"


def test_a_message_changed_in_place_is_sent_again(s):
    messages = [{"role": "user", "content": [{"type": "text", "text": "one"}]}, USER]
    one = s.checkpoint(messages=messages)
    messages[0]["content"][0]["text"] = "two"
    s.checkpoint("two", messages)
    assert s.rollback(one)[0]["content"][0]["text"] == "one"
    s.sync_memory(messages)
    assert s.get_messages() == messages
    with pytest.raises(TypeError, match="cannot hold a set"):
        s.sync_memory([{"content": {1}}])


def test_commands(s):
    s.run(["mkdir", "a b"])
    output = s.run('cat; echo "$X ${PWD##*/}"; echo e >&2', stdin=" in ", env={"X": "x"}, cwd="a b")
    assert (output, output.stdout, output.stderr) == ("in x a b", " in x a b\n", "e\n")
    with pytest.raises(RuntimeError, match=r"status 3\s+why") as caught:
        s.run("echo why >&2; exit 3")
    assert caught.value.output.status == 3
    assert s.run("exit 3", check=False).status == 3
    with pytest.raises(CommandError, match="timed out"):
        s.run("sleep 600", timeout=0.05)
    assert s.run("yes | head -c 3000000").cut


def test_the_cage_holds(work, home):
    (work / ".env").write_text("hidden value")
    (work / "link").symlink_to(home / ".ssh" / "id_ed25519")
    with session("cage", work, flags=["--hide", str(work / ".env")]) as s:
        assert s.read_file("app.txt") == "good\n"
        for path in ("link", ".env", "../.ssh/id_ed25519"):
            with pytest.raises(BelayError):
                s.read_file(path)
        with pytest.raises(FileNotFoundError, match="absent"):
            s.read_file("absent")
        s.run("touch ~/outside", check=False)
    assert not (home / "outside").exists()


@pytest.mark.parametrize(
    ("auto_commit", "error", "kept"),
    [(True, None, True), (True, SystemExit(0), True), (True, KeyError(), False), (False, None, False)],
)
@pytest.mark.parametrize("stage", [None, "try"])
def test_what_an_exit_keeps(work, stage, auto_commit, error, kept):
    try:
        with session("exit", work, auto_commit=auto_commit, stage=stage) as s:
            s.write_file("app.txt", "new")
            assert (work / "app.txt").read_text() == ("good\n" if stage else "new")
            if error:
                raise error
    except BaseException as raised:
        if raised is not error:
            raise
    assert (work / "app.txt").read_text() == ("new" if kept else "good\n")
    with pytest.raises(SessionClosedError):
        s.run("true")


def test_a_commit_survives_an_error_and_a_script_runs_twice(work):
    for text in ("one", "two"):
        with pytest.raises(KeyError), session("twice", work) as s:
            s.checkpoint("same")
            s.write_file("app.txt", text)
            assert s.commit()["modified"] == ["app.txt"]
            s.write_file("app.txt", "lost")
            raise KeyError
        assert (work / "app.txt").read_text() == text


def test_a_conflict_changes_nothing(work):
    with pytest.raises(ConflictError) as caught, session("conflict", work, stage="try") as s:
        s.write_file("app.txt", "theirs\n")
        (work / "app.txt").write_text("mine\n")
    assert caught.value.paths == ["app.txt"]
    assert (work / "app.txt").read_text() == "mine\n"


def test_attach_after_a_crash(work):
    script = f"""
import os, belay
s = belay.session("crash", {str(work)!r}).start()
s.checkpoint("good", [{USER!r}])
s.write_file("app.txt", "half")
os.kill(os.getpid(), 9)
"""
    root = os.path.dirname(belay.__path__[0])
    assert subprocess.run([sys.executable, "-c", script], cwd=root, check=False).returncode == -9
    with session("crash", work, attach=True) as s:
        assert s.read_file("app.txt") == "half"
        assert s.rollback("good") == [USER]
    assert (work / "app.txt").read_text() == "good\n"


def test_keep_last(s):
    s.auto_checkpoint(trigger="before_tool_call", keep_last=2)
    s.checkpoint("named")
    for i in range(5):
        s.write_file("app.txt", str(i))
    checkpoints = s.status()["checkpoints"]
    assert sum(c["auto"] for c in checkpoints) == 2
    assert "named" in [c["name"] for c in checkpoints]
    s.rollback()
    assert s.read_file("app.txt") == "3"


def test_threads(s):
    def work(i):
        s.write_file(f"f{i}", str(i))
        s.checkpoint(f"c{i}", [{"role": "user", "content": str(i)}])
        return s.run(f"cat f{i}")

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(16))) == [str(i) for i in range(16)]
    assert s.rollback("c5") == [{"role": "user", "content": "5"}]


def test_an_interrupt_kills_the_command(s, work):
    os.mkfifo(work / "fifo")

    def interrupt():
        with open(work / "fifo") as fifo:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            fifo.read()  # until the command is gone

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    thread = threading.Thread(target=interrupt)
    thread.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            s.run("sleep 600 >fifo")
    finally:
        signal.signal(signal.SIGINT, before)
    thread.join()
    assert s.run("echo alive") == "alive"


def test_guardrails(work):
    (work / ".agents").mkdir()
    (work / ".agents/guardrails.toml").write_text('[[guard]]\nmatch = "shell(command=^date)"\nmessage = "no clocks"\n')
    with session("rails", work) as s:
        assert s.prompt("hello") == "hello"
        with pytest.raises(RefusedError, match="no clocks"):
            s.run("date")
        assert s.end_turn("done") == ""
    assert [(e.event_type, e.status) for e in s.ledger] == [("guard", "deny")]


def test_a_failed_start_says_why(work, home):
    with pytest.raises(BelayError, match="home folder"):
        session("bad", home).start()
    with pytest.raises(BelayError, match="no-such-flag"):
        session("bad", work, flags=["--no-such-flag"]).start()
    with pytest.raises(BelayError, match="BELAY_BINARY"):
        session("bad", work, program=work / "absent").start()

import asyncio
import inspect

import pytest

from belay import BelayError, VerificationHaltError, Verifier


def test_an_error_is_taken_back_and_told(s, work):
    @s.tool
    def edit(path: str, text: str = "new") -> str:
        """Edits."""
        (work / path).write_text(text)
        if text == "bad":
            raise ValueError("cannot parse")
        return "done"

    assert (edit.__doc__, list(inspect.signature(edit).parameters)) == ("Edits.", ["path", "text"])
    assert edit("app.txt") == "done"
    told = edit("app.txt", text="bad")
    assert "ValueError: cannot parse" in told
    assert 'Restored: "app.txt"' in told
    assert (work / "app.txt").read_text() == "new"


def test_a_read_only_tool_takes_nothing_back(s):
    s.checkpoint("good")
    s.auto_rollback("exception", to="good")
    s.write_file("app.txt", "new")

    @s.tool(name="query", rollback_on_error=False)
    def look():
        return s.run("false")

    assert look.__name__ == "query"
    assert "status 1" in look()
    assert s.read_file("app.txt") == "new"


def test_the_guard_comes_first(s):
    heard = []

    @s.tool
    def shell(**arguments):
        heard.append(arguments["command"])

    assert "[guardrail]" in shell(command="git push --force origin main")
    shell(command="git status")
    assert heard == ["git status"]


def test_a_tool_may_call_another(s, work):
    @s.tool
    def inner():
        (work / "inner").touch()

    @s.tool
    def outer():
        inner()
        assert (work / "inner").exists()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        outer()
    assert not (work / "inner").exists()


def test_a_halt_is_not_for_the_model(s):
    @s.tool
    def check():
        return s.run_tests(Verifier("""echo '{"status": "unknown"}'""", retries=0))

    with pytest.raises(VerificationHaltError):
        check()
    s.rollback("start")


def test_parallel_calls_take_back_only_their_own(s, work):
    @s.tool
    async def make(i: int):
        (work / f"f{i}").touch()
        await asyncio.sleep(0)
        if i % 2:
            raise OSError("odd")

    async def main():
        await asyncio.gather(*map(make, range(10)))

    asyncio.run(main())
    assert sorted(f.name for f in work.glob("f*")) == ["f0", "f2", "f4", "f6", "f8"]


def test_cancelled_calls_give_up_their_turn(s, work):
    async def main():
        started = asyncio.Event()

        @s.tool
        async def hang(name: str, forever: bool = True):
            (work / name).touch()
            started.set()
            if forever:
                await asyncio.Event().wait()

        tasks = [asyncio.create_task(hang(name)) for name in "abc"]
        await started.wait()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await hang("last", forever=False)

    asyncio.run(main())
    assert sorted(f.name for f in work.iterdir()) == ["app.txt", "last"]


def test_a_plain_tool_does_not_deadlock_the_event_loop(s):
    plain = s.tool(lambda: "done")

    async def main():
        started, finish = asyncio.Event(), asyncio.Event()

        @s.tool
        async def slow():
            started.set()
            await finish.wait()
            return plain()

        task = asyncio.create_task(slow())
        await started.wait()
        with pytest.raises(BelayError, match="to_thread"):
            plain()
        finish.set()
        assert [await task, plain()] == ["done", "done"]

    asyncio.run(main())


def test_a_generator_is_refused(s):
    with pytest.raises(TypeError, match="generator"):
        s.tool(lambda: (yield))

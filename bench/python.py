"""Measures the Python library on the workspace in the current folder, and prints medians in nanoseconds as JSON."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from belay import session

ROUNDS = 201


def message(i: int) -> dict[str, str]:
    """Returns about 1 KB that does not repeat another message."""
    return {"role": "assistant" if i % 2 else "user", "content": " ".join(str(hash((i, j))) for j in range(50))}


def median(prepare: Callable[[int], object], work: Callable[[], object]) -> int:
    times = []
    for i in range(ROUNDS):
        prepare(i)
        start = time.perf_counter_ns()
        work()
        times.append(time.perf_counter_ns() - start)
    return int(statistics.median(times))


def size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def main(edited: Path, state: Path) -> None:
    messages = [message(i) for i in range(200)]

    def edit(i: int) -> None:
        with edited.open("a") as file:
            file.write(f"/* {i} */\n")
        messages[-1] = message(1000 + i)

    with session("bench") as s:
        s.checkpoint("first", messages)
        figures = {"Checkpoint": median(edit, lambda: s.checkpoint(messages=messages))}
        figures["Rollback"] = median(edit, s.rollback)
        figures["Run"] = median(lambda _: None, lambda: s.run("true"))
        before, messages = size(state), []
        for i in range(1000):
            messages.append(message(2000 + i))
            s.checkpoint(messages=messages)
        figures |= {"Stored": size(state) - before, "Conversation": len(json.dumps(messages))}
    print(json.dumps(figures))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))

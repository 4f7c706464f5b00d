import os
import re
from pathlib import Path

import pytest

MANUAL = Path(os.environ.get("BELAY_MANUAL") or Path(__file__).parents[3] / "docs" / "libraries.md")
EXAMPLES = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)


@pytest.mark.parametrize("number", range(max(len(EXAMPLES), 1)))
def test_an_example_holds_its_own_assertions(number, work, monkeypatch):
    monkeypatch.chdir(work)
    assert "assert " in EXAMPLES[number]
    exec(EXAMPLES[number], {})

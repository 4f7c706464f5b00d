import os

import pytest

from belay import session


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = tmp_path / "home"
    (home / ".ssh").mkdir(parents=True)
    (home / ".ssh" / "id_ed25519").write_text("fake key")
    for name in list(os.environ):
        if name not in ("PATH", "BELAY_BINARY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    return home


@pytest.fixture
def work(home):
    work = home / "project"
    work.mkdir()
    (work / "app.txt").write_text("good\n")
    return work


@pytest.fixture
def s(work):
    with session("test", workspace=work, mode="agent") as opened:
        yield opened

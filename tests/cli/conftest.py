import shlex
import sys
import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner

from recursive.cli import main


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.delenv("NO_COLOR", raising=False)


@pytest.fixture
def cli(tmp_path):
    """Run a command line in process. As in a new one, the user's modules are imported afresh."""

    def invoke(line, status=0, **options):
        search, modules = list(sys.path), set(sys.modules)
        try:
            result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False, **options)
        finally:
            sys.path[:] = search
            for name in set(sys.modules) - modules:
                if str(tmp_path) in repr(sys.modules[name]):
                    del sys.modules[name]
        assert result.exit_code == status, result.output
        assert "Traceback" not in result.output
        return result

    return invoke


@pytest.fixture
def write():
    def write(text, name="model.py"):
        (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    return write

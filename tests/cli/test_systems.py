import subprocess
import sys

import pytest

import modelpress

COMMAND = "import runpy; runpy.run_module('modelpress', run_name='__main__')"


@pytest.mark.parametrize("windows", ["sys.modules['fcntl'] = None", "sys.platform = 'win32'"])
def test_on_windows_the_command_says_what_is_supported(windows):
    command = [sys.executable, "-c", f"import sys; {windows}; {COMMAND}", "--help"]
    result = subprocess.run(command, capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2 and "Linux" in line and "WSL" in line


def test_on_windows_run_says_what_is_supported(monkeypatch):
    monkeypatch.setitem(sys.modules, "fcntl", None)
    run = modelpress.run
    with pytest.raises(modelpress.InputError, match="WSL"):
        run("recipe.yaml")

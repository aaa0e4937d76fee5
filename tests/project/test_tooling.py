"""The project's own set-up: lock files, download timeouts and unexpected skips."""

import os
import re
import subprocess
import sys

import pytest

from harness.environments import ENVIRONMENTS, ROOT, InstallError, get_lock_file, run_uv
from harness.hub import MAX_TIMEOUT_SECONDS, configure_hub
from tests.support.skips import NO_SHARED_DATA


def test_each_lock_file_holds_only_exact_pins():
    assert set((ROOT / "locks").iterdir()) == set(map(get_lock_file, ENVIRONMENTS))
    for name in ENVIRONMENTS:
        _, *pins = get_lock_file(name).read_text().splitlines()
        assert pins
        assert all(re.fullmatch(r"[a-z0-9-]+==[\w.]+", pin) for pin in pins), name


def test_install_error_has_installer_output(tmp_path):
    with pytest.raises(InstallError, match=r"(?s)exited with.*\nerror: .*absent\.txt"):
        run_uv("pip", "compile", tmp_path / "absent.txt")


@pytest.mark.parametrize(("value", "expected"), [(1_500_000_000, MAX_TIMEOUT_SECONDS), (30, 30)])
def test_hub_timeout_is_capped(monkeypatch, value, expected):
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", str(value))
    configure_hub()
    assert os.environ["HF_HUB_ETAG_TIMEOUT"] == str(expected)


@pytest.mark.slow
def test_strict_skips_fails_only_unexpected_skips(tmp_path):
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('absent')")
    (tmp_path / "test_functions.py").write_text(
        "import pytest\n"
        f"def test_expected(): pytest.skip({NO_SHARED_DATA!r})\n"
        "def test_unexpected(): pytest.skip('needs Java')\n"
    )
    flags = ["-p", "tests.support.skips", "--strict-skips", "--continue-on-collection-errors"]
    command = [sys.executable, "-m", "pytest", "-q", *flags, "--rootdir", tmp_path, tmp_path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert "1 failed, 1 skipped, 1 error" in result.stdout

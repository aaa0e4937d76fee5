"""Fresh environments outside the checkout, with servepin installed as a user would."""

import shutil
import subprocess

import pytest

from harness.environments import NEWEST_PYTHON, OLDEST_PYTHON, ROOT, run_uv
from tests.install.installation import Installation

INTERMEDIATE_PYTHONS = ["3.10", "3.11", "3.12", "3.13", "3.14"]


def output(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """A git repository of the files that are, or would be, committed."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    folder = tmp_path_factory.mktemp("repository")
    names = output("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in names.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        output(*git, *step, cwd=folder)
    return folder


@pytest.fixture(scope="session")
def git_url(repository):
    return f"git+{repository.as_uri()}"


@pytest.fixture(scope="session")
def wheel(repository, tmp_path_factory):
    """Built from the source distribution, which is thus tested too."""
    folder = tmp_path_factory.mktemp("dist")
    run_uv("build", "--out-dir", folder, repository)
    return next(folder.glob("*.whl"))


@pytest.fixture(
    scope="session",
    params=[
        *(
            (version, source)
            for version in (OLDEST_PYTHON, NEWEST_PYTHON)
            for source in ("wheel", "git_url")
        ),
        *(
            pytest.param((version, "wheel"), marks=pytest.mark.extended)
            for version in INTERMEDIATE_PYTHONS
        ),
    ],
    ids="-".join,
)
def installed(request, tmp_path_factory):
    python_version, source = request.param
    installation = Installation(python_version, tmp_path_factory.mktemp("user"))
    installation.install_packages(request.getfixturevalue(source))
    return installation

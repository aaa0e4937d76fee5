"""A fresh environment outside the checkout."""

import os
import subprocess

from harness.environments import create_environment, run_uv


class Installation:
    def __init__(self, python_version, directory):
        self.python_version, self.directory = python_version, directory
        self.bin = create_environment(directory / "venv", python_version).parent

    def install_packages(self, *arguments):
        run_uv("pip", "install", "--python", self.bin / "python", *arguments)

    def run_program(self, program, *arguments, prefix=()):
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        command = [*prefix, *map(str, (self.bin / program, *arguments))]
        done = subprocess.run(command, cwd=self.directory, env=env, capture_output=True, text=True)
        assert program == "python" or "Traceback" not in done.stderr, done.stderr
        return done

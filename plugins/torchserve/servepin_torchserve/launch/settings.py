"""The server's settings: which config file it reads, and what reaches the frontend from it.

The rules are those of TorchServe's model_server.py and ConfigManager.java.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path

from servepin import FindingCode, ServepinError
from servepin.hooks import Launch, Report

from ..config.model_config import squashed
from ..config.properties import (
    PropertiesFile,
    format_properties,
    has_stray_bytes,
    read_properties,
    substitute,
)
from . import command
from .config_file import find_config_file

_SWITCHES = ("cpu_launcher_enable", "debug", "enable_envvars_config", "model_metrics_auto_detect")
_NUMBERS = ("default_workers_per_model", "number_of_gpu")
_TEXTS = (
    "blacklist_env_vars",
    "cpu_launcher_args",
    "load_models",
    "metrics_config",
    "metrics_mode",
    "model_snapshot",
    "model_store",
    "models",
)
_KEYS = {squashed(key): key for key in (*_SWITCHES, *_NUMBERS, *_TEXTS)}
_WITHOUT_VARIABLE = ("enable_envvars_config", "model_snapshot", "models")
_SCRIPT_KEYS = ("model_store", "plugins_path", "vmargs")
# Putting any other key into force could change what a working server serves, or where it listens.
_SAFE_TO_CORRECT = frozenset(
    {
        "cpu_launcher_args",
        "cpu_launcher_enable",
        "default_workers_per_model",
        "model_metrics_auto_detect",
    }
)
CONFIG_MISREAD = FindingCode(
    "torchserve-config-misread",
    "TorchServe reads config.properties strictly. The file must be UTF-8 without a byte order "
    "mark, a key in capitals is another key, and spaces, quotes or a comment after a value are "
    "part of the value. servepin checks what you meant. `servepin run` gives the server a "
    "corrected copy if it would otherwise not start, or if only placement settings are affected.",
)
CONFIG_REFUSED = FindingCode(
    "torchserve-config-refused",
    "TorchServe would exit at start-up, for the reason in the message. It needs a model store "
    "that exists, whole numbers for counts, each variable that a `$$NAME$$` refers to, and four "
    "hexadecimal digits after each `\\u`.",
)
VARIABLE_IGNORED = FindingCode(
    "torchserve-variable-ignored",
    "TorchServe reads its `TS_` variables only when config.properties has "
    "`enable_envvars_config=true`.",
)


class Settings:
    """The settings that servepin reads, as the user meant them.

    Whatever TorchServe would read differently, or refuse, is added to `report`.
    """

    def __init__(self, launch: Launch, report: Report) -> None:
        self._launch, self._report = launch, report
        self.file, is_named = find_config_file(launch, report)
        self._read_by_script = is_named and not command.starts_java_directly(launch)
        self._file = read_properties(self.file) if self.file else PropertiesFile({}, {}, {})
        self._misread: dict[str, str] = {}  # each key, with what happens to it
        self._stops_server = self._refused = False

        self._values = self._as_meant()
        for_java = self._for_java()
        self._apply_overrides(for_java)
        self._compare(for_java)
        self._check_script()
        self._report_misread()
        self.reads_variables = _is_true(for_java.get("enable_envvars_config", "")) or (
            self.can_be_corrected and self.is_on("enable_envvars_config")
        )
        if self.file:
            report.checked.append(f"workers, models and the CPU launcher in {self.file}")
            if others := [key for key in self._file.as_typed if squashed(key) not in _KEYS]:
                report.unchecked.append(f"other keys of {self.file.name}: {_some(others)}")

    def get(self, key: str) -> str:
        return self._values.get(key, "")

    def is_on(self, key: str) -> bool:
        return _is_true(self.get(key))

    def number(self, key: str) -> int | None:
        return _java_integer(self.get(key))

    @property
    def model_store(self) -> Path:
        return self._launch.local_path(self.get("model_store") or ".")

    @property
    def can_be_corrected(self) -> bool:
        """Whether a corrected copy is needed, and cannot harm a launch that worked."""
        safe = self._stops_server or self._misread.keys() <= _SAFE_TO_CORRECT
        return bool(self._misread) and safe and self.can_be_copied

    @property
    def can_be_copied(self) -> bool:
        return not self._refused and not command.changes_user(self._launch)

    def copy(self, overrides: Mapping[str, str]) -> str:
        """The text of a config file with `overrides`, corrected where that is safe."""
        file = self._file
        for_java = dict(file.for_java)
        script_sees = file.for_script if self._read_by_script else {}
        if self.can_be_corrected:
            typed = file.as_typed if file.has_byte_order_mark else file.for_java
            for_java = {k: v for k, v in typed.items() if _known(k) not in self._misread}
            for_java.update((key, self.get(key)) for key in self._misread if key in self._values)
            if self._read_by_script and file.has_byte_order_mark:
                script_sees = file.as_typed
            if "model_store" in self._misread:
                script_sees = {**script_sees, "model_store": self.get("model_store")}
        for_script = {key: script_sees[key] for key in _SCRIPT_KEYS if key in script_sees}
        return format_properties({**for_java, **overrides}, for_script)

    def _as_meant(self) -> dict[str, str]:
        typed, values = self._file.as_typed, {}
        for key in sorted(typed, key=lambda key: key == _known(key)):  # the right spelling wins
            if known := _known(key):
                value = typed[key]
                if has_stray_bytes(value):  # Latin-1 is right for Java
                    value = self._file.for_java.get(key, value)
                with contextlib.suppress(ServepinError):  # `_for_java` reports it
                    values[known] = _tidied(known, substitute(value, self._launch.env))
        return values

    def _for_java(self) -> dict[str, str]:
        if line := self._file.bad_escape:
            key = re.split(r"[=:\s]", line)[0][:60]
            self._refuse(
                f"Java refuses the \\u in {key} of {self.file}.",
                "Write each backslash twice, or use / in paths.",
            )
        values = {}
        for key, value in self._file.for_java.items():
            try:
                values[key] = substitute(value, self._launch.env)
            except ServepinError as error:
                self._refuse(f"For {key[:60]} in {self.file}, {error.cause}.", error.fix)
        return values

    def _apply_overrides(self, for_java: dict[str, str]) -> None:
        """Flags win over the file, and variables over both."""
        overrides = command.settings_in_flags(self._launch)
        for_java.update(overrides)
        self._values.update((key, _tidied(key, value)) for key, value in overrides.items())
        variables = {
            key: self._launch.env[f"TS_{key.upper()}"]
            for key in _KEYS.values()
            if key not in _WITHOUT_VARIABLE and f"TS_{key.upper()}" in self._launch.env
        }
        if self.is_on("enable_envvars_config"):
            for_java.update(variables)
            self._values.update(variables)
            overrides.update(variables)
        elif ignored := [key for key in variables if variables[key] != self.get(key)]:
            names = _some([f"TS_{key.upper()}" for key in ignored])
            self._report.findings.append(
                VARIABLE_IGNORED.warning(
                    f"TorchServe would ignore {names} in the environment.",
                    "Set enable_envvars_config=true in config.properties.",
                )
            )
        self._overridden = overrides.keys()

    def _compare(self, for_java: Mapping[str, str]) -> None:
        """Find the settings that Java would not read as they were meant."""
        for key, meant in self._values.items():
            taken = for_java.get(key)
            if key in _NUMBERS and taken is not None and _java_integer(taken) is None:
                if _java_integer(meant) is None:
                    cause = f"{key} is {taken[:40]!r}, which Java does not take for a number."
                    self._refuse(cause, f"Set {key} to a whole number.")
                else:
                    self._misread[key] = f"exit on {key}={taken[:40]!r}"
                    self._stops_server = True
            elif key in self._overridden or (key == "model_store" and self._read_by_script):
                continue
            elif _differs(key, meant, taken):
                outcome = f"miss {key}" if taken is None else f"read {key} as {taken[:40]!r}"
                self._misread[key] = outcome
        if self._file.has_byte_order_mark:
            for key in self._file.as_typed.keys() - self._file.for_java.keys():
                if not _known(key):
                    self._misread[key] = f"miss {key[:60]}"

    def _check_script(self) -> None:
        """The `torchserve` script stops on a file that it cannot decode, or with no model store."""
        launch = self._launch
        if command.starts_java_directly(launch):
            return
        if self._read_by_script and not self._file.is_utf8 and command.reads_utf8(launch):
            self._misread[""] = "exit, since the file is not UTF-8"
            self._stops_server = True
        flagged = command.settings_in_flags(launch).get("model_store")
        found = self._file.for_script.get("model_store") if self._read_by_script else None
        store, meant = flagged or found, self.get("model_store")
        if store and launch.local_path(store).is_dir():
            if "model_store" not in self._overridden:
                self._values["model_store"] = store
        elif not flagged and self._read_by_script and meant and self.model_store.is_dir():
            self._misread["model_store"] = (
                "exit, since it finds the model store only as `model_store=FOLDER` on one line"
            )
            self._stops_server = True
        else:
            self._report_no_store(store or (meant if self._read_by_script else ""))

    def _report_no_store(self, named: str) -> None:
        if named and not self._launch.live:  # it may exist on the machine of the snapshot
            self._report.unchecked.append(f"the model store {named[:200]}, which is not here")
            return
        if named:
            cause = f"The model store {named[:200]} is not a folder."
            fix = (
                "Give --model-store a folder that exists. If this is a path in a container, give "
                "`servepin check` --container-path."
            )
        else:
            cause = "No model store is named by --model-store, or in a file given with --ts-config."
            fix = f"Add --model-store {self.get('model_store')[:200] or 'FOLDER'}."
        self._report.findings.append(CONFIG_REFUSED.error(f"{cause} TorchServe would exit.", fix))

    def _report_misread(self) -> None:
        if not self._misread:
            return
        outcomes = "; ".join(outcome for _, outcome in sorted(self._misread.items())[:5])
        lines = [
            f"{key}={self.get(key)[:80]}" for key in sorted(self._misread) if key in self._values
        ]
        fix = "Save it as UTF-8 without a byte order mark"
        fix += f", with exactly these lines: {'  '.join(lines)}" if lines else "."
        if self.can_be_corrected:
            fix = f"Start with `servepin run`, or correct the file. {fix}"
        message = f"With {self.file} as it is written, TorchServe would {outcomes}."
        self._report.findings.append(CONFIG_MISREAD.error(message, fix))

    def _refuse(self, cause: str, fix: str) -> None:
        self._refused = True
        self._report.findings.append(CONFIG_REFUSED.error(f"{cause} TorchServe would exit.", fix))


def _known(key: str) -> str | None:
    """The setting of ours that a key means, however it is spelt."""
    return _KEYS.get(squashed(key))


def _tidied(key: str, value: str) -> str:
    """The value that the user meant.

    >>> _tidied("cpu_launcher_enable", '"Yes"  # for now'), _tidied("load_models", "a.mar, b.mar ")
    ('true', 'a.mar,b.mar')
    """
    if key == "load_models":
        return ",".join(filter(None, map(str.strip, value.split(","))))
    if key not in (*_SWITCHES, *_NUMBERS):
        return value.strip()
    bare = value.partition("#")[0].strip().strip("\"';")
    return "true" if key in _SWITCHES and bare.lower() in ("true", "yes", "on", "1") else bare


def _differs(key: str, meant: str, taken: str | None) -> bool:
    if key in _SWITCHES:
        return _is_true(meant) != _is_true(taken or "")
    if key == "load_models":
        return meant != ",".join(filter(None, (taken or "").split(",")))
    return taken is None and bool(meant)


def _is_true(value: str) -> bool:
    return value.lower() == "true"


def _java_integer(value: str) -> int | None:
    valid = re.fullmatch(r"[+-]?\d{1,20}", value) and abs(int(value)) < 2**31
    return int(value) if valid else None


def _some(names: list[str]) -> str:
    shown = ", ".join(name[:60] for name in names[:12])
    return shown if len(names) <= 12 else f"{shown} and {len(names) - 12} more"

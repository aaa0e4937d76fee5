"""The memory of GPUs and NPUs, from the live devices or from a file."""

from __future__ import annotations

import contextlib
import functools
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from servepin import ServepinError
from servepin.files import parse_size, read_text

from ..config.devices import canonical, kind, parse_target
from ..models.runtime import load_openvino

MAX_BYTES = 64 << 20
_FORMATS = (
    "Give an OVMS log made with --log_level DEBUG, the output of clinfo, or JSON such as "
    '{"GPU": {"total_memory": 16225243136, "max_allocation": 4294959104}}.'
)
_CLINFO_FIELDS = {
    "name": r"Device Name|CL_DEVICE_NAME",
    "type": r"Device Type|CL_DEVICE_TYPE",
    "total": r"Global memory size|CL_DEVICE_GLOBAL_MEM_SIZE",
    "allocation": r"Max memory allocation|CL_DEVICE_MAX_MEM_ALLOC_SIZE",
    "unified": r"Unified memory for Host and Device|CL_DEVICE_HOST_UNIFIED_MEMORY",
}
_CLINFO_LINE = re.compile(
    rf"\b(?:{'|'.join(f'(?P<{key}>{labels})' for key, labels in _CLINFO_FIELDS.items())})"
    r"\b[ \t:\xa0]+(?P<value>[^\n]*)",
    re.IGNORECASE,
)


class DeviceMemory(NamedTuple):
    """The limits of one device, in bytes. None stands for unknown."""

    total: int | None = None
    max_allocation: int | None = None
    discrete: bool | None = None
    name: str = ""


class Devices:
    """The devices of the file at `path`, or else, where `live`, those of this machine."""

    def __init__(self, path: str | None, *, live: bool) -> None:
        self._given = read_limits(path) if path else None
        self._live = live

    @functools.cached_property
    def known(self) -> dict[str, DeviceMemory]:
        if self._given is not None:
            return self._given
        try:
            return query_limits(load_openvino().Core()) if self._live else {}
        except ServepinError:  # without OpenVINO, the limits are reported as unchecked
            return {}

    def memory(self, device: str) -> DeviceMemory:
        return self.known.get(canonical(device), DeviceMemory())

    def gpus(self) -> list[str]:
        """The GPUs as OVMS and AUTO prefer them: discrete ones first, then by memory."""
        cards = {name: card for name, card in self.known.items() if kind(name) == "GPU"}
        return sorted(cards, key=lambda n: (cards[n].discrete is False, -(cards[n].total or 0)))


def query_limits(core: Any) -> dict[str, DeviceMemory]:
    """Ask an `openvino.Core`, and read its answers as we read the server's log of them."""
    limits = {}
    for device in core.available_devices:
        if kind(device) in ("GPU", "NPU"):
            sizes = [f"{kind(device)}_DEVICE_{x}_MEM_SIZE" for x in ("TOTAL", "MAX_ALLOC")]
            answers = []
            for name in (*sizes, "DEVICE_TYPE", "FULL_DEVICE_NAME"):
                with contextlib.suppress(RuntimeError):
                    answers.append(f"{name}: {core.get_property(device, name)}")
            limits[canonical(device)] = _from_properties(", ".join(answers))
    return limits


def read_limits(path: str) -> dict[str, DeviceMemory]:
    """The devices in an OVMS debug log, in `clinfo` output of any style, or in our JSON."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", read_text(path, limit=MAX_BYTES))
    limits = _from_log(text) or _from_json(text, path) or _number_cards(_clinfo_devices(text))
    if not limits:
        raise ServepinError(f"{path} gives the memory of no GPU or NPU.", _FORMATS)
    return limits


def _size(pattern: str, text: str) -> int | None:
    found = re.search(pattern + r"([0-9]{1,19})(?![0-9]|[.,][0-9])", text)
    return (int(found[1]) or None) if found else None


def _from_properties(text: str) -> DeviceMemory:
    """Read a logged list of properties. It cannot be split, since values hold commas and colons."""
    type_ = re.search(r"DEVICE_TYPE:\s*(?:Type\.)?(discrete|integrated)|\(([di])GPU\)", text, re.I)
    name = re.search(r"FULL_DEVICE_NAME:\s*([^,\n]{0,80})", text)
    return DeviceMemory(
        _size(r"[GN]PU_DEVICE_TOTAL_MEM_SIZE\s*:\s*", text),
        _size(r"GPU_DEVICE_MAX_ALLOC_MEM_SIZE\s*:\s*", text),
        (type_[1] or type_[2]).lower().startswith("d") if type_ else None,
        name[1].strip() if name else "",
    )


def _from_log(text: str) -> dict[str, DeviceMemory]:
    """Read an OVMS log. A later start wins, and a line cut from its heading is the first card's."""
    first, *parts = re.split(r"OpenVINO\s+Core\s+plugin:\s*([\w.]+)", text)
    sections = [("NPU" if "NPU_DEVICE_TOTAL" in first else "GPU", first)]
    limits = {}
    for device, section in [*sections, *zip(parts[::2], parts[1::2])]:
        memory = _from_properties(section)
        if kind(device) in ("GPU", "NPU") and (memory.total or memory.max_allocation):
            limits[canonical(device)] = memory
    refused = _size(r"max alloc size supported by device is ", text)
    cards = [device for device in limits if kind(device) == "GPU"] or ["GPU"]
    if refused and len(cards) == 1:
        card = limits.get(cards[0], DeviceMemory())
        limits[cards[0]] = card._replace(max_allocation=card.max_allocation or refused)
    return limits


def _from_json(text: str, path: str) -> dict[str, DeviceMemory]:
    if not re.search(r'\A\s*\{|"total_memory"|"max_allocation"', text):
        return {}
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        fix = "Correct that place. JSON has no comments and no trailing commas."
        raise ServepinError(f"{path} is not valid JSON: {error}.", fix) from None
    if "CL_DEVICE_" in text:  # clinfo --json, which reads like --raw once it is flat
        return _number_cards(_clinfo_devices("\n".join(_flat_lines(document))))
    limits = {}
    for device, fields in document.items() if isinstance(document, dict) else ():
        target = parse_target(device.strip().upper())
        if not target or target.mode or not isinstance(fields, dict):
            raise ServepinError(f"{path}: {device!r} is not a device with its limits.", _FORMATS)
        limits[canonical(target.devices[0])] = _json_device(fields, f"{path}: {device}")
    return limits


def _json_device(given: Mapping[str, object], where: str) -> DeviceMemory:
    fields = {key.strip().lower(): value for key, value in given.items() if value is not None}
    discrete = fields.pop("discrete", None)
    if not isinstance(discrete, (bool, type(None))):
        raise ServepinError(f"{where}: discrete is {discrete!r}.", "Write true or false.")
    name, sizes = str(fields.pop("name", "")), {}
    for key, value in fields.items():
        if key not in ("total_memory", "max_allocation"):
            raise ServepinError(f"{where} has the unknown key {key!r}.", _FORMATS)
        sizes[key] = _json_size(value, f"{where}: {key}")
    return DeviceMemory(sizes.get("total_memory"), sizes.get("max_allocation"), discrete, name)


def _json_size(value: object, where: str) -> int:
    with contextlib.suppress(ServepinError):
        if 0 < (size := parse_size(str(value).strip().removesuffix(".0"))) < 1 << 64:
            return size
    fix = 'Give a positive whole number of bytes, or a size such as "16GiB".'
    raise ServepinError(f"{where} is {str(value)[:40]!r}.", fix)


def _flat_lines(document: object) -> Iterator[str]:
    waiting = [document]
    for node in waiting:
        if isinstance(node, dict) and "CL_DEVICE_NAME" in node:
            yield f"CL_DEVICE_NAME {node.pop('CL_DEVICE_NAME')}"
            yield from (f"{key} {value}" for key, value in node.items())
        elif isinstance(node, (dict, list)):
            waiting += node.values() if isinstance(node, dict) else node


def _clinfo_devices(text: str) -> list[dict[str, str]]:
    """The fields of each device. A name or, after grep, a repeated field starts a new one."""
    devices: list[dict[str, str]] = [{}]
    for line in _CLINFO_LINE.finditer(text):
        key = next(key for key in _CLINFO_FIELDS if line[key])
        if key in devices[-1] or (key == "name" and "total" in devices[-1]):
            devices.append({})
        devices[-1][key] = line["value"].strip()
    return devices


def _number_cards(devices: list[dict[str, str]]) -> dict[str, DeviceMemory]:
    """Name the cards as OpenVINO does: no CPUs, Intel's first, and an integrated one as GPU.0."""
    cards = []
    for fields in devices:
        unified = fields.get("unified", "").lower()
        card = DeviceMemory(
            _size("^", fields.get("total", "")),
            _size("^", fields.get("allocation", "")),
            ("no" in unified or "false" in unified) if unified else None,
            fields.get("name", "")[:80],
        )
        if "GPU" in fields.get("type", "GPU").upper() and (card.total or card.max_allocation):
            cards.append(card)
    cards.sort(key=lambda card: ("intel" not in card.name.lower(), card.discrete is not False))
    return {canonical(f"GPU.{index}"): card for index, card in enumerate(cards)}

"""Do what the text of a fix says, as a user would."""

import re
import shlex
from dataclasses import replace

from servepin import parse_options
from tests.plugin_vllm.launches import mended
from tests.support.machines import GIB


def ways(fix):
    """The alternatives that a fix offers."""
    return fix.removesuffix(".").split(", or ")


def follow(way, launch):
    """The launch after each step of one alternative. A step that is no instruction fails."""
    way = re.sub(r" (if the model allows .*|if this is meant|to keep to it)$", "", way)
    for step in way.split(" and "):
        verb, _, rest = step.partition(" ")
        launch = _STEPS[verb.lower()](launch, rest)
    return launch


def _typed(text):
    return shlex.split(re.search("`(.*?)`", text)[1])


def _pass(launch, rest):
    return launch.with_added(*_typed(rest))


def _set(launch, rest):
    return launch.with_env(dict(word.split("=", 1) for word in shlex.split(rest)))


def _unset(launch, rest):
    name = rest.partition(",")[0].split()[0]
    assert name in launch.env
    return replace(launch, env={key: text for key, text in launch.env.items() if key != name})


def _remove(launch, rest):
    if "`" not in rest:  # an option of servepin's own
        return replace(launch, options=parse_options({}, {}))
    assert launch.has_flag(_typed(rest)[0])
    return launch.without_flag(_typed(rest)[0])


def _start(launch, rest):
    program, command, *flags = _typed(rest)
    assert (program, command) == ("servepin", "run")
    options = {name.lstrip("-"): value for name, value in zip(flags[::2], flags[1::2])}
    return mended(replace(launch, options=parse_options(options, {})))


def _raise(launch, rest):
    limit = int(re.fullmatch(r"the memory limit to (\d+) GiB", rest)[1]) * GIB
    limits = launch.machine.limits._replace(memory_limit=limit)
    return replace(launch, machine=launch.machine._replace(limits=limits))


_STEPS = {
    "pass": _pass,
    "set": _set,
    "unset": _unset,
    "remove": _remove,
    "start": _start,
    "raise": _raise,
}

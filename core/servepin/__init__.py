"""servepin puts model-serving workers on the right CPUs and memory.

The names here are public, as are the modules `hooks`, `pools`, `runtimes`, `console`, `packing`,
`files` and `pbtxt`. Everything else may change. Importing this package loads only the standard
library.
"""

from . import pools as pools
from ._base.cpuset import CpuSet
from ._base.findings import Finding, FindingCode, ServepinError, counted
from ._base.formats.flags import Flag, find_flags
from ._base.openmp import openmp_binds
from ._base.options import Options, disabled, parse_options, read_options, thread_cap
from ._base.text import decode_text, read_text
from ._planner.model import Placement, Plan, Request
from ._planner.plan import plan
from ._runtimes.joining import join
from ._system.machine.gpus import gpu_node
from ._system.machine.model import Core, Gpu, Limits, Machine, Node, Quota, Topology
from ._system.machine.reader import read_machine
from ._worker.base import Turn, Worker
from ._worker.joining import Framework, current_worker
from ._worker.marking import as_request

__version__ = "0.2.0"

__all__ = [
    "Core",
    "CpuSet",
    "Finding",
    "FindingCode",
    "Flag",
    "Framework",
    "Gpu",
    "Limits",
    "Machine",
    "Node",
    "Options",
    "Placement",
    "Plan",
    "Quota",
    "Request",
    "ServepinError",
    "Topology",
    "Turn",
    "Worker",
    "as_request",
    "counted",
    "current_worker",
    "decode_text",
    "disabled",
    "find_flags",
    "gpu_node",
    "join",
    "openmp_binds",
    "parse_options",
    "plan",
    "read_machine",
    "read_options",
    "read_text",
    "thread_cap",
]

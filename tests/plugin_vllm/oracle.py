"""Answers questions with the official vLLM wheel's own code, one JSON line each.

Run as `python oracle.py DIRECTORY`, where DIRECTORY holds the unpacked wheel. The modules are
imported with stubs for vLLM's logger and platform, so neither torch nor a GPU is needed.
"""

import ast
import collections
import contextlib
import enum
import io
import json
import logging
import os
import re
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest import mock

PACKAGE_DIRECTORY = Path(sys.argv[1]) / "vllm"
ARCH = enum.Enum("CpuArchEnum", "X86 ARM POWERPC S390X RISCV")
PLATFORM = SimpleNamespace(is_cpu=lambda: True, get_cpu_architecture=lambda: ARCH.X86)


def stand_in(name, **attributes):
    sys.modules[name] = ModuleType(name)
    vars(sys.modules[name]).update(attributes)


stand_in("vllm", __path__=[str(PACKAGE_DIRECTORY)])
stand_in("vllm.utils", __path__=[str(PACKAGE_DIRECTORY / "utils")])
stand_in("vllm.logger", init_logger=logging.getLogger)
stand_in("vllm.platforms", CpuArchEnum=ARCH, current_platform=PLATFORM)
logging.getLogger("vllm").addHandler(logging.NullHandler())
omp = import_module("vllm.utils.ompmultiprocessing")
resources = import_module("vllm.utils.cpu_resource_utils")
parsing = import_module("vllm.utils.argparse_utils")


def syntax(path):
    return list(ast.walk(ast.parse((PACKAGE_DIRECTORY / path).read_bytes())))


def declared_flags():
    """The names of every flag of `vllm serve`, whose own declarations need torch to run."""
    nodes = syntax("engine/arg_utils.py") + syntax("entrypoints/common/cli_args.py")
    for node in nodes:
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "add_argument":
            yield [word.value for word in node.args if isinstance(word, ast.Constant)]
        elif isinstance(node, ast.ClassDef) and node.name.endswith("FrontendArgs"):
            fields = (line.target.id for line in node.body if isinstance(line, ast.AnnAssign))
            yield from ([f"--{field.replace('_', '-')}"] for field in fields)


def make_parser():
    top = parsing.FlexibleArgumentParser()
    serve = top.add_subparsers().add_parser("serve", conflict_handler="resolve")
    counts = ("-parallel-size", "-size-local", "--data-parallel-rank", "--nnodes")
    for names in filter(None, declared_flags()):
        if names[0] == "model_tag":
            serve.add_argument("model_tag", nargs="?")
        elif names[0] in ("--enforce-eager", "--trust-remote-code", "--enable-prefix-caching"):
            serve.add_argument(*names, action="store_true")
        elif names[0] == "--kv-cache-memory-bytes":
            serve.add_argument(*names, type=parsing.human_readable_int)
        elif names[0] == "--gpu-memory-utilization":
            serve.add_argument(*names, type=float)
        else:
            serve.add_argument(*names, type=int if names[0].endswith(counts) else str)
    return top, serve


TOP, SERVE = make_parser()


def parse(arguments):
    """The flags that were given to `vllm serve`."""
    with contextlib.redirect_stderr(io.StringIO()):
        values = vars(TOP.parse_args(["serve", *arguments]))
    return {name: value for name, value in values.items() if value is not None}


def meanings(spellings):
    """For each spelling, the flags that it could stand for."""
    exact = SERVE._option_string_actions
    return [
        [exact[word].dest] if word in exact else [m[0].dest for m in SERVE._get_option_tuples(word)]
        for word in spellings
    ]


def bind(env, ranks, replicas=1, cpus=(), nodes=(), parallel=None):
    """Each rank's CPUs and OMP_NUM_THREADS. `cpus` are allowed (id, core, node) triples."""
    resources.get_allowed_cpu_list = lambda: [resources.LogicalCPUInfo(*cpu) for cpu in cpus]
    resources.get_memory_affinity = lambda: nodes
    found = {"groups": [], "threads": []}
    with mock.patch.dict(os.environ, env):
        for replica in range(replicas):
            config = SimpleNamespace(
                local_world_size=ranks,
                data_parallel_rank_local=replica,
                assigned_physical_gpu_ids=None,
                _api_process_count=1,
                **(parallel or {}),
            )
            whole = SimpleNamespace(parallel_config=config, kv_transfer_config=None)
            manager = omp.OMPProcessManager(whole)
            found["groups"] += manager.cpu_lists
            for rank in range(ranks):
                with manager.configure_omp_envs(rank, rank):
                    found["threads"].append(int(os.environ.get("OMP_NUM_THREADS", -1)))
    return found


def available(node, limit, usage):
    """The largest KV cache that vLLM allows on a free node of this size, in such a cgroup."""
    sizes = dict.fromkeys(["Active(file)", "Inactive(file)", "SReclaimable"], 0)
    sizes.update(MemTotal=node, MemFree=node)
    meminfo = "".join(f"Node 0 {name}: {size >> 10} kB\n" for name, size in sizes.items())
    cgroup = {"get_cgroup_memory_limit": lambda: limit, "get_cgroup_memory_usage": lambda: usage}
    with (
        mock.patch.multiple(resources, **cgroup),
        mock.patch("os.path.exists", return_value=True),
        mock.patch("builtins.open", return_value=io.StringIO(meminfo)),
    ):
        return resources.get_memory_node_info(0).available_memory


def allows_pipeline(architectures):
    """For each architecture, whether the class that vLLM registers for it is a `SupportsPP`."""
    paths = sorted(PACKAGE_DIRECTORY.glob("**/models/**/*.py"))
    source = "".join(path.read_text(encoding="utf-8") for path in paths)
    bases = collections.defaultdict(set)
    for name, parents in re.findall(r"^class (\w+)\(([^)]*)\)", source, re.MULTILINE):
        bases[name] |= set(re.findall(r"\w+", parents)) - {name}
    registered = {}
    for name, model in re.findall(r'"(\w+)": \(\s*"[\w.]+",\s*"(\w+)",?\s*\)', source):
        registered.setdefault(name, model)

    def inherits(name):
        return name == "SupportsPP" or any(map(inherits, bases[name]))

    return {name: inherits(registered[name]) for name in architectures}


def start(env, cpu=True, argv=("vllm", "serve", "model"), broken=None, **binding):
    """Load the installed plugins as vLLM does, bind, and tell what was logged."""
    log, original = io.StringIO(), omp.OMPProcessManager.__init__
    with contextlib.ExitStack() as stack:
        for patch in (
            mock.patch.dict(os.environ, env),
            mock.patch.dict(sys.modules, {broken: None} if broken else {}),
            mock.patch.object(sys, "argv", list(argv)),
            mock.patch.object(PLATFORM, "is_cpu", return_value=cpu),
            mock.patch.object(omp.OMPProcessManager, "__init__", original),
            mock.patch.object(logging.getLogger("vllm"), "handlers", [logging.StreamHandler(log)]),
        ):
            stack.enter_context(patch)
        for name in [name for name in sys.modules if name.startswith("servepin_vllm")]:
            del sys.modules[name]  # each start stands for a new process
        plugins = import_module("vllm.plugins")
        for _ in range(2):  # vLLM warns that this can happen
            plugins.plugins_loaded = False
            plugins.load_general_plugins()
        groups = bind(env, **binding)["groups"] if cpu else None
        wrapped = omp.OMPProcessManager.__init__ is not original
    return {"groups": groups, "wrapped": wrapped, "log": log.getvalue().splitlines()}


for line in sys.stdin:
    question, keywords = json.loads(line)
    try:
        answer = {"value": globals()[question](**keywords)}
    except (Exception, SystemExit) as error:
        answer = {"refusal": f"{type(error).__name__}: {error}"}
    print(json.dumps(answer), flush=True)

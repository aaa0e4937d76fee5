"""Seeded configs go to both `servepin check` and real TorchServe, and the two must agree.

The real frontend decides the worker counts. Its workers are idle shell scripts here, so that dozens
cost nothing: each archive asks for the runtime `python3`, which TorchServe looks up on PATH. Real
workers' threads are compared in test_run_server.py.
"""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from harness.processes import servepin
from harness.torchserve import TorchServe, path_without_python
from tests.plugin_torchserve import archives
from tests.plugin_torchserve.launches import listed_models

pytestmark = pytest.mark.slow
EXTENDED = pytest.mark.extended

MODEL_CONFIGS = [
    None,
    "batchSize: 2\n",
    "minWorkers: {a}\nmaxWorkers: {b}\n",
    "minWorkers: {a}\r\nmaxWorkers: {a}\r\n",
    "\ufeffminWorkers: {a}\nmaxWorkers: 4\n",
    "{{minWorkers: {a}, maxWorkers: 9}}  # café",
    "minWorkers: {a}\n",
    "maxWorkers: {a}\n",
    "minWorkers: 0\nmaxWorkers: {b}\n",
    "minWorkers: -1\nmaxWorkers: {b}\n",
    "minWorkers: '{a}'\nmaxWorkers: 4\n",
    "minWorkers: {a}.0\nmaxWorkers: 4\n",
    "minWorkers: true\nmaxWorkers: 4\n",
    "minWorkers: 0x{a}\nmaxWorkers: 04\n",
    "minWorkers: {a}\nmaxWorkers: 4294967296\n",
    "minworkers: {a}\nmaxworkers: 4\n",
    "minWorkers: 4\nminWorkers: {a}\nmaxWorkers: 4\n",
    "base: &n {a}\nminWorkers: *n\nmaxWorkers: *n\ndeviceType: cpu\n",
    "handler:\n  minWorkers: {a}\n  maxWorkers: 4\n",
]
DEFAULTS = [
    ("", {}),
    ("default_workers_per_model={n}", {}),
    ("  default_workers_per_model : +{n}", {}),
    ("default_workers_per_model=\\\n   {n}", {}),
    ("default_workers_per_model=9\ndefault_workers_per_model {n}", {}),
    ("default_workers_per_model=0", {"CUDA_VISIBLE_DEVICES": "0,1,2"}),
    ("number_of_gpu=1", {"CUDA_VISIBLE_DEVICES": "0,1,2"}),
    ("", {"CUDA_VISIBLE_DEVICES": "-1"}),
    ("default_workers_per_model=$$COUNT$$", {"COUNT": "3"}),
    ("default_workers_per_model=1", {"TS_DEFAULT_WORKERS_PER_MODEL": "3"}),
    ("enable_envvars_config=TRUE", {"TS_DEFAULT_WORKERS_PER_MODEL": "3"}),
    ("enable_envvars_config=true", {"TS_NUMBER_OF_GPU": "3"}),
]


@pytest.fixture
def compare(tmp_path):
    """Starts the server, and returns its worker counts (None if it exits) and `check`'s report."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python3").write_text("#!/bin/sh\nexec sleep 300\n")
    (tmp_path / "bin/python3").chmod(0o755)
    path = os.pathsep.join([str(tmp_path / "bin"), path_without_python()])

    def compare(store, config, env, models=(), prefix=()):
        options = {"config": config, "env": {**env, "PATH": path}, "models": models}
        with TorchServe(store, prefix=prefix, may_exit=True, **options) as server:
            counts = None
            if server.listens:
                names = [each["modelName"] for each in server.manage("GET", "models")["models"]]
                counts = {n: len(server.manage("GET", f"models/{n}")[0]["workers"]) for n in names}
            command = ["check", "--json", "--", *server.command]
            done = servepin(*command, cwd=server.folder, env=server.env)
        return counts, json.loads(done.stdout)

    return compare


def errors(report):
    return [each for each in report["findings"] if each["severity"] == "error"]


def random_store(store, generator):
    """Returns the items of `--models`, and the value of `models=`."""
    items, listed = [], {}
    for number, template in enumerate(MODEL_CONFIGS):
        name, version = f"m{number}", generator.choice(["1.0", "1.0.0", "2"])
        config = template and template.format(a=generator.randint(1, 3), b=generator.randint(1, 3))
        file = name + generator.choice([".mar", ".mar", ".tar.gz", ""])
        files = archives.members(name, config=config, version=version, runtime="python3")
        archives.write(store / file, files)
        renamed = generator.random() < 0.2
        items.append(f"r{number}={file}" if renamed else file)
        if generator.random() < 0.5:
            entry = {"minWorkers": generator.choice([0, 1, 3, "3"]), "maxWorkers": 3}
            listed[f"r{number}" if renamed else name] = {generator.choice([version, "1"]): entry}
    return items, json.dumps(listed, indent=1).replace("\n", "\\\n")


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=[] if n in (0, 8, 10) else EXTENDED) for n in range(24)]
)
def test_worker_counts_agree_and_no_working_config_is_an_error(compare, tmp_path, seed):
    generator, store = random.Random(seed), tmp_path / "store"
    items, listed = random_store(store, generator)
    default, env = DEFAULTS[seed % len(DEFAULTS)]
    lines = ["! a comment", default.format(n=generator.randint(1, 3)), f"models={listed}"]
    models = generator.choice([items, ["all"], ["ALL"]])
    if generator.random() < 0.5:
        lines, models = [*lines, f"load_models={','.join(models)}"], []
    if generator.random() < 0.5:
        lines, store = [*lines, f"model_store = {store}"], None
    config = "\n".join(lines).replace("\n", generator.choice(["\n", "\r\n"])).encode()
    prefix = generator.choice([[], ["taskset", "-c", str(min(os.sched_getaffinity(0)))]])

    counts, report = compare(store, config, env, models, prefix)
    assert len(counts) == len(MODEL_CONFIGS)
    assert {name: n for name, (n, _) in listed_models(report["checked"]).items()} == counts
    assert errors(report) == []


@pytest.mark.parametrize(
    ("config", "env", "model_config"),
    [
        (b"model_store: @store", {}, None),
        (b"model_store=\\\n  @store", {}, None),
        (b"MODEL_STORE=@store", {}, None),
        (b"model_store=$$HERE$$", {"HERE": "/tmp"}, None),
        (b"# caf\xe9\nmodel_store=@store", {}, None),
        (b"model_store=@store\nnumber_of_gpu=0 ", {}, None),
        *(
            pytest.param(b"model_store=@store\n" + config, env, model_config, marks=EXTENDED)
            for config, env, model_config in [
                (b"default_workers_per_model=2 # two", {}, None),
                (b"workflow_store=C:\\users\\me", {}, None),
                (b"job_queue_size=$$UNSET$$", {}, None),
                (b"keystore_pass=$$WORD$$", {"WORD": "pa$word"}, None),
                (b"", {"CUDA_VISIBLE_DEVICES": "GPU-1234"}, None),
                (b"", {}, "# nothing\n"),
                (b"", {}, "on: 1\n"),
                (b"", {}, "- a list\n"),
            ]
        ),
    ],
)
def test_what_stops_the_server_is_an_error(compare, tmp_path, config, env, model_config):
    archives.add(tmp_path / "store", "m", config=model_config, runtime="python3")
    config = config.replace(b"@store", bytes(tmp_path / "store"))
    counts, report = compare(None, config, env, ["m.mar"])
    assert counts is None
    assert errors(report)


@EXTENDED
def test_a_model_that_the_server_skips_is_an_error(compare, tmp_path):
    store = tmp_path / "store"
    for name in "abc":
        archives.add(store, name, runtime="python3")
    (store / "junk.tar.gz").write_text("junk")
    models = ["a.mar", "../store/b.mar", f"file://{store}/c.mar", "junk.tar.gz", "gone.mar"]
    counts, report = compare(store, b"default_workers_per_model=1", {}, models)
    assert list(counts) == list(listed_models(report["checked"])) == ["a"]
    assert len(errors(report)) == 4


@EXTENDED
def test_one_model_twice_stops_the_server(compare, tmp_path):
    for file in ("a.mar", "backup.mar"):
        archives.write(tmp_path / "store" / file, archives.members("a", runtime="python3"))
    counts, report = compare(tmp_path / "store", b"", {}, ["all"])
    assert counts is None
    assert [each["code"] for each in errors(report)] == ["torchserve-model-twice"]


def test_a_model_is_said_to_fail_just_when_the_real_loader_fails(site):
    text, manifest = "# café\nbatchSize: 1\n", "MAR-INF/MANIFEST.json"
    encodings = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "latin-1"]
    models = {f"yaml-{each}": archives.members("m", config=text.encode(each)) for each in encodings}
    for name, config in {"tab": "a:\n\tb: 1", "two": "a: 1\n---\nb: 2", "tag": "a: !x 1"}.items():
        models[name] = archives.members("m", config=config)
    for each in encodings:
        files = models["yaml-utf-8"]
        described = files[manifest].decode().replace("{", '{"description": "café", ', 1)
        models[f"manifest-{each}"] = {**files, manifest: described.encode(each)}
    models["lost"] = {k: v for k, v in models["yaml-utf-8"].items() if k != "model-config.yaml"}

    folders = [archives.write(site.store / name, files) for name, files in models.items()]
    script = Path(__file__).with_name("in_loader.py")
    done = subprocess.run([sys.executable, script, "loads", *folders], capture_output=True)
    assert done.returncode == 0, done.stderr
    loads = dict(zip(models, json.loads(done.stdout.splitlines()[-1])))
    said_to_load = {
        name: not site.set("default_workers_per_model=1", name).check().findings for name in models
    }
    assert said_to_load == loads
    assert 0 < sum(loads.values()) < len(loads)

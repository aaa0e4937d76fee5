import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from servepin._observe.status.prometheus import metrics
from tests.status.invented import readings
from tests.status.workers import started

EXAMPLES = Path(__file__).parents[2] / "examples/prometheus"
NAME = 'say "hi"\\n\n中文模型}'
needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")


def samples(text, name):
    families = text_string_to_metric_families(text.decode())
    return [sample for family in families for sample in family.samples if sample.name == name]


@pytest.fixture
def scraped():
    """Two workers of one name on one core, scraped in an ASCII locale."""
    prefix = ["taskset", "-c", "0"]
    command = ["env", "PYTHONIOENCODING=ascii", sys.executable, "-m", "servepin", "status"]
    with started("idle_worker", NAME, prefix=prefix), started("idle_worker", NAME, prefix=prefix):
        return subprocess.check_output([*command, "--prometheus"])


@pytest.fixture(scope="module")
def status(tmp_path_factory):
    return readings(tmp_path_factory.mktemp("machine"), 3, cores=6)[1]


@pytest.mark.slow
def test_the_client_librarys_parser_reads_real_workers(scraped):
    first, second = samples(scraped, "servepin_worker_overlap_cpus")
    assert first.labels["name"] == second.labels["name"] == NAME
    assert first.labels != second.labels
    assert first.value == second.value == 1
    assert samples(scraped, "servepin_workers")[0].value == 2


@pytest.mark.extended
@needs_promtool
@pytest.mark.slow
def test_the_servers_parser_reads_real_workers(scraped):
    subprocess.run(["promtool", "check", "metrics"], input=scraped, check=True)


@pytest.mark.extended
@needs_promtool
def test_the_alerts_fire_on_lasting_trouble_only():
    subprocess.run(["promtool", "test", "rules", EXAMPLES / "alerts_test.yml"], check=True)


def test_the_alerts_and_the_docs_name_the_metrics_that_exist(status):
    exported = set(re.findall(r"# TYPE (\w+)", metrics(status).decode()))
    used = set(re.findall(r"servepin_\w+", (EXAMPLES / "alerts.yml").read_text()))
    manual = (EXAMPLES.parents[1] / "docs/monitoring.md").read_text()
    assert set() < used <= exported == set(re.findall(r"`(servepin_\w+)`", manual))


def test_drift_and_loans_are_told_apart(status):
    text = metrics(status)
    assert [each.value for each in samples(text, "servepin_worker_drift")] == [0, 0, 1]
    lent = [
        (int(s.labels["cpu"]), s.labels["name"]) for s in samples(text, "servepin_cpu_borrower")
    ]
    assert lent == [(cpu, "model-0") for cpu in status.workers[1].placement.cpus]


@given(st.text(min_size=1))
def test_any_name_comes_back(status, name):
    text = metrics(status._replace(workers=(status.workers[0]._replace(name=name),)))
    assert samples(text, "servepin_worker_threads")[0].labels["name"] == name

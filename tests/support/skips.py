"""A pytest plugin: with `--strict-skips`, a skip that is not expected is a failure."""

import pytest

NO_SHARED_DATA = "needs the snapshots and configs of other projects in ../shared"
EXPECTED_REASONS = {NO_SHARED_DATA}


def pytest_addoption(parser):
    parser.addoption("--strict-skips", action="store_true", help="fail on an unexpected skip")


def fail_unexpected_skip(config, report):
    if config.option.strict_skips and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if reason not in EXPECTED_REASONS:
            report.outcome = "failed"
            report.longrepr = f"Unexpected skip: {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return fail_unexpected_skip(item.config, (yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return fail_unexpected_skip(collector.config, (yield))

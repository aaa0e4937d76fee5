"""`servepin check` for a tritonserver command. Each module here is one group of checks."""

from __future__ import annotations

from servepin.hooks import Launch, Report

from ..deployment import Deployment
from ..release import server_release
from .configs import check_configs
from .coverage import describe_coverage
from .folders import check_folders
from .memory_policy import check_memory_policy
from .model_files import check_model_files
from .policy_limits import check_policy_limits
from .policy_names import check_policy_names
from .policy_values import check_policy_values
from .pools import check_pools
from .sharing import check_sharing


def check(launch: Launch) -> Report:
    report, deployment = Report(), Deployment(launch)
    release = server_release(launch, report)
    findings = [
        *check_folders(deployment, release),
        *check_policy_values(deployment),
        *check_memory_policy(deployment),
        *check_policy_names(deployment),
        *check_policy_limits(deployment),
        *check_configs(deployment),
        *check_model_files(deployment),
        *check_sharing(deployment),
        *check_pools(deployment),
    ]
    report.findings.extend(findings)
    describe_coverage(deployment, report)
    return report

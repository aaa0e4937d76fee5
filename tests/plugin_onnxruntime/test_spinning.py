"""Whether ONNX Runtime's idle helper threads spin, under real CPU quotas."""

import pytest


def is_spinning_allowed(**entries):
    import onnxruntime

    from servepin.pools.onnxruntime import add_entry, limit_spinning

    options = onnxruntime.SessionOptions()
    for key, value in entries.items():
        options.add_session_config_entry(f"session.intra_op.{key}", value)
    limit_spinning(options)
    add_entry(options, "session.intra_op.allow_spinning", "1")  # its default
    return options.get_session_config_entry("session.intra_op.allow_spinning") == "1"


@pytest.mark.parametrize(("quota", "spins"), [(1.2, True), (1.5, False), (1.9, True), (3.5, True)])
def test_spinning_is_disabled_where_quota_would_throttle(python, cgroup, quota, spins):
    assert python(*cgroup(quota=quota).prefix)(is_spinning_allowed) == spins


def test_explicit_spinning_option_is_kept(python, cgroup):
    remote = python(*cgroup(quota=1.5).prefix)
    assert remote(lambda: is_spinning_allowed(allow_spinning="1"))
    assert remote(lambda: is_spinning_allowed(spin_duration_us="50"))

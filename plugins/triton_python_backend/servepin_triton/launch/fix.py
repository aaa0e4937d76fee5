"""`servepin fix` for a tritonserver command: the changes that only config.pbtxt can hold."""

from __future__ import annotations

from servepin.hooks import FileEdit, Launch

from ..config.editing import ConfigEditor
from ..config.model_config import option_name, options_in
from .checks.configs import check_encoding
from .deployment import Deployment
from .native_pools import NativePool, native_pools, pools_of_configs
from .repository import Model

# The options that a thread count can stand for. Others, such as `cpus`, are left to the user.
_SIZE_OPTIONS = frozenset({"cores", "weight"})


def fix(launch: Launch) -> list[FileEdit]:
    deployment = Deployment(launch)
    pools = pools_of_configs(deployment, native_pools(deployment, deployment.loaded_groups()))
    edits = (_edit(model, pools.get(model.file)) for model in deployment.repository.models)
    return [edit for edit in edits if edit is not None]


def _edit(model: Model, pool: NativePool | None) -> FileEdit | None:
    editor, reasons = ConfigEditor(model.file), []
    if model.file.is_file() and any(check_encoding(model)):
        reasons.append("save it as plain UTF-8 with LF line ends, which Triton can read")
    if pool is not None and pool.is_oversized:
        for key, value in pool.parameters.items():
            editor.set_parameter(key, value)
        reasons.append(f"lower the thread pool from {pool.threads} to its share of {pool.share}")
    if pool is not None and _SIZE_OPTIONS & set(options_in(model.parameters)):
        editor.remove_parameters(lambda key: option_name(key) in _SIZE_OPTIONS)
        reasons.append(f"remove servepin_ parameters, which the {model.backend} backend ignores")
    return FileEdit(model.file, editor.result(), "; ".join(reasons)) if reasons else None

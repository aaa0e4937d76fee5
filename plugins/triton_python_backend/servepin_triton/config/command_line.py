"""The flags of tritonserver that bear on placement."""

from __future__ import annotations

from collections.abc import Sequence

from servepin import find_flags

# Triton accepts any abbreviation that no other flag shares; the brackets hold what may be cut.
HOST_POLICY = "--ho[st-policy]"
_BACKEND_CONFIG = "--backend-c[onfig]"
_CONFIG_NAME = "--model-conf[ig-name]"
_CONTROL_MODE = "--model-cont[rol-mode]"
_EXIT_ON_ERROR = "--exit-o[n-error]"
_LOAD_MODEL = "--loa[d-model]"
REPOSITORY = ("--model-r[epository]", "--model-s[tore]")
_READ = (HOST_POLICY, _CONFIG_NAME, _CONTROL_MODE, _EXIT_ON_ERROR, _LOAD_MODEL, *REPOSITORY)
GLOBAL_POOL = "enable-global-threadpool"
_READ_BACKEND_SETTINGS = {
    f"onnxruntime,{key}" for key in (GLOBAL_POOL, "intra_op_thread_count", "inter_op_thread_count")
}


class CommandLine:
    """The server's arguments: those of a launch, or those that an instance finds in /proc."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self._arguments = arguments
        self.host_policies = self._values(HOST_POLICY)
        self.repositories = list(dict.fromkeys(self._values(*REPOSITORY)))
        self.startup_models = list(dict.fromkeys(self._values(_LOAD_MODEL)))
        self.config_name = self._last(_CONFIG_NAME)
        self.control_mode = self._last(_CONTROL_MODE).lower() or "none"
        self.exits_on_error = self._last(_EXIT_ON_ERROR).lower() not in ("false", "off", "0")

    def backend_config(self, backend: str) -> dict[str, str]:
        """The settings that --backend-config gives to one backend."""
        settings = (value.partition(",") for value in self._values(_BACKEND_CONFIG))
        return dict(rest.partition("=")[::2] for name, _, rest in settings if name == backend)

    def unread_flags(self) -> list[str]:
        """The names of all other flags, and of the backend settings that nothing here reads."""
        read = {flag.start for flag in find_flags(self._arguments, _BACKEND_CONFIG, *_READ)}
        words = (word for at, word in enumerate(self._arguments) if at not in read)
        names = [word.partition("=")[0] for word in words if word.startswith("--")]
        settings = (value.partition("=")[0] for value in self._values(_BACKEND_CONFIG))
        names += [f"--backend-config={s}" for s in settings if s not in _READ_BACKEND_SETTINGS]
        return list(dict.fromkeys(names))

    def _values(self, *names: str) -> list[str]:
        return [flag.value or "" for flag in find_flags(self._arguments, *names)]

    def _last(self, name: str) -> str:
        return "".join(self._values(name)[-1:])

"""Check the parallel sizes against the model, and that its files can be read."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from servepin import Finding, FindingCode
from servepin.hooks import Launch

from ...config.change import Change, either
from ...config.config_file import CONFIG_REFUSED
from ...config.parallel_sizes import ALL_REDUCE_SIZES, flags_for, possible_tp
from ..advice import completed, good_binding
from ..settings import Settings

TP_HEADS = FindingCode(
    "vllm-tp-heads",
    "The tensor-parallel size must divide the model's attention heads, and it and the key-value "
    "heads must divide one way or the other. vLLM stops otherwise. Use a size that fits, and "
    "`-pp` for the other ranks.",
)
TP_WIDTH = FindingCode(
    "vllm-tp-width",
    "The tensor-parallel size must divide the model's intermediate size, and its vocabulary "
    "rounded up to a multiple of 64. The model fails to load otherwise. Use a size that fits, and "
    "`-pp` for the other ranks.",
)
TP_QUANTIZATION = FindingCode(
    "vllm-tp-quantization",
    "A quantized layer has one scale for each group of its inputs, and tensor parallelism divides "
    "those inputs among the ranks. Each rank's part must be a whole number of groups, and a "
    "multiple of 32 for the CPU kernels. With 896 inputs in groups of 128, two ranks would get "
    "three and a half groups each. Use a size that fits, and `-pp` for the other ranks.",
)
TP_ALL_REDUCE = FindingCode(
    "vllm-tp-all-reduce",
    "The CPU backend's shared-memory all-reduce is written for 2, 3, 4 and 8 ranks, and other "
    "sizes may stop with `Invalid world size`. Use one of these, and `-pp` for the other ranks.",
)
PP_UNSUPPORTED = FindingCode(
    "vllm-pp-unsupported",
    "vLLM has no pipeline parallelism for this architecture, and stops with "
    "`NotImplementedError`. That holds for encoders such as BERT. Use `-tp`, or run several "
    "replicas with `-dp`.",
)
MODEL_UNKNOWN = FindingCode(
    "vllm-model-unknown",
    "The model's `config.json` or weights are neither in a local folder nor in the Hugging Face "
    "cache, and servepin downloads nothing. `check` then counts the weights as zero bytes and "
    "cannot test the parallel sizes, and `run` adds neither ranks nor a cache size. Download the "
    "model first.",
)


def check_model(settings: Settings, launch: Launch) -> Iterator[Finding]:
    yield from _parallel_sizes(settings, launch)
    yield from _files(settings)


def _parallel_sizes(settings: Settings, launch: Launch) -> Iterator[Finding]:
    ranks, model = settings.ranks, settings.model
    for code, part in (
        (TP_HEADS, model.indivisible_heads(ranks.tp)),
        (TP_WIDTH, model.indivisible_width(ranks.tp)),
        (TP_QUANTIZATION, model.indivisible_groups(ranks.tp)),
    ):
        if part:
            message = f"The model's {part} cannot be split {ranks.tp} ways (-tp {ranks.tp})."
            yield code.error(message, _other_sizes(settings, launch))
            return
    if ranks.pp > 1 and model.allows_pipeline is False:
        message = f"vLLM cannot run {model.architecture} in a pipeline (-pp {ranks.pp})."
        yield PP_UNSUPPORTED.error(message, _other_sizes(settings, launch))
    elif ranks.tp not in ALL_REDUCE_SIZES and ranks.hosts == 1:
        message = f"The CPU all-reduce is known to handle 2, 3, 4 and 8 ranks, not {ranks.tp}."
        yield TP_ALL_REDUCE.warning(message, _other_sizes(settings, launch))


def _other_sizes(settings: Settings, launch: Launch) -> str:
    """Offer the same number of ranks split another way, or else fewer ranks."""
    ranks, model = settings.ranks, settings.model
    if flags := flags_for(ranks, ranks.local, model):
        same_count = completed(Change(flags), launch)
        if model.allows_pipeline or "-pp" not in flags:
            return either(same_count)
    fewer = ranks._replace(
        tp=max(tp for tp in possible_tp(model) if tp <= ranks.tp),
        pp=1 if model.allows_pipeline is False else ranks.pp,
    )
    change = Change(fewer.flags_since(ranks))
    if settings.groups:
        change = good_binding(settings, launch, same_cores=False, flags=change.flags)
    pipeline = f"{same_count} if the model allows pipeline parallelism" if flags else ""
    return either(completed(change, launch), pipeline)


def _files(settings: Settings) -> Iterator[Finding]:
    model = settings.model
    if model.misencoded:
        yield CONFIG_REFUSED.error(
            f"vLLM would refuse {model.misencoded}: it has a byte order mark, or is not UTF-8.",
            "Save it again as UTF-8 without a byte order mark.",
        )
    gaps = []
    if not model.heads:
        gaps.append("No config.json gives its heads as a whole number, so -tp is not checked.")
    if not model.weights:
        gaps.append("Its weights count as zero bytes.")
    if gaps:
        yield MODEL_UNKNOWN.note(
            f"{model.name or 'The default model'} is not found, or not whole, in a local folder "
            f"or the Hugging Face cache. {' '.join(gaps)}",
            f"Download it first (`hf download {shlex.quote(model.name or 'NAME')}`), or name its "
            "folder.",
        )

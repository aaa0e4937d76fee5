"""The page's two plots, as SVG. They hold no text of the user's."""

from __future__ import annotations

import io
from collections.abc import Callable

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from ..measurements import ONE_CLIENT, SATURATED, SETTINGS, Candidate, Result
from .outcome import Outcome

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = dict(zip(SETTINGS, ("#999999", "#E69F00", "#0072B2")))
_MARKERS = dict(zip(SETTINGS, "s^o"))
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


def latency_against_load(outcome: Outcome) -> str:
    """Each setting at its best worker count. Empty if no Poisson load was measured."""
    poisson = [r for r in outcome.results if not isinstance(r.load, str) and r.mean_ms]

    def draw(left: Axes, right: Axes) -> None:
        for axes, field, title in ((left, "mean_ms", "Mean"), (right, "p99_ms", "p99")):
            for candidate in _best_counts(outcome):
                if points := [result for result in poisson if result.candidate == candidate]:
                    axes.plot(
                        [result.load for result in points],
                        [getattr(result, field) for result in points],
                        marker=_MARKERS[candidate.setting],
                        color=_COLOURS[candidate.setting],
                        label=str(candidate) if outcome.started else "as it runs",
                    )
            axes.set(title=title, xlabel="random arrivals, requests/s", ylabel="latency, ms")
            axes.set_xticks(sorted({float(result.load) for result in poisson}))
        if outcome.p99_ms:
            right.axhline(outcome.p99_ms, color="#D55E00", linestyle="--", label="limit on the p99")
        for axes in (left, right):
            _scale_latency(axes)

    return _svg(draw) if poisson else ""


def _scale_latency(axes: Axes) -> None:
    """One setting that collapses would flatten the others on a linear scale."""
    lowest, highest = axes.dataLim.intervaly
    if highest < 8 * lowest:
        axes.set_ylim(0, 1.1 * highest)
        return
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())


def _best_counts(outcome: Outcome) -> list[Candidate]:
    saturated = [result for result in outcome.results if result.load == SATURATED]
    saturated.sort(key=lambda result: result.requests_per_second)
    best = {result.setting: result.candidate for result in saturated}
    if outcome.recommendation:
        best[outcome.recommendation.candidate.setting] = outcome.recommendation.candidate
    return [best[setting] for setting in SETTINGS if setting in best]


def rate_against_workers(outcome: Outcome) -> str:
    counts = list(dict.fromkeys(result.workers for result in outcome.results))
    settings = [s for s in SETTINGS if any(result.setting == s for result in outcome.results)]
    width = 0.8 / len(SETTINGS)

    def position(result: Result) -> float:
        offset = settings.index(result.setting) - (len(settings) - 1) / 2
        return counts.index(result.workers) + offset * width

    def draw(left: Axes, right: Axes) -> None:
        for axes, load, title in (
            (left, ONE_CLIENT, "One client"),
            (right, SATURATED, "Saturated"),
        ):
            for setting in settings:
                shown = [r for r in outcome.results if (r.setting, r.load) == (setting, load)]
                bars = axes.bar(
                    [position(result) for result in shown],
                    [result.requests_per_second for result in shown],
                    width,
                    color=_COLOURS[setting],
                    label=setting if outcome.started else "as it runs",
                )
                axes.bar_label(bars, fmt="%.4g" if _is_slow(shown) else "%.0f", fontsize=8)
            axes.set(title=title, xlabel="workers", ylabel="requests/s")
            axes.set_xticks(range(len(counts)), [str(count or "its own count") for count in counts])
            axes.set_xlim(-0.6, len(counts) - 0.4)
            axes.margins(y=0.1)

    return _svg(draw) if counts else ""


def _is_slow(results: list[Result]) -> bool:
    return any(result.requests_per_second < 3 for result in results)


def _svg(draw: Callable[[Axes, Axes], None]) -> str:
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure = Figure(figsize=(9.6, 3.3), layout="constrained")
        left, right = figure.add_subplot(1, 2, 1), figure.add_subplot(1, 2, 2)
        draw(left, right)
        for axes in (left, right):
            axes.grid(axis="y", alpha=0.25)
            axes.set_axisbelow(True)
            axes.spines[["top", "right"]].set_visible(False)
        handles, labels = right.get_legend_handles_labels()
        figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata=_NO_METADATA)
    return text.getvalue()[text.getvalue().index("<svg") :]

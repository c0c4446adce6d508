"""The tables and the chart of docs/performance.md."""

import re
from pathlib import Path
from statistics import geometric_mean

from systems import OWN

DOCS = Path(__file__).parent.parent / "docs"
TITLES = {
    "large": "Large memory-bound workloads",
    "variations": "Variations with awkward sizes and other structures",
    "tiny": "The cost of a call",
    "blocks": "Model blocks at real size",
    "networks": "Whole networks",
}


def speedup(case):
    """How many times as fast as the fastest peer abut is."""
    peers = [seconds for name, seconds in case["seconds"].items() if name not in OWN]
    return min(peers, default=float("nan")) / case["seconds"]["abut"]


def _table(header, rows):
    lines = [header, ["-", *["-:"] * (len(header) - 1)], *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def _suite_table(cases):
    others = [name for name in next(iter(cases.values()))["seconds"] if name != "abut"]
    ratios = {
        name: [speedup(case), *(case["seconds"][each] / case["seconds"]["abut"] for each in others)]
        for name, case in cases.items()
    }
    times = {name: f"{case['seconds']['abut'] * 1e3:.3g}" for name, case in cases.items()}
    if len(cases) > 1:
        ratios["geometric mean"] = [
            geometric_mean(column) for column in zip(*ratios.values(), strict=True)
        ]
    rows = [
        [name, times.get(name, ""), f"**{best:.2f}**", *(f"{ratio:.2f}" for ratio in rest)]
        for name, (best, *rest) in ratios.items()
    ]
    return _table(["", "abut, ms", "fastest peer", *others], rows)


def tables(results):
    parts = [f"### {TITLES[suite]}\n\n{_suite_table(cases)}" for suite, cases in results.items()]
    compiled = {n: c["compile_seconds"] for cases in results.values() for n, c in cases.items()}
    rows = [
        [
            name,
            *(f"{seconds[each]:.1f}" if each in seconds else "" for each in ("abut", "Inductor")),
        ]
        for name, seconds in compiled.items()
    ]
    return "\n\n".join(
        [*parts, "### Seconds to compile\n\n" + _table(["", "abut", "Inductor"], rows)]
    )


def _draw(results, path):
    import matplotlib
    from matplotlib.figure import Figure

    ratios = {n: speedup(c) for cases in results.values() for n, c in cases.items()}
    figure = Figure(figsize=(7, 0.23 * len(ratios) + 0.8), layout="constrained")
    axes = figure.subplots()
    colors = ["#4c8fd6" if ratio >= 1 else "#e4572e" for ratio in ratios.values()]
    axes.bar_label(
        axes.barh(list(ratios), list(ratios.values()), color=colors), fmt="%.2f", padding=2
    )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(
        xlabel="abut's speed over the fastest peer's; below 1 is a loss",
        ylim=(len(ratios) - 0.4, -0.6),
    )
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "abut"}):
        figure.savefig(path, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))


def publish(results):
    _draw(results, DOCS / "images/speed.svg")
    page = DOCS / "performance.md"
    between = re.compile(r"(?<=<!-- measured -->\n).*(?=<!-- end -->)", re.DOTALL)
    page.write_text(between.sub(lambda _: tables(results) + "\n", page.read_text()))

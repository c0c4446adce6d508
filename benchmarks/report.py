"""The tables and the charts of docs/performance.md."""

from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

from systems import OWN

DOCS = Path(__file__).parent.parent / "docs"
SHORTCUTS = ("dense_chain", "odd_chain")
"""One algebraic shortcut carries these, so the means leave them out."""


def speedup(case):
    """How many times as fast as the fastest peer abut is."""
    peers = [seconds for name, seconds in case["seconds"].items() if name not in OWN]
    return min(peers, default=float("nan")) / case["seconds"]["abut"]


def table(header, rows):
    lines = [header, ["-", *["-:"] * (len(header) - 1)], *rows]
    lines = [line + [""] * (len(header) - len(line)) for line in lines]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def _suite_table(cases, limits):
    """With `limits`, it also shows each case's error, and how near it comes to them."""
    others = list(dict.fromkeys(name for case in cases.values() for name in case["seconds"]))[1:]
    header = ["", "abut, ms", "fastest peer", *others]
    header += ["of peak rate", "of bandwidth", "error", "tolerance"] if limits else []
    rows = []
    for name, case in cases.items():
        own, marks = case["seconds"]["abut"], defaultdict(str, dict.fromkeys(case["inexact"], " †"))
        ratios = {each: f"{time / own:.2f}{marks[each]}" for each, time in case["seconds"].items()}
        rows.append([name, f"{own * 1e3:.3g}", f"**{speedup(case):.2f}**"])
        rows[-1] += [ratios.get(each, "fails") for each in others]
        if limits:
            rows[-1] += [f"{case['work'][what] / own / most:.0%}" for what, most in limits.items()]
            error = f"{case['errors']['abut']:.1e}{marks['abut']}"
            rows[-1] += [error, f"{case['tolerance']:.1e}"]
    if len(counted := [speedup(case) for name, case in cases.items() if name not in SHORTCUTS]) > 1:
        rows.append(["geometric mean", "", f"**{geometric_mean(counted):.2f}**"])
    return table(header, rows)


def comparisons(results, limits):
    sections = {
        suite: _suite_table(cases, limits if suite in ("zoo", "others", "networks") else {})
        for suite, cases in results.items()
        if cases
    }
    peak, bandwidth = limits["operations"] / 1e9, limits["bytes"] / 1e9
    text = f"The peak rate is {peak:.0f} GFLOP/s, and the bandwidth {bandwidth:.1f} GB/s."
    return {"limits": text} | sections


def show(sections, publish, page="performance.md"):
    """Prints them, and with `publish` puts each between its two marks in the manual."""
    page = DOCS / page
    for name, text in sections.items():
        print(f"\n{name}\n\n{text}")
        if publish:
            before, rest = page.read_text().split(f"<!-- {name} -->\n")
            after = rest[rest.index("<!-- end -->") :]
            page.write_text(f"{before}<!-- {name} -->\n{text}\n{after}")


def _axes(height):
    from matplotlib.figure import Figure

    axes = Figure(figsize=(7, height), layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _save(axes, name):
    import matplotlib

    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "abut"}):
        metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        axes.figure.savefig(DOCS / "images" / name, metadata=metadata)


def draw_speeds(results):
    ratios = {n: speedup(c) for cases in results.values() for n, c in cases.items()}
    ratios = {name: ratio for name, ratio in ratios.items() if name not in SHORTCUTS}
    axes = _axes(0.2 * len(ratios) + 0.8)
    colors = ["#4c8fd6" if ratio >= 1 else "#e4572e" for ratio in ratios.values()]
    bars = axes.barh(list(ratios), list(ratios.values()), color=colors)
    axes.bar_label(bars, fmt="%.2f", padding=2)
    axes.axvline(1, color="black", linewidth=0.8)
    label = "abut's speed over the fastest peer's; below 1 is a loss"
    axes.set(xlabel=label, ylim=(len(ratios) - 0.4, -0.6))
    _save(axes, "speed.svg")


def draw_tokens(seconds):
    """From the seconds of each system, by the length of the context."""
    axes = _axes(3.2)
    for system in next(iter(seconds.values())):
        times = [each[system] * 1e3 for each in seconds.values()]
        axes.plot(list(seconds), times, marker="o", label=system, lw=3 if system == "abut" else 1.5)
    axes.set(xlabel="positions in the cache", ylabel="ms for one token", xlim=0, ylim=0)
    axes.legend(frameon=False)
    _save(axes, "tokens.svg")

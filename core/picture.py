"""Draws the buffers that are shared or copied into, over time, under a chart of live memory."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from itertools import groupby
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from .diagnostics import Position
from .timeline import BufferSpan, LiveValue, listed, peak_step

_COLORS = {"computed": "#4c8fd6", "filled": "#a6cf98", "copied": "#e4572e"}
_LEGEND = {"computed": "computed in place", "filled": "filled in place", "copied": "copied"}
_GREY = "#555"
_MARGIN, _CHART_TOP, _CHART_HEIGHT, _LABEL_HEIGHT, _LETTER_WIDTH = 16, 68, 44, 15, 6.6
_FLAT, _TALLEST, _PER_SLOT = 24.0, 132.0, 12.0


def draw(
    buffers: list[BufferSpan],
    summary: str,
    peak: Sequence[LiveValue],
    arena_peak: Sequence[LiveValue],
) -> str:
    picture = _Picture(max((span.last for span in buffers), default=0) + 1)
    picture.heading(summary)
    picture.live_memory(buffers)
    top = _CHART_TOP + _CHART_HEIGHT + 10.0
    for lane in _lanes(buffers):
        top += _LABEL_HEIGHT
        picture.labels(lane, top - 4)
        for span in lane:
            picture.buffer(span, top)
        top += max(map(_height, lane)) + 8
    if peak:
        picture.mark_step(peak_step([span.interval for span in buffers]), top)
    picture.time_axis(top := top + 8)
    for title, values in (
        ("at the dashed line", peak),
        ("at the arena's peak, after fusion", arena_peak),
    ):
        top = picture.list_values(f"Live {title}", values, top) if values else top
    return picture.finish(round(top + 10))


class _Picture:
    def __init__(self, steps: int):
        self.steps, self.width = steps, min(max(760, steps), 1400)
        self.svg = Element("svg", xmlns="http://www.w3.org/2000/svg")
        self.svg.attrib |= {"font-family": "sans-serif", "font-size": "11"}
        _add(self.svg, "rect", width="100%", height="100%", fill="white")

    def x(self, step: int) -> float:
        return _MARGIN + step * (self.width - 2 * _MARGIN) / self.steps

    def heading(self, summary: str) -> None:
        _add(self.svg, "text", summary, x=_MARGIN, y=22, font_size=14, font_weight="bold")
        for i, (action, label) in enumerate(_LEGEND.items()):
            left = _MARGIN + 140 * i
            _add(self.svg, "rect", x=left, y=32, width=11, height=11, fill=_COLORS[action])
            _add(self.svg, "text", label, x=left + 16, y=42)

    def live_memory(self, buffers: list[BufferSpan]) -> None:
        live = np.zeros(self.steps)
        for span in buffers:
            live[span.first : span.last + 1] += span.bytes or 0
        base = _CHART_TOP + _CHART_HEIGHT
        tops = base - live / max(live.max(), 1) * _CHART_HEIGHT
        outline = "".join(f"V{y:.1f}H{self.x(step + 1):.1f}" for step, y in enumerate(tops))
        _add(self.svg, "path", d=f"M{_MARGIN} {base}{outline}V{base}Z", fill="#d5d9de")
        label = f"live memory before fusion, at most {_size(int(live.max()))}"
        _add(self.svg, "text", label, x=_MARGIN, y=_CHART_TOP - 6, fill=_GREY)

    def labels(self, lane: list[BufferSpan], y: float) -> None:
        """Labels each run of equal buffers, in the longest form that ends before the next run."""
        runs = [list(run) for _, run in groupby(lane, lambda span: span.type)]
        ends = [*(self.x(run[0].first) - 4 for run in runs[1:]), self.width]
        for (span, *repeats), end in zip(runs, ends, strict=True):
            name = f"{len(repeats) + 1} of {span.type}" if repeats else span.type
            room = (end - self.x(span.first)) / _LETTER_WIDTH
            forms = (f"{name}, {_size(span.bytes)}{' each' * bool(repeats)}", name)
            if label := next((form for form in forms if len(form) <= room), None):
                _add(self.svg, "text", label, x=self.x(span.first), y=y)

    def buffer(self, span: BufferSpan, top: float) -> None:
        frame = self.bar(span.first, span.last, top, _height(span), "#f4f6f8")
        frame.attrib |= {"stroke": "#66707a", "stroke-width": "0.6"}
        _add(frame, "title", _tooltip(f"{span.type}, {_size(span.bytes)}", span.position))
        slots = sorted(span.slots, key=lambda slot: slot.offset)
        total = sum(slot.bytes or 1 for slot in slots)
        for slot in slots:
            height, color = _height(span) * (slot.bytes or 1) / total, _COLORS[slot.action]
            bar = self.bar(slot.first, span.last, top, height, color)
            bar.attrib |= {"stroke": "white", "stroke-width": f"{min(0.8, height / 6):.1f}"}
            what = f"{_size(slot.bytes or None)} {_LEGEND[slot.action]}"
            _add(bar, "title", _tooltip(what, slot.position))
            if slot.action == "copied":
                x, y = self.x(slot.first), top + height / 2
                _add(self.svg, "circle", cx=x, cy=y, r=3.5, fill=color, stroke="black")
            top += height

    def bar(self, first: int, last: int, top: float, height: float, color: str) -> Element:
        left, right = self.x(first), self.x(last + 1)
        return _add(self.svg, "rect", x=left, y=top, width=right - left, height=height, fill=color)

    def mark_step(self, step: int, bottom: float) -> None:
        line = f"M{(self.x(step) + self.x(step + 1)) / 2:.1f} {_CHART_TOP}V{bottom:.1f}"
        _add(self.svg, "path", d=line, stroke="black", stroke_dasharray="3 3")

    def time_axis(self, y: float) -> None:
        label = f"time: {self.steps} ops \u2192"
        _add(self.svg, "text", label, x=self.x(self.steps), y=y, text_anchor="end", fill=_GREY)

    def list_values(self, title: str, values: Sequence[LiveValue], top: float) -> float:
        """Gives the height at which the list ends."""
        _add(self.svg, "text", title, x=_MARGIN, y=(y := top + 20), font_weight="bold")
        for line in listed(values):
            _add(self.svg, "text", line, x=_MARGIN, y=(y := y + _LABEL_HEIGHT))
        return y

    def finish(self, height: int) -> str:
        self.svg.attrib |= {"width": str(self.width), "height": str(height)}
        self.svg.set("viewBox", f"0 0 {self.width} {height}")
        return tostring(self.svg, encoding="unicode")


def _lanes(buffers: list[BufferSpan]) -> list[list[BufferSpan]]:
    """Rows of buffers that are never live together. Tall ones share rows, and so do flat ones."""
    tall: list[list[BufferSpan]] = []
    flat: list[list[BufferSpan]] = []
    for span in sorted(filter(_is_shown, buffers), key=lambda each: each.first):
        lanes = tall if _height(span) > _FLAT else flat
        if lane := next((row for row in lanes if row[-1].last < span.first), None):
            lane.append(span)
        else:
            lanes.append([span])
    return tall + flat


def _is_shown(span: BufferSpan) -> bool:
    return len(span.slots) > 1 or any(slot.action == "copied" for slot in span.slots)


def _height(span: BufferSpan) -> float:
    count = sum(slot.action != "filled" for slot in span.slots)
    return min(max(_FLAT, _PER_SLOT * count), _TALLEST)


def _tooltip(what: str, position: Position | None) -> str:
    return position.naming_node(f"{what}, {position}") if position else what


def _size(count: int | None) -> str:
    if count is None:
        return "dynamic size"
    power = min(int(math.log(max(count, 1), 1024)), 3)
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def _add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> Element:
    element = SubElement(parent, tag)
    for name, value in attributes.items():
        element.set(
            name.replace("_", "-"), f"{value:.1f}" if isinstance(value, float) else str(value)
        )
    # The library escapes markup, but XML cannot hold control characters at all.
    element.text = text and re.sub(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)
    return element

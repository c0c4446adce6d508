"""Draws the buffers that are shared or copied into, over time, under a chart of live memory."""

from __future__ import annotations

import math
import re
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from .timeline import BufferSpan

_COLORS = {"computed": "#4c8fd6", "filled": "#b9d5b0", "copied": "#e4572e"}
_LEGEND = {"computed": "computed in place", "filled": "filled in place", "copied": "copied"}
_MARGIN, _CHART_TOP, _CHART_HEIGHT, _LABEL, _LETTER = 16, 66, 44, 15, 6.2


def _add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> Element:
    spelled = {
        k.replace("_", "-"): f"{v:.1f}" if isinstance(v, float) else str(v)
        for k, v in attributes.items()
    }
    element = SubElement(parent, tag, spelled)
    # The library escapes markup, but XML cannot hold control characters at all.
    element.text = text and re.sub(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)
    return element


def _size(count: int | None) -> str:
    if count is None:
        return "dynamic size"
    power = min(int(math.log(max(count, 1), 1024)), 3)
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def draw(buffers: list[BufferSpan], summary: str) -> str:
    steps = max((span.last for span in buffers), default=0) + 1
    width = min(max(760, steps), 1400)
    scale = (width - 2 * _MARGIN) / steps
    svg = Element(
        "svg",
        {"xmlns": "http://www.w3.org/2000/svg", "font-family": "sans-serif", "font-size": "11"},
    )
    _add(svg, "rect", width="100%", height="100%", fill="white")
    _add(svg, "text", summary, x=_MARGIN, y=22, font_size=14, font_weight="bold")
    for i, (action, label) in enumerate(_LEGEND.items()):
        _add(svg, "rect", x=_MARGIN + 140 * i, y=32, width=11, height=11, fill=_COLORS[action])
        _add(svg, "text", label, x=_MARGIN + 140 * i + 16, y=42)
    _draw_live_bytes(svg, buffers, steps, scale)
    top = _CHART_TOP + _CHART_HEIGHT + 10.0
    for lane in _lanes(buffers):
        height = max(map(_height, lane))
        label_end = 0.0
        for span in lane:
            label_end = _draw_buffer(svg, span, top + _LABEL, scale, label_end, width)
        top += _LABEL + height + 8
    _add(
        svg,
        "text",
        f"time: {steps} ops \u2192",
        x=width - _MARGIN,
        y=top + 8,
        text_anchor="end",
        fill="#555",
    )
    svg.attrib |= {
        "width": str(width),
        "height": f"{top + 18:.0f}",
        "viewBox": f"0 0 {width} {top + 18:.0f}",
    }
    return tostring(svg, encoding="unicode")


def _draw_live_bytes(svg: Element, buffers: list[BufferSpan], steps: int, scale: float) -> None:
    live = np.zeros(steps)
    for span in buffers:
        live[span.first : span.last + 1] += span.bytes or 0
    base, heights = _CHART_TOP + _CHART_HEIGHT, live / max(live.max(), 1) * _CHART_HEIGHT
    path = "".join(
        f"V{base - h:.1f}H{_MARGIN + (i + 1) * scale:.1f}" for i, h in enumerate(heights)
    )
    _add(svg, "path", d=f"M{_MARGIN} {base}{path}V{base}Z", fill="#d5d9de")
    label = f"live memory before fusion, at most {_size(int(live.max()))}"
    _add(svg, "text", label, x=_MARGIN, y=_CHART_TOP - 4, fill="#555")


def _height(span: BufferSpan) -> float:
    wide = sum(slot.action != "filled" for slot in span.slots.values())
    return min(max(24.0, 12.0 * wide), 132.0)


def _lanes(buffers: list[BufferSpan]) -> list[list[BufferSpan]]:
    """Rows of buffers that are never live together. Tall ones share rows, and so do flat ones."""
    shown = [
        b
        for b in buffers
        if len(b.slots) > 1 or any(s.action == "copied" for s in b.slots.values())
    ]
    lanes: list[list[BufferSpan]] = []
    for span in sorted(shown, key=lambda each: each.first):
        free = (
            row
            for row in lanes
            if row[-1].last < span.first and (_height(row[-1]) > 24) == (_height(span) > 24)
        )
        if lane := next(free, None):
            lane.append(span)
        else:
            lanes.append([span])
    return sorted(lanes, key=lambda lane: -_height(lane[0]))


def _draw_buffer(
    svg: Element, span: BufferSpan, top: float, scale: float, label_end: float, width: int
) -> float:
    """Returns where its label ends; one that would run into the last is left to the tooltip."""
    left, right, height = (
        _MARGIN + span.first * scale,
        _MARGIN + (span.last + 1) * scale,
        _height(span),
    )
    label = f"{span.type}, {_size(span.bytes)}"
    box = _add(
        svg,
        "rect",
        x=left,
        y=top,
        width=right - left,
        height=height,
        fill="#f4f6f8",
        stroke="#66707a",
        stroke_width=0.6,
    )
    _add(box, "title", f"{label}, {span.position or 'unknown location'}")
    slots = sorted(span.slots.values(), key=lambda slot: slot.offset)
    total, y = sum(slot.bytes or 1 for slot in slots), top
    for slot in slots:
        start, share = _MARGIN + slot.first * scale, height * (slot.bytes or 1) / total
        bar = _add(
            svg,
            "rect",
            x=start,
            y=y,
            width=right - start,
            height=share,
            fill=_COLORS[slot.action],
            stroke="white",
            stroke_width=min(0.8, share / 6),
        )
        _add(
            bar,
            "title",
            f"{_size(slot.bytes or None)} {_LEGEND[slot.action]}, {slot.position or 'unknown location'}",
        )
        if slot.action == "copied":
            _add(
                svg,
                "circle",
                cx=start,
                cy=y + share / 2,
                r=3.5,
                fill=_COLORS["copied"],
                stroke="black",
            )
        y += share
    start = min(left, width - _MARGIN - _LETTER * len(label))
    if start < label_end:
        return label_end
    _add(svg, "text", label, x=start, y=top - 4)
    return start + _LETTER * len(label) + 12

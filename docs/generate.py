"""Writes docs/passes.md from the passes' docstrings."""

import dataclasses
import inspect
from pathlib import Path

from abut.passes.driver.pipelines import to_level
from abut.passes.driver.registry import LEVELS, PASSES, pass_named

PAGE = Path(__file__).with_name("passes.md")


def page():
    parts = [
        "# Passes\n\n<!-- Generated from the passes' docstrings by `make docs`. -->",
        "## Pipelines\n\nEach starts from the source.",
        "\n".join(
            f"- `--abut-to-{level}` gives {result}. It runs "
            + ", ".join(f"`{each.name}`" for each in to_level(level))
            + "."
            for level, result in LEVELS.items()
        ),
    ]
    for name in PASSES:
        kind = pass_named(name)
        options = [
            f"`{field.name}`"
            + (f" (default {str(field.default).lower()})" * (field.default is not None))
            for field in dataclasses.fields(kind)
        ]
        parts += [f"## `--{name}`", inspect.getdoc(kind)]
        parts += [f"Options: {', '.join(options)}."] if options else []
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())

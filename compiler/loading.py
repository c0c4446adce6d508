"""Starts a compilation from a source of any format."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress

from ..core.diagnostics import Error
from ..core.source import Source
from ..importers import conversion_for, importer_for
from ..passes.driver.compilation import Compilation


def load(
    source: Source,
    allow_unregistered: bool = False,
    progress: Callable[[str], None] | None = None,
    dims: Mapping[str, int] | None = None,
    as_written: bool = False,
) -> Compilation:
    """With `as_written`, a framework's dialect stays until a pass needs it converted."""
    importer = importer_for(source, dims or {})
    try:
        unit = Compilation(source, allow_unregistered, progress, importer)
    except Error as error:
        if importer and as_written and allow_unregistered and isinstance(source.content, str):
            # StableHLO of another version can still pass through, if it is in generic form.
            with suppress(Error):
                return Compilation(source, allow_unregistered, progress)
        raise error
    unit.conversion = conversion_for(source, dims or {})
    if not as_written:
        unit.convert()
    return unit

# The wheel ships this compiled module without stubs.
from typing import Any

def __getattr__(name: str) -> Any: ...

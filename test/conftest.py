import os
import sys

import numpy as np
import pytest

# Every program that a test compiles is also proved by the buffer checker.
os.environ["ABUT_CHECK_BUFFERS"] = "1"


@pytest.fixture(autouse=True, scope="session")
def _session_cache(tmp_path_factory):
    """No test touches the user's compile cache."""
    os.environ["ABUT_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    """A test that plants a fault must not find what another has compiled."""
    folder = tmp_path_factory.mktemp("cache") / "abut"
    monkeypatch.setenv("ABUT_CACHE_DIR", str(folder))
    return folder


@pytest.fixture(autouse=True)
def _same_draws(request):
    """A test's random data must not depend on which tests its worker ran before."""
    for module in (request.module, sys.modules.get("onnx_models")):
        if shared := getattr(module, "RNG", None):
            shared.bit_generator.state = np.random.PCG64(0).state

"""Generated programs agree with numpy. `python test/support/programs.py 0 5000` runs more."""

import programs
import pytest


@pytest.mark.parametrize("seed", range(50))
def test_native(seed):
    programs.check(programs.generate(seed))


@pytest.mark.parametrize("seed", range(50, 60))
@pytest.mark.parametrize("backend", ["reference", "native-unfused"])
def test_other_backends(seed, backend):
    programs.check(programs.generate(seed), backend)

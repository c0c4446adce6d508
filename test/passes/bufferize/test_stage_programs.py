"""As a stage, abut copies what it must and no more than one-shot bufferization.

The checker proves each result here. `test/support/stock_mlir.py` also runs them.
"""

import abut
import pytest
from stage_programs import PROGRAMS, by_one_shot, copies_in
from staging import proved


@pytest.mark.parametrize("name", PROGRAMS)
def test_copies(name):
    text = PROGRAMS[name].text
    count, size = copies_in(proved(text))
    their_count, their_size = copies_in(by_one_shot(text))
    assert count == PROGRAMS[name].copies <= their_count
    assert size <= their_size


@pytest.mark.parametrize("name", PROGRAMS)
def test_with_out_params_every_allocation_is_freed(name):
    text = proved(PROGRAMS[name].text, out_params=True, deallocate=True)
    assert "-> memref" not in text.partition("@main")[2].partition("\n")[0]
    assert ("memref.alloc" in text) == ("memref.dealloc" in text)


@pytest.mark.parametrize("name", ["tiles by for", "tiles by forall", "dynamic tiles by for"])
def test_a_tile_that_provably_fits_is_not_checked(name):
    assert "is out of bounds" not in proved(PROGRAMS[name].text)


def test_a_tile_that_may_not_fit_is_checked():
    text = PROGRAMS["tiles by for"].text
    longer = text.replace("arith.constant 4 : index", "arith.constant 3 : index")
    assert "is out of bounds" in abut.lower(longer).text

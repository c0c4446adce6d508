"""PyTorch's and JAX's arrays."""

import abut
import numpy as np
import pytest
from calling import ADD_AND_JOIN, add_and_join, compiled, concat_of_arguments, numbers
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.peers


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


def test_tensors_are_used_where_they_are(torch):
    program = abut.compile(concat_of_arguments([(4, 3), (4, 5)], 1, "bf16"))
    whole, right = torch.randn(4, 8).bfloat16(), torch.randn(4, 5).bfloat16().requires_grad_()
    expected = torch.cat([whole[:, :3], right.detach()], 1)
    assert program(whole[:, :3], right, out=whole) is whole
    assert torch.equal(whole, expected)
    with pytest.raises(abut.Error, match=r"argument 0 overlaps out\[0\]"):
        program(whole[:, 1:4], right, out=whole)


def test_a_tensor_given_as_out_advances_its_version(torch):
    weight, saved = torch.ones(2, 4, requires_grad=True), torch.ones(2, 4)
    loss = (weight * saved).sum()
    compiled(ADD_AND_JOIN)(numbers(2, 2), numbers(2, 2), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        compiled(ADD_AND_JOIN)(numbers(2, 2), numbers(2, 2), out=torch.ones(2, 4))


def test_tensors_whose_memory_does_not_hold_their_values_are_refused(torch):
    x = torch.randn(2, 2)
    for odd in (torch.complex(x, x).conj().imag, x.to("meta"), x.to_sparse()):
        with pytest.raises(abut.Error, match="argument 1 is a Tensor that cannot be read"):
            compiled(ADD_AND_JOIN)(x, odd)


def test_jax_arrays_are_read_but_never_written():
    import jax.numpy as jnp

    program, x = compiled(ADD_AND_JOIN), numbers(3, 4)
    assert_array_equal(program(jnp.asarray(x), jnp.asarray(x)), add_and_join(x, x))
    with pytest.raises(abut.Error, match=r"out\[0\] is read-only"):
        program(x, x, out=jnp.zeros((3, 8)))
    halves = jnp.asarray(x, jnp.bfloat16)
    joined = abut.compile(concat_of_arguments([x.shape] * 2, 0, "bf16"))(halves, halves)
    assert_array_equal(joined.astype(np.float32), np.concatenate([x, x]))

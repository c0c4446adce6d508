"""PyTorch's and JAX's arrays, and `torch.compile(backend="abut")`."""

import abut
import numpy as np
import pytest
from calling import ADD_AND_JOIN, add_and_join, compiled, concat_of_arguments, numbers
from numpy.testing import assert_array_equal

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("error:abut runs this graph eagerly")]


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    torch.compiler.reset()
    return torch


def assert_matches_eager(torch, function, *calls, **options):
    ours = torch.compile(function, backend="abut", fullgraph=True, **options)
    with torch.no_grad():
        for arguments in calls:
            torch.testing.assert_close(ours(*arguments), function(*arguments))


def test_tensors_are_used_where_they_are(torch):
    program = abut.compile(concat_of_arguments([(4, 3), (4, 5)], 1, "bf16"))
    whole, right = torch.randn(4, 8).bfloat16(), torch.randn(4, 5).bfloat16().requires_grad_()
    expected = torch.cat([whole[:, :3], right.detach()], 1)
    assert program(whole[:, :3], right, out=whole) is whole
    assert torch.equal(whole, expected)
    with pytest.raises(abut.Error, match=r"argument 0 overlaps out\[0\]"):
        program(whole[:, 1:4], right, out=whole)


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


def test_rotary_attention_at_several_lengths(torch):
    project = torch.nn.Linear(32, 96)

    def rotate(x, angles):
        low, high = x.chunk(2, -1)
        return x * angles.cos() + torch.cat([-high, low], -1) * angles.sin()

    def attention(x):
        batch, length, _ = x.shape
        angles = torch.outer(torch.arange(length), 100 ** -(torch.arange(4) / 4)).repeat(1, 2)
        q, k, v = (t.view(batch, length, 4, 8).transpose(1, 2) for t in project(x).split(32, -1))
        y = torch.nn.functional.scaled_dot_product_attention(
            rotate(q, angles), rotate(k, angles), v, is_causal=True
        )
        return y.transpose(1, 2).reshape(batch, length, 32)

    assert_matches_eager(torch, attention, [torch.randn(2, 9, 32)], [torch.randn(2, 5, 32)])


def test_dtypes_views_and_sizes_among_the_results(torch):
    def function(x, n):
        return x.t() * 2, (x > 0), x.bfloat16(), n.to(torch.uint8), x[1:], x.sum(), x.shape[0] + 1

    arguments = [torch.randn(3, 4), torch.tensor([200, 7])]
    assert_matches_eager(torch, function, arguments, dynamic=True)


def test_inputs_are_mutated_and_weights_are_read_on_every_call(torch):
    layer = torch.nn.Linear(4, 4).requires_grad_(False)
    ours = torch.compile(lambda x: layer(x.add_(1)), backend="abut")
    x = torch.zeros(2, 4)
    for count in (1, 2):
        layer.weight.mul_(2)
        torch.testing.assert_close(ours(x), layer(torch.full((2, 4), float(count))))
        assert x.eq(count).all()


def test_gradients_are_right_when_they_are_not_switched_off(torch):
    x = torch.randn(5, requires_grad=True)
    torch.compile(lambda x: torch.cat([x * x, x]), backend="abut")(x).sum().backward()
    torch.testing.assert_close(x.grad, 2 * x.detach() + 1)


def test_an_op_that_cannot_be_compiled_runs_eagerly_and_is_named(torch):
    with pytest.warns(UserWarning, match=r"abut runs this graph eagerly: .*aten\.special_zeta"):
        assert_matches_eager(torch, lambda x: torch.special.zeta(x + 2, x), [torch.rand(4) + 1])


def test_random_ops_keep_drawing_from_pytorchs_generator(torch):
    ours = torch.compile(lambda x: x + torch.rand_like(x), backend="abut")
    with pytest.warns(UserWarning, match=r"abut runs this graph eagerly: .*aten\.(rand|uniform)"):
        first = ours(torch.zeros(8))
    torch.manual_seed(0)
    assert torch.equal(first, torch.rand(8))

"""`torch.compile(backend="abut")`, against eager mode."""

import copy
import warnings

import pytest

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("error:abut runs .* eagerly")]
torch = pytest.importorskip("torch")
functional = torch.nn.functional


@pytest.fixture(autouse=True)
def programs(monkeypatch):
    """What has been compiled."""
    from abut.compiler.torch_backend import graphs

    made, real = [], graphs.compile

    def recording(*args, **kwargs):
        made.append(real(*args, **kwargs))
        return made[-1]

    monkeypatch.setattr(graphs, "compile", recording)
    torch.manual_seed(0)
    torch.compiler.reset()
    return made


def assert_matches_eager(function, *calls, **options):
    """In the results, their layouts, and what becomes of the arguments."""
    compiled = torch.compile(function, backend="abut", fullgraph=True, **options)
    for call in calls:
        ours, theirs = copy.deepcopy(call), copy.deepcopy(call)
        with torch.no_grad():
            actual, expected = (compiled(*ours), ours), (function(*theirs), theirs)
        torch.testing.assert_close(actual, expected, check_stride=True, equal_nan=True)
        assert all(x.untyped_storage().resizable() for x in tensors(actual))
        assert aliasing(actual) == aliasing(expected)
        assert [x._version for x in tensors(ours)] == [x._version for x in tensors(theirs)]


def tensors(values):
    return list(filter(torch.is_tensor, torch.utils._pytree.tree_leaves(values)))


def aliasing(values):
    storages = [x.untyped_storage()._cdata for x in tensors(values)]
    pairs = zip(storages, tensors(values), strict=True)
    return [(storages.index(storage), x.storage_offset()) for storage, x in pairs]


def fallbacks(function, *calls, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_matches_eager(function, *calls, **options)
    return [str(each.message) for each in caught if "eagerly" in str(each.message)]


def test_rotary_attention_at_several_lengths():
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

    assert_matches_eager(attention, [torch.randn(2, 9, 32)], [torch.randn(2, 5, 32)])


def test_dtypes_views_and_sizes_among_the_results():
    def function(x, n):
        return x.t() * 2, (x > 0), x.bfloat16(), n.to(torch.uint8), x[1:], x.sum(), x.shape[0] + 1

    arguments = [torch.randn(3, 4), torch.tensor([200, 7])]
    assert_matches_eager(function, arguments, dynamic=True)


def test_inputs_are_mutated_and_weights_are_read_on_every_call():
    layer = torch.nn.Linear(4, 4).requires_grad_(False)
    ours = torch.compile(lambda x: layer(x.add_(1)), backend="abut")
    x = torch.zeros(2, 4)
    for count in (1, 2):
        layer.weight.mul_(2)
        torch.testing.assert_close(ours(x), layer(torch.full((2, 4), float(count))))
        assert x.eq(count).all()


def test_gradients_are_right_when_they_are_not_switched_off():
    x = torch.randn(5, requires_grad=True)
    torch.compile(lambda x: torch.cat([x * x, x]), backend="abut")(x).sum().backward()
    torch.testing.assert_close(x.grad, 2 * x.detach() + 1)


def test_results_alias_as_they_do_in_eager_mode():
    def function(x):
        y = x * 2
        return (
            *x.chunk(2, 1),
            y,
            y[1],
            y.t(),
            x * 2,
            x.clone(),
            (x + 1)[1:, ::2],
            y[:1].expand(3, -1),
        )

    assert_matches_eager(function, [torch.randn(2, 4)], [torch.randn(2, 6)], [torch.randn(3, 8)])


def test_memory_formats_are_kept():
    weights = torch.randn(4, 3, 3, 3)

    def function(x):
        y = functional.conv2d(x, weights, padding=1).relu()
        return y, functional.max_pool2d(y, 2), y.contiguous(), y.permute(0, 2, 3, 1).view(-1, 4)

    images = [torch.randn(2, 3, n, n).to(memory_format=torch.channels_last) for n in (6, 8)]
    assert_matches_eager(function, images[:1], images[1:])


def test_each_write_advances_the_version():
    def function(x, y):
        x.add_(1).mul_(2)
        y[0] = x[1]
        return x

    assert_matches_eager(function, [torch.randn(3, 4), torch.randn(3, 4)])


def test_bytes_are_unsigned():
    def function(x):
        compared = x > 127, x > -1, x == 456
        return x / 255, x.max(), x.sum(), x // 3, x >> 1, x.sort().values, x.argmin(), compared

    assert_matches_eager(function, [torch.tensor([100, 200, 3], dtype=torch.uint8)])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_halves_accumulate_in_f32(dtype):
    def function(x):
        return x.sum(0), x.mean(0), x.cumsum(0), x.t() @ x, x.softmax(0), (x * 40).var(0)

    assert_matches_eager(function, [torch.ones(2100, 1, dtype=dtype)])


def test_long_sums_keep_their_small_terms():
    def function(x):
        return x.sum(), x.mean(0), x.var(0)

    assert_matches_eager(function, [torch.full((500_000, 2), 1.1)])


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fused_layers_of_inference(norm_first):
    nn, activation = torch.nn, "gelu" if norm_first else "relu"
    layer = nn.TransformerEncoderLayer(16, 2, 32, 0.1, activation, 1e-3, True, norm_first).eval()
    attention = nn.MultiheadAttention(16, 4, batch_first=True).eval()
    convolution = nn.utils.parametrizations.weight_norm(nn.Conv1d(5, 4, 3))

    def function(x, future, padding):
        masks = [(None, None), (future, None), (None, padding), (future, padding)]
        encoded = [layer(x, *each) for each in masks]
        return encoded, attention(x, x, x, padding, average_attn_weights=norm_first), convolution(x)

    future, padding = torch.ones(5, 5).triu(1) > 0, torch.arange(5) > torch.tensor([[2], [4]])
    assert_matches_eager(function, [torch.randn(2, 5, 16), future, padding])


def test_rolls_wrap():
    def function(x):
        return x.roll(13, -1), x.roll(-7, -1), x.roll((-1, 11), (-2, -1)), x.roll(x.shape[0])

    assert_matches_eager(function, [torch.randn(3, 5)], [torch.randn(4, 6)])


def test_shapes_that_depend_on_data():
    def function(x):
        return x[x > 3] * 2, (x > 99).nonzero().sum(0), x[x[:, 0] > 5].sum(0)

    assert_matches_eager(function, [torch.arange(24.0).reshape(4, 6)])


def test_complex_rotation():
    def function(x, angles):
        pairs = torch.view_as_complex(x.view(3, -1, 2))
        return torch.view_as_real(pairs * torch.polar(torch.ones_like(angles), angles)).flatten(1)

    assert_matches_eager(function, [torch.randn(3, 8), torch.randn(4)])


def test_branches_and_loops():
    def function(x):
        y = torch.cond(x.sum() > 0, lambda a: a.sin(), lambda a: a * 2, [x])
        start = torch.tensor(0), y
        return torch.while_loop(lambda i, a: i < 3, lambda i, a: (i + 1, a + x), start)

    assert_matches_eager(function, [torch.ones(3)], [-torch.ones(3)])


def test_only_the_op_that_cannot_be_compiled_runs_eagerly(programs):
    def function(x):
        return torch.special.zeta(torch.special.zeta(x + 2, x) + 1, x).sin()

    (warning,) = fallbacks(function, [torch.rand(4) + 1])
    assert "aten.special_zeta" in warning
    assert len(programs) == 3


def test_an_op_that_the_sweep_never_saw_runs_eagerly(monkeypatch):
    from abut.importers.pytorch import decompositions

    assert fallbacks(lambda x: functional.mish(x), [torch.randn(4)]) == []
    monkeypatch.setattr(decompositions, "_TRUSTED", decompositions._TRUSTED - {"aten.mish"})
    (warning,) = fallbacks(lambda x: functional.mish(x), [torch.randn(4)])
    assert "aten.mish" in warning


def test_an_eager_op_may_give_a_shape_that_depends_on_data():
    (warning,) = fallbacks(lambda x: x.nonzero().sum(0), [torch.tensor([1j, 0, 2])])
    assert "aten.nonzero" in warning


def test_ties_are_broken_as_pytorch_breaks_them():
    def function(x):
        return x.topk(3), (-x).kthvalue(2, 0), x.t().sort(0)

    assert fallbacks(function, [torch.randperm(40).view(2, 20)]) == []
    assert len(fallbacks(function, [torch.arange(40).view(2, 20) % 2])) == 3


def test_byte_images_are_resized_by_pytorchs_own_kernel():
    def function(x):
        return functional.interpolate(x, scale_factor=1.7, mode="bilinear")

    (warning,) = fallbacks(function, [torch.randint(256, (1, 3, 9, 9), dtype=torch.uint8)])
    assert "interpolate" in warning


def test_resizing_and_sampling_read_only_what_eager_mode_reads():
    def function(x, grid):
        return (
            functional.interpolate(x, (6, 11), mode="bilinear"),
            functional.interpolate(x.nan_to_num(torch.inf, torch.inf), (8, 10), mode="bilinear"),
            functional.interpolate(x, (5, 4), mode="bilinear", antialias=True),
            functional.grid_sample(x, grid, align_corners=False),
        )

    x, grid = torch.randn(1, 1, 6, 7), torch.rand(1, 3, 4, 2) + 0.3
    x[0, 0, 0, 0] = x[0, 0, 2, 3] = torch.nan
    assert not fallbacks(function, [x, grid])


def test_random_ops_keep_drawing_from_pytorchs_generator():
    def function(x):
        return (x + torch.rand_like(x)) * torch.randn(8)

    with pytest.warns(UserWarning, match=r"aten\.rand(n|_like) eagerly"):
        ours = torch.compile(function, backend="abut")(torch.zeros(8))
    torch.manual_seed(0)
    assert torch.equal(ours, function(torch.zeros(8)))


def test_a_bad_index_raises_pytorchs_error():
    with pytest.raises(IndexError):
        torch.compile(functional.embedding, backend="abut")(torch.tensor([4]), torch.ones(4, 2))


def test_dynamic_shapes_compile_once(programs):
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True)
    convolution = torch.nn.Conv1d(16, 8, 3, stride=2, padding=1)

    def function(x):
        y = convolution(layer(x).transpose(1, 2))
        return torch.cat([y, functional.pad(y[:, :, 1:], (1, 0))], 1).flatten(1) / x.shape[1]

    sizes = [(3, 7), (2, 12), (5, 9)]
    assert_matches_eager(function, *([torch.randn(*each, 16)] for each in sizes), dynamic=True)
    assert len(programs) == 1


def test_an_op_without_a_dynamic_form_is_compiled_for_each_shape(programs):
    def function(x):
        return (x * 2 ** x.shape[0]).sin()

    calls = [[torch.randn(n)] for n in (4, 5, 4)]
    assert_matches_eager(function, *calls, dynamic=True)
    assert len(programs) == 3


def by_slice(cache, new, position):
    cache[:, :, position : position + new.shape[2]] = new


def by_index_copy(cache, new, position):
    cache.index_copy_(2, torch.arange(new.shape[2]) + position, new)


def by_index_put(cache, new, position):
    cache[:, :, torch.arange(new.shape[2]) + position] = new


def by_copy(cache, new, position):
    cache.narrow(2, position, new.shape[2]).copy_(new)


def through_a_transpose(cache, new, position):
    cache.transpose(0, 2)[position : position + new.shape[2]] = new.transpose(0, 2)


class Attention(torch.nn.Module):
    def __init__(self, update):
        super().__init__()
        self.update = update
        self.register_buffer("values", torch.zeros(2, 2, 2, 512, 8))

    def forward(self, x, keys, position):
        end = position + x.shape[2]
        for values in self.values[0], self.values[1]:
            self.update(keys, x[:, :2].sin(), position)
            self.update(values, x[:, 2:].cos(), position)
            seen = keys[:, :, :end], values[:, :, :end]
            x = functional.scaled_dot_product_attention(x, *seen, enable_gqa=True)
        return x


@pytest.mark.parametrize(
    "update", [by_slice, by_index_copy, by_index_put, by_copy, through_a_transpose]
)
def test_a_cache_costs_only_its_update(update, programs):
    ours, theirs = Attention(update), Attention(update)
    compiled = torch.compile(ours, backend="abut", fullgraph=True)
    our_keys, their_keys = torch.zeros(2, 2, 2, 512, 8).unbind()
    our_keys, their_keys = our_keys.clone(), their_keys.clone()
    for position in (2, 5, 8):
        x = torch.randn(2, 4, 3, 8)
        torch.testing.assert_close(compiled(x, our_keys, position), theirs(x, their_keys, position))
    torch.testing.assert_close((our_keys, ours.values), (their_keys, theirs.values))
    with torch.profiler.profile(record_shapes=True) as profile:
        compiled(x, our_keys, 11)
    copies = [event.input_shapes[0] for event in profile.events() if event.name == "aten::copy_"]
    assert all(512 not in shape for shape in copies)
    for explanation in (program.explain() for program in programs):
        assert explanation.peak_bytes < our_keys.nbytes / 4
        assert explanation.dynamic_copies == 0


def reads_the_old_version(cache, new):
    updated = cache.slice_scatter(new, 0, 0, 2)
    old = cache * updated
    cache.copy_(updated)
    return old


def returns_the_new_version(cache, new):
    updated = cache.slice_scatter(new, 0, 0, 2)
    cache.copy_(updated)
    return updated


def slides(cache, new):
    cache.copy_(cache.slice_scatter(cache[1:], 0, 0, 4))
    cache[-2:] = new
    return cache[1:]


def reads_between_writes(cache, new):
    before = cache.sum(0)
    cache[:2] = new
    between = cache.cumsum(0)
    cache[1:3] += new
    return before, between, cache * 1


@pytest.mark.parametrize(
    "function", [reads_the_old_version, returns_the_new_version, slides, reads_between_writes]
)
def test_each_reader_sees_its_own_version_of_a_cache(function):
    assert_matches_eager(function, [torch.randn(5, 3), torch.randn(2, 3)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_weight_is_packed_once_until_it_changes(dtype, monkeypatch):
    from abut.compiler.torch_backend import packing

    def whole(*shape):
        return torch.randint(-1, 2, shape).to(dtype)

    layer, other = (torch.nn.Linear(128, 192, bias=False, dtype=dtype) for _ in range(2))
    for each in (layer, other):
        each.weight.data = whole(192, 128)
    ours, packs, real = torch.compile(layer, backend="abut", dynamic=True), [], packing._in_panels
    changes = [
        lambda: layer.weight[5, 7].add_(1),
        lambda: layer.weight.detach().t()[3, 3].add_(1),
        lambda: layer.weight.data.neg_(),
        lambda: setattr(layer.weight, "data", whole(192, 128)),
        lambda: setattr(layer, "weight", torch.nn.Parameter(whole(192, 128))),
        lambda: layer.load_state_dict(other.state_dict()),
    ]
    with torch.no_grad():
        ours(whole(9, 128))
        monkeypatch.setattr(packing, "_in_panels", lambda *x: packs.append(1) or real(*x))
        for count, change in enumerate(changes, 1):
            change()
            for x in (whole(9, 128), whole(2, 128), whole(200, 128)):
                assert torch.equal(ours(x), layer(x))
            assert len(packs) == count


def test_weights_without_a_version_counter_are_not_packed():
    with torch.inference_mode():
        layer, x = torch.nn.Linear(128, 128), torch.randn(9, 128)
        ours = torch.compile(layer, backend="abut")
        for _ in range(2):
            layer.weight[3, 4] += 1
            torch.testing.assert_close(ours(x), layer(x))


def test_a_profile_names_ops_and_lines_and_shows_no_unpacking():
    layer, profiles = torch.nn.Linear(128, 128), []

    def function(x):
        return layer(x).relu()

    options = {"profile": profiles.append}
    with torch.no_grad():
        torch.compile(function, backend="abut", options=options)(torch.randn(9, 128))
    (kernel,) = profiles[0].kernels
    place = f"test_torch_backend.py:{function.__code__.co_firstlineno + 1}"
    assert kernel.source == f"aten.addmm at {place}, aten.relu at {place}"

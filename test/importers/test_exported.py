"""Programs from `torch.export`, against PyTorch."""

import abut
import numpy as np
import pytest
from abut.compiler.loading import load
from abut.core.source import Source
from abut.tools import compile as compile_tool
from abut.tools import opt, run
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.peers
torch = pytest.importorskip("torch")
nn, functional, Dim = torch.nn, torch.nn.functional, torch.export.Dim


def export(function, *arguments, dynamic=None):
    class Model(nn.Module):
        def forward(self, *inputs):
            return function(*inputs)

    return torch.export.export(Model(), arguments, dynamic_shapes=dynamic and [tuple(dynamic)])


def assert_matches(program, function, *arguments):
    with torch.no_grad():
        expected = torch.utils._pytree.tree_leaves(function(*arguments))
    results = program(*arguments)
    for ours, theirs in zip(
        results if isinstance(results, tuple) else [results], expected, strict=True
    ):
        assert_allclose(ours, np.asarray(theirs), 1e-4, 1e-5, strict=True)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norms = nn.ModuleList([nn.RMSNorm(32), nn.LayerNorm(32)])
        self.qkv, self.out = nn.Linear(32, 64), nn.Linear(32, 32, bias=False)
        self.up, self.down = nn.Linear(32, 96), nn.Linear(48, 32)

    def forward(self, x, past, angles):
        def rotated(x):
            low, high = x.chunk(2, -1)
            return x * angles.cos() + torch.cat([-high, low], -1) * angles.sin()

        batch, length, _ = x.shape
        parts = self.qkv(self.norms[0](x)).split([32, 16, 16], -1)
        q, k, v = (each.view(batch, length, -1, 8).transpose(1, 2) for each in parts)
        present = torch.cat([past, torch.stack([rotated(k), v])], 3)
        k, v = (each.repeat_interleave(2, 1) for each in present)
        mask = torch.ones(length, k.shape[2], dtype=torch.bool).tril(past.shape[3])
        mixed = functional.scaled_dot_product_attention(rotated(q), k, v, mask)
        x = x + self.out(mixed.transpose(1, 2).reshape(batch, length, 32))
        gate, value = self.up(self.norms[1](x)).chunk(2, -1)
        return x + self.down(functional.silu(gate) * value), present


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.layers = nn.Embedding(50, 32), nn.ModuleList([Layer(), Layer()])
        self.register_buffer("rates", 100 ** -(torch.arange(4) / 4), persistent=False)

    def forward(self, tokens, pasts):
        start = pasts[0].shape[3]
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            angles = torch.outer(torch.arange(start, start + tokens.shape[1]), self.rates).repeat(
                1, 2
            )
        x, presents = self.embedding(tokens), []
        for layer, past in zip(self.layers, pasts, strict=True):
            x, present = layer(x, past, angles)
            presents.append(present)
        return x @ self.embedding.weight.T / 8, presents


def decoder_inputs(batch, length, past):
    return torch.randint(50, (batch, length)), list(torch.randn(2, 2, batch, 2, past, 8).clone())


def test_a_decoder_with_a_cache():
    torch.manual_seed(0)
    model, (batch, length, past) = Decoder().eval(), torch.export.dims("batch", "length", "past")
    dynamic = [{0: batch, 1: length}, [{1: batch, 3: past}] * 2]
    tokens, pasts = decoder_inputs(3, 5, 7)
    pasts = [each.clone() for each in pasts]
    program = abut.compile(torch.export.export(model, (tokens, pasts), dynamic_shapes=dynamic))
    for sizes in (2, 6, 0), (1, 1, 9), (3, 2, 1):
        tokens, pasts = decoder_inputs(*sizes)
        assert_matches(program, lambda tokens, *pasts: model(tokens, pasts), tokens, *pasts)


def test_a_convolutional_network_of_any_size():
    model = nn.Sequential(
        *(
            nn.Conv2d(3, 8, 3, 2, 1),
            nn.BatchNorm2d(8),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(3, 2, 1),
        ),
        *(nn.ConvTranspose2d(8, 4, 2, 2), nn.GroupNorm(2, 4), nn.Upsample(scale_factor=2)),
        *(nn.Dropout(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)),
    ).eval()
    dynamic = [dict.fromkeys((0, 2, 3), Dim.DYNAMIC)]
    exported = torch.export.export(model, (torch.randn(2, 3, 16, 20),), dynamic_shapes=dynamic)
    assert_matches(abut.compile(exported), model, torch.randn(1, 3, 21, 14))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.filterwarnings("ignore:The tensor attributes")
def test_recurrent_layers(kind):
    model, x = kind(4, 5, 2, bidirectional=True).eval(), torch.randn(3, 2, 4)
    assert_matches(abut.compile(torch.export.export(model, (x,))), model, x)


class Joined(nn.Linear):
    def forward(self, image):
        return torch.cat([super().forward(image), image.relu()], -1)


def joined():
    model, dynamic = Joined(40, 30), [{0: Dim("batch", max=9)}]
    return model, torch.export.export(model, (torch.randn(3, 40),), dynamic_shapes=dynamic)


def test_names_weights_and_fixed_extents():
    _, exported = joined()
    text = abut.lower(exported, "linalg").text
    assert 'tensor<?x40xf32> {abut.dims = ["batch", ""], abut.name = "image"}' in text
    unit = load(Source.of(exported), dims={"batch": 4})
    assert [array.size for array in unit.weights.arrays.values()] == [1200]
    with unit.active():
        assert "?" not in unit.text()
    with pytest.raises(abut.Error, match=r"names 'rows', but .* are 'batch'"):
        load(Source.of(exported), dims={"rows": 4})


def test_what_the_export_assumed_is_checked():
    with pytest.raises(abut.Error, match="extent batch is 10, but was exported for at most 9"):
        abut.compile(joined()[1])(torch.randn(10, 40))
    n = Dim("n")
    exported = export(
        lambda x, y: x + y[::2], torch.ones(3), torch.ones(6), dynamic=[{0: n}, {0: 2 * n}]
    )
    program = abut.compile(exported)
    assert_array_equal(program(torch.ones(2), torch.arange(4.0)), [1, 3])
    with pytest.raises(abut.Error, match="has size 5 where the other extents imply 4"):
        program(torch.ones(2), torch.ones(5))


def test_a_branch_that_the_export_took_is_checked(tmp_path):
    dynamic = [{0: Dim.DYNAMIC}]
    exported = export(lambda x: x * 2 if x.shape[0] % 2 else -x, torch.ones(5), dynamic=dynamic)
    torch.export.save(exported, path := tmp_path / "odd.pt2")
    for program in map(abut.compile, (exported, path)):
        assert_array_equal(program(torch.ones(3)), [2, 2, 2])
        with pytest.raises(abut.Error, match=r"exported only for extents where .*Mod"):
            program(torch.ones(4))


def test_a_stream_starts_at_the_values_of_the_written_buffers():
    class Clock(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("positions", torch.arange(6.0).reshape(2, 3).T)
            self.register_buffer("steps", torch.tensor(5))

        def forward(self, x):
            return x + self.positions.add_(3) * self.steps.add_(1)

    module, x = Clock(), torch.ones(3, 2)
    program = abut.compile(torch.export.export(module, (x,)), state={"*s": "*s"})
    stream = program.stream()
    assert stream.state["positions"].tolist() == module.positions.tolist()
    assert program.stream({"steps": np.int64(0)})(x.numpy())[0].tolist() == [4, 7]
    for _ in range(2):
        assert stream(x.numpy()).tolist() == module(x).tolist()


def test_a_buffer_that_is_written_is_an_argument_and_a_result():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x):
            return self.total.add_(x) * 2

    program = abut.compile(torch.export.export(Counter(), (torch.ones(2),)))
    assert_array_equal(program(torch.ones(2), torch.tensor([1.0, 2])), [[4, 6], [2, 3]])


def test_numbers_branches_and_shapes_that_depend_on_data():
    def function(x, n):
        torch._check((end := n.item()) >= 0)
        torch._check(end <= x.shape[0])
        return x[:end] * 2, x[x > 0], torch.cond(n > 1, torch.sin, torch.cos, [x]), x.shape[0] * 2

    exported = export(function, torch.randn(6), torch.tensor(3), dynamic=[{0: Dim.DYNAMIC}, None])
    program = abut.compile(exported)
    assert_matches(program, function, torch.randn(5), torch.tensor(1))
    with pytest.raises(abut.Error, match="Runtime assertion failed"):
        program(torch.randn(5), torch.tensor(6))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.lgamma(), r"aten\.lgamma: it .*has no lowering"),
        (lambda x: torch.rand_like(x), r"aten\.rand_like: it draws from PyTorch's generator"),
    ],
)
def test_what_cannot_be_compiled_is_named_and_located(function, message):
    with pytest.raises(
        abut.Error, match=rf"test_exported\.py:\d+:1: error: cannot compile {message}"
    ):
        abut.compile(export(function, torch.ones(2)))


def test_the_tools_read_a_file(tmp_path, capfd):
    (model, exported), x = joined(), torch.randn(5, 40)
    torch.export.save(exported, path := tmp_path / "model.pt2")
    np.savez(arrays := tmp_path / "x.npz", image=x, out0=model(x).detach())
    assert run.main([str(path), "--inputs", str(arrays), "--expect", str(arrays)]) == 0
    assert compile_tool.main([str(path), "-o", str(tmp_path / "model.o")]) == 0
    text = tmp_path / "model.mlir"
    assert opt.main([str(path), "-o", str(text)]) == 0
    assert "abut.concat" in text.read_text()
    assert_matches(abut.compile(text), model, x)
    path.write_bytes(path.read_bytes()[:999])
    capfd.readouterr()
    assert run.main([str(path)]) == 1
    assert capfd.readouterr().err.startswith(f"{path}: error: cannot read the exported program")


def test_a_cache_that_runs_tensor_ops_when_it_is_rebuilt_streams_from_empty():
    """It stands for the DynamicCache of transformers, and its paths pair inputs with outputs."""

    class Cache:
        def __init__(self, keys):
            self.keys = torch.cat([torch.tensor([]), keys])

    torch.utils._pytree.register_pytree_node(
        Cache,
        lambda cache: ([cache.keys], [["keys"], None]),
        lambda values, _: Cache(*values),
        flatten_with_keys_fn=lambda cache: (
            [(torch.utils._pytree.MappingKey("keys"), cache.keys)],
            [["keys"], None],
        ),
    )

    class Decoder(nn.Module):
        def forward(self, x, mask, cache):
            cache.keys = torch.cat([cache.keys, x])
            torch._check(mask.size(0) >= cache.keys.size(0))
            return {"y": mask[: cache.keys.size(0)] @ cache.keys, "cache": cache}

    rows, arguments = {0: torch.export.Dim.DYNAMIC}, (torch.ones(2, 3), torch.ones(9))
    shapes = rows, rows, [rows]
    exported = torch.export.export(
        Decoder(), (*arguments, Cache(torch.ones(5, 3))), dynamic_shapes=shapes
    )
    stream = abut.compile(exported, state={"cache_*": "cache_*"}).stream()
    for n in (1, 2, 3):
        y = stream(np.float32([[n, 0, 1]]), np.ones(n, np.float32))
        assert y.tolist() == [n * (n + 1) / 2, 0, n]

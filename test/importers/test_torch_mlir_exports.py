"""Small models as torch-mlir exports them to linalg, unedited, beside PyTorch's own results."""

import abut
import numpy as np
import pytest

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.peers


def convolution(inputs, outputs, window):
    layers = nn.Conv2d(inputs, outputs, window, padding="same"), nn.BatchNorm2d(outputs), nn.SiLU()
    return nn.Sequential(*layers)


def dense_block(layers, x):
    for layer in layers:
        x = torch.cat([x, layer(x)], 1)
    return x


def split_block(layers, x):
    parts = list(layers[0](x).chunk(2, 1))
    parts.append(parts[-1] + layers[1](parts[-1]))
    return layers[2](torch.cat(parts, 1))


def inception(layers, x):
    return torch.cat([*(layer(x) for layer in layers), nn.functional.max_pool2d(x, 3, 1, 1)], 1)


def skip_connection(layers, x):
    skip = layers[0](x)
    return layers[2](torch.cat([skip, layers[1](nn.functional.max_pool2d(skip, 2))], 1))


def features(layers, x):
    rows = [layer(x[:, i].abs().long()) for i, layer in enumerate(layers)]
    pairs = torch.stack(rows, 1) @ torch.stack(rows, 2)
    return torch.cat([x, pairs.flatten(1)], 1)


def lstm_cell(layers, x):
    start, forget, new, end = layers[0](torch.cat([x, x.tanh()], 1)).chunk(4, 1)
    return end.sigmoid() * (forget.sigmoid() * x + start.sigmoid() * new.tanh()).tanh()


def rotary_attention(layers, x):
    def turned(y):
        low, high = y.chunk(2, -1)
        return y * x.cos() + torch.cat([-high, low], -1) * x.sin()

    queries, keys, values = layers[0](x).split(8, -1)
    return (turned(queries) @ turned(keys).mT).softmax(-1) @ values


def like_ops(layers, x):
    return torch.cat([torch.zeros_like(x), x, torch.ones_like(x), torch.full_like(x, 3)], 1)


def swiglu(layers, x):
    gate, value = layers[0](x).chunk(2, -1)
    return nn.functional.silu(gate) * value


IMAGE = (1, 4, 8, 8)
MODELS = {
    dense_block: (IMAGE, [convolution(4 + 2 * i, 2, 3) for i in range(3)]),
    split_block: (IMAGE, [convolution(4, 8, 1), convolution(4, 4, 3), convolution(12, 4, 1)]),
    inception: (IMAGE, [convolution(4, 3, window) for window in (1, 3, 5)]),
    skip_connection: (
        IMAGE,
        [convolution(4, 4, 3), nn.ConvTranspose2d(4, 2, 2, 2), convolution(6, 2, 3)],
    ),
    features: ((5, 3), [nn.Embedding(9, 4) for _ in range(3)]),
    lstm_cell: ((2, 8), [nn.Linear(16, 32)]),
    rotary_attention: ((2, 6, 8), [nn.Linear(8, 24)]),
    like_ops: ((2, 3), []),
    swiglu: ((3, 8), [nn.Linear(8, 12)]),
}


@pytest.mark.parametrize("function", MODELS)
def test_export(function):
    from torch_mlir import fx

    torch.manual_seed(0)
    shape, layers = MODELS[function]
    model = type("Model", (nn.ModuleList,), {"forward": function})(layers).eval()
    for weight in model.parameters():
        nn.init.uniform_(weight, -0.4, 0.4)
    x = torch.randn(shape)
    dynamic = [{0: torch.export.Dim("batch")}] if function is swiglu else None
    module = fx.export_and_import(model, x, output_type="linalg-on-tensors", dynamic_shapes=dynamic)
    x = torch.cat([x, -x]) if dynamic else x
    got = abut.compile(str(module))(x.numpy())
    np.testing.assert_allclose(got, model(x).detach().numpy(), 1e-4, 1e-5, strict=True)

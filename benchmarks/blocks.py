"""Three model blocks at real size, in PyTorch."""

import torch
from torch import nn


def conv_bn(c_in, c_out, kernel=1, stride=1, groups=1, act=nn.ReLU):
    conv = nn.Conv2d(c_in, c_out, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(c_out), act())


def split_heads(x, heads):
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def attend(q, k, v):
    """Softmax attention on (batch, heads, time, dim), with the heads merged after."""
    weights = torch.softmax(q @ k.transpose(-1, -2) * q.shape[-1] ** -0.5, dim=-1)
    return (weights @ v).transpose(1, 2).flatten(2)


class DenseBlock(nn.Module):
    def __init__(self, channels=8, growth=4, depth=6):
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Sequential(
                nn.BatchNorm2d(width),
                nn.ReLU(),
                conv_bn(width, 4 * growth),
                nn.Conv2d(4 * growth, growth, 3, padding=1, bias=False),
            )
            for width in range(channels, channels + depth * growth, growth)
        )

    def forward(self, x):
        features = [x]
        for layer in self.layers:
            features.append(layer(torch.cat(features, dim=1)))
        return torch.cat(features, dim=1)


class C2f(nn.Module):
    def __init__(self, half=8, depth=2):
        super().__init__()
        self.enter = conv_bn(2 * half, 2 * half, act=nn.SiLU)
        self.bottlenecks = nn.ModuleList(
            nn.Sequential(*(conv_bn(half, half, 3, act=nn.SiLU) for _ in range(2)))
            for _ in range(depth)
        )
        self.leave = conv_bn((2 + depth) * half, 2 * half, act=nn.SiLU)

    def forward(self, x):
        kept, current = self.enter(x).chunk(2, dim=1)
        parts = [kept, current]
        for bottleneck in self.bottlenecks:
            current = current + bottleneck(current)
            parts.append(current)
        return self.leave(torch.cat(parts, dim=1))


class RopeAttention(nn.Module):
    def __init__(self, width=32, heads=4, past=12, new=4):
        super().__init__()
        self.width, self.heads = width, heads
        self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)
        dim = width // heads
        rates = 10000.0 ** (-torch.arange(0, dim, 2) / dim)
        angles = torch.outer(torch.arange(past, past + new), rates).repeat(1, 2)
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())

    def rope(self, x):
        low, high = x.chunk(2, dim=-1)
        return x * self.cos + torch.cat([-high, low], dim=-1) * self.sin

    def forward(self, x, past_k, past_v):
        q, k, v = (split_heads(t, self.heads) for t in self.qkv(x).split(self.width, dim=-1))
        k = torch.cat([past_k, self.rope(k)], dim=2)
        v = torch.cat([past_v, v], dim=2)
        return self.proj(attend(self.rope(q), k, v)), k, v


# name: (module, input shapes). The weights follow the inputs as further arguments.
BLOCKS = {
    "densenet_block": (DenseBlock(64, 32, 6), [(1, 64, 56, 56)]),
    "yolo_c2f": (C2f(64, 2), [(1, 128, 40, 40)]),
    "decoder_attention": (
        RopeAttention(1024, 16, 1024, 64),
        [(1, 64, 1024), (1, 16, 1024, 64), (1, 16, 1024, 64)],
    ),
}


def with_weights_as_arguments(name):
    """The block as a plain function, and the shapes of all its arguments."""
    module, shapes = BLOCKS[name]
    state = {
        key: value for key, value in module.eval().state_dict().items() if value.is_floating_point()
    }

    def function(*arguments):
        weights = dict(zip(state, arguments[len(shapes) :], strict=True))
        return torch.func.functional_call(module, weights, arguments[: len(shapes)])

    return function, [*shapes, *(tuple(value.shape) for value in state.values())]

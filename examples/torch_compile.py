"""Compiles a DenseNet block through `torch.compile`. PyTorch finds the back end by itself."""

import torch
from torch import nn


class DenseBlock(nn.Module):
    def __init__(self, channels=16, growth=8, depth=3):
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Sequential(nn.BatchNorm2d(n), nn.ReLU(), nn.Conv2d(n, growth, 3, padding=1))
            for n in range(channels, channels + depth * growth, growth)
        )

    def forward(self, x):
        for layer in self.layers:
            x = torch.cat([x, layer(x)], dim=1)
        return x


torch.manual_seed(0)
model, x = DenseBlock().eval(), torch.randn(2, 16, 14, 14)
with torch.no_grad():
    y = torch.compile(model, backend="abut")(x)
    torch.testing.assert_close(y, model(x))
print(f"{tuple(y.shape)} matches eager PyTorch")

"""Passes a JAX array in and has the result written to a PyTorch tensor, copying neither."""

from pathlib import Path

import abut
import jax.numpy as jnp
import torch

program = abut.compile(Path(__file__).with_name("scale.mlir"))
y = torch.empty(2, 4)
program(jnp.array([[1.0, 2.0], [3.0, 4.0]]), out=y)
print(y.tolist())

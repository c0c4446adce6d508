"""Upstream's faults, without abut's workarounds. If a test fails, its workaround can go."""

import subprocess
import sys

import abut
import llvmlite.binding as llvm
import numpy as np
import pytest
from abut.bridge.mlir import OPT_TOOL
from stage_programs import by_one_shot

FORWARDED_TWICE = """func.func @main(%limit: i64) -> i64 {
  %c0 = arith.constant 0 : i64
  %c4 = arith.constant 4 : i64
  %last:3 = scf.while (%n = %c0) : (i64) -> (i64, i64, i64) {
    %goes_on = arith.cmpi slt, %n, %limit : i64
    %next = scf.if %goes_on -> i64 {
      %more = arith.addi %n, %c4 : i64
      scf.yield %more : i64
    } else { scf.yield %limit : i64 }
    scf.condition(%goes_on) %n, %next, %next : i64, i64, i64
  } do { ^body(%old: i64, %first: i64, %second: i64): scf.yield %second : i64 }
  return %last#0 : i64 }"""
RANK_REDUCED = """func.func @main(%x: tensor<1x?x?xf32>, %y: tensor<1x2x1x3xf32>)
    -> tensor<1x2x1x3xf32> {
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %r = tensor.insert_slice %x into %y[0, 0, 0, 0] [1, %c2, 1, %c3] [1, 1, 1, 1]
    : tensor<1x?x?xf32> into tensor<1x2x1x3xf32>
  return %r : tensor<1x2x1x3xf32> }"""
GROWING = """func.func @main(%x: tensor<2xf32>, %n: index) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %start = tensor.cast %x : tensor<2xf32> to tensor<?xf32>
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%s = %start) -> tensor<?xf32> {
    %next = tensor.concat dim(0) %s, %s : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
    scf.yield %next : tensor<?xf32> }
  return %r : tensor<?xf32> }"""
UPDATING_MAP = """func.func @main(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %r = linalg.map ins(%x : tensor<4xf32>) outs(%y : tensor<4xf32>) (%a: f32, %old: f32) {
    %sum = arith.addf %a, %old : f32
    linalg.yield %sum : f32 }
  return %r : tensor<4xf32> }"""
NEGATIVE_DIM = """func.func @main(%x: tensor<2xf32>) -> tensor<4xf32> {
  %r = tensor.concat dim(-100000000) %x, %x : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32> }"""


def upstream(source, *flags):
    data = source if isinstance(source, bytes) else source.encode()
    return subprocess.run([OPT_TOOL, *flags], input=data, capture_output=True, timeout=60)


def test_canonicalize_forwards_the_wrong_arm_of_a_branch():
    assert abut.compile(FORWARDED_TWICE)(10) == 12
    assert abut.compile(upstream(FORWARDED_TWICE, "--canonicalize").stdout.decode())(10) != 12


def test_canonicalize_drops_the_wrong_unit_dimension():
    x = np.arange(6, dtype=np.float32).reshape(1, 2, 3)
    assert abut.compile(RANK_REDUCED)(x, -x[:, :, None]).tolist() == x[:, :, None].tolist()
    assert b"error" in upstream(RANK_REDUCED, "--canonicalize").stderr


def test_canonicalize_pins_the_size_that_a_loop_starts_with():
    assert b"-> (tensor<2xf32>)" in upstream(GROWING, "--canonicalize").stdout


def test_one_shot_does_not_copy_what_a_map_reads_of_its_destination():
    buffers = by_one_shot(UPDATING_MAP)
    assert "memref.alloc" in buffers
    assert "copy" not in buffers


def test_the_verifier_crashes_on_a_negative_dim():
    assert upstream(NEGATIVE_DIM).returncode < 0


def test_the_reader_crashes_on_some_corrupt_bytecode():
    bytecode = upstream(GROWING, "--emit-bytecode").stdout
    corrupt = (bytecode[:i] + b"\xff" + bytecode[i + 1 :] for i in range(len(bytecode)))
    assert any(upstream(each).returncode < 0 for each in corrupt)


def test_llvmlite_cannot_read_the_newer_float_literals():
    with pytest.raises(RuntimeError):
        llvm.parse_assembly("@x = global float f0x3DCCCCCD")


def test_registering_the_torch_dialect_leaves_out_torch_c():
    script = """if True:
        from torch_mlir import ir
        from torch_mlir.dialects import torch
        torch.register_dialect(context := ir.Context())
        print(context.is_registered_operation("torch_c.to_builtin_tensor"))"""
    assert subprocess.check_output([sys.executable, "-P", "-c", script]).strip() == b"False"

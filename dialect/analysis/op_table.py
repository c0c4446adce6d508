"""The one table of what ops view, write and forward. It goes by name, so it serves both IRs.

An op without a row may do anything. The checker of buffers does not read this table, so that a
mistake here cannot hide from it.
"""

from __future__ import annotations

from enum import Flag, auto

MATERIALIZE = "bufferization.materialize_in_destination"


class Does(Flag):
    VIEW = auto()
    """The result is a strided view of the first operand. A tensor is copied where it cannot be."""
    ALIAS = auto()
    """The result lies in the memory of the first operand, but is more than a strided view."""
    RESHAPE = auto()
    """The result has all the elements of the first operand, in order, by a static grouping."""
    SLICE = auto()
    """Each result is a box of the first operand."""
    KEEP_SHAPE = auto()
    """The result has the extents of the first operand."""
    INSPECT = auto()
    """It asks for extents, strides or an address, and reads no element."""
    READ = auto()
    """It gives elements of the first operand as a scalar or a vector."""
    WRITE = auto()
    """It writes to its second operand, which a tensor result starts from."""
    UPDATE = auto()
    """It writes a part of that operand, in place at any strides, and keeps the rest."""
    REPLACE = auto()
    """It sets all of that operand, at any strides, and reads none of it."""
    INSERT = auto()
    """It copies its first operand to a box of the second."""
    ASSEMBLE = auto()
    """The result is made of boxes that its operands fill."""
    ALLOCATE = auto()
    """The result is new storage, which no operand shares."""
    BRANCH = auto()
    """The results are what one of its regions yields."""
    LOOP = auto()
    """It carries values from each run of its body to the next, and then to its results."""
    EXIT = auto()
    """It ends a region, and forwards its operands."""


_ON_TENSORS = {
    "abut.concat": Does.ASSEMBLE,
    "abut.split": Does.VIEW | Does.SLICE,
    MATERIALIZE: Does.WRITE | Does.INSERT,
    "bufferization.to_buffer": Does.KEEP_SHAPE,
    "linalg.pack": Does.WRITE | Does.REPLACE,
    "linalg.softmax": Does.WRITE | Does.REPLACE,
    "linalg.unpack": Does.WRITE | Does.REPLACE,
    "quant.dcast": Does.KEEP_SHAPE,
    "quant.qcast": Does.KEEP_SHAPE,
    "quant.scast": Does.KEEP_SHAPE,
    "tensor.bitcast": Does.KEEP_SHAPE,
    "tensor.cast": Does.VIEW | Does.RESHAPE | Does.KEEP_SHAPE,
    "tensor.collapse_shape": Does.VIEW | Does.RESHAPE,
    "tensor.dim": Does.INSPECT,
    "tensor.empty": Does.ALLOCATE,
    "tensor.expand_shape": Does.VIEW | Does.RESHAPE,
    "tensor.extract": Does.READ,
    "tensor.extract_slice": Does.VIEW | Does.SLICE,
    "tensor.generate": Does.ALLOCATE,
    "tensor.insert": Does.WRITE | Does.UPDATE,
    "tensor.insert_slice": Does.WRITE | Does.UPDATE | Does.INSERT,
    "tensor.pad": Does.ASSEMBLE,
    "tensor.parallel_insert_slice": Does.WRITE | Does.INSERT,
    "tensor.reshape": Does.VIEW,
    "tensor.splat": Does.ALLOCATE,
    "vector.transfer_read": Does.READ,
    "vector.transfer_write": Does.WRITE | Does.UPDATE,
}
_ON_MEMREFS = {
    "bufferization.to_tensor": Does.KEEP_SHAPE,
    "memref.alloc": Does.ALLOCATE,
    "memref.alloca": Does.ALLOCATE,
    "memref.assume_alignment": Does.ALIAS,
    "memref.cast": Does.VIEW | Does.RESHAPE | Does.KEEP_SHAPE,
    "memref.collapse_shape": Does.VIEW | Does.RESHAPE,
    "memref.dim": Does.INSPECT,
    "memref.expand_shape": Does.VIEW | Does.RESHAPE,
    "memref.extract_aligned_pointer_as_index": Does.INSPECT,
    "memref.extract_strided_metadata": Does.INSPECT | Does.ALIAS,
    "memref.load": Does.READ,
    "memref.memory_space_cast": Does.ALIAS,
    "memref.reinterpret_cast": Does.VIEW,
    "memref.reshape": Does.ALIAS,
    "memref.subview": Does.VIEW | Does.SLICE,
    "memref.transpose": Does.VIEW,
    "memref.view": Does.ALIAS,
}
_CONTROL = {
    "func.return": Does.EXIT,
    "scf.condition": Does.EXIT,
    "scf.for": Does.LOOP,
    "scf.forall": Does.LOOP,
    "scf.if": Does.BRANCH,
    "scf.index_switch": Does.BRANCH,
    "scf.while": Does.LOOP,
    "scf.yield": Does.EXIT,
}


def _that(does: Does, rows: dict[str, Does]) -> tuple[str, ...]:
    """The names in `rows` that do any of `does`."""
    return tuple(name for name, row in rows.items() if row & does)


VIEWS = _that(Does.VIEW, _ON_TENSORS)
RESHAPES = _that(Does.RESHAPE, _ON_TENSORS)
SLICES = _that(Does.SLICE, _ON_TENSORS)
READS = _that(Does.READ, _ON_TENSORS)
WRITES = _that(Does.WRITE, _ON_TENSORS)
UPDATES = _that(Does.UPDATE, _ON_TENSORS)
REPLACEMENTS = _that(Does.REPLACE, _ON_TENSORS)
INSERTIONS = _that(Does.INSERT, _ON_TENSORS)
ASSEMBLIES = _that(Does.ASSEMBLE, _ON_TENSORS)
ALLOCATIONS = _that(Does.ALLOCATE, _ON_TENSORS)

MEMREF_VIEWS = _that(Does.VIEW, _ON_MEMREFS)
MEMREF_ALIASES = _that(Does.VIEW | Does.ALIAS, _ON_MEMREFS)
MEMREF_RESHAPES = _that(Does.RESHAPE, _ON_MEMREFS)
MEMREF_READS = _that(Does.READ | Does.INSPECT, _ON_MEMREFS)
MEMREF_ALLOCATIONS = _that(Does.ALLOCATE, _ON_MEMREFS)

SAME_SHAPE = _that(Does.KEEP_SHAPE, _ON_TENSORS | _ON_MEMREFS)
INSPECTIONS = _that(Does.INSPECT, _ON_TENSORS | _ON_MEMREFS)

BRANCHES = _that(Does.BRANCH, _CONTROL)
LOOPS = _that(Does.LOOP, _CONTROL)
EXITS = _that(Does.EXIT, _CONTROL)

SCALAR_DIALECTS = ("arith.", "complex.", "index.", "math.")
"""The ops of these only compute: they touch no memory, and have no regions."""

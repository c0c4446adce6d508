"""Machine code reaches its constants wherever the process has room for them."""

from calling import run_python

FRAGMENTED = """
import ctypes, mmap, abut, numpy as np

def scaled(factor):
    return abut.compile(f'''func.func @main(%x: tensor<64xf32>) -> tensor<64xf32> {{
      %factor = arith.constant dense<{factor}> : tensor<64xf32>
      %r = arith.mulf %x, %factor : tensor<64xf32>
      return %r : tensor<64xf32> }}''')

kept, libc = [scaled(0.5)], ctypes.CDLL(None)
libc.mmap.restype, libc.mmap.argtypes = ctypes.c_ssize_t, [ctypes.c_ssize_t] * 6
reserve = lambda size: libc.mmap(0, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
start = reserve(64 << 32)
while reserve(mmap.PAGESIZE) > start:  # This fills each hole that would be used first.
    pass
for i in range(1, 64):
    libc.munmap(ctypes.c_ssize_t(start + (i << 32)), mmap.PAGESIZE)
kept += [scaled(factor + 0.5) for factor in range(1, 4)]
print([float(program(np.ones(64, np.float32))[0]) for program in kept])
"""


def test_a_program_links_where_free_pages_lie_gigabytes_apart():
    assert run_python(FRAGMENTED).strip() == "[0.5, 1.5, 2.5, 3.5]"

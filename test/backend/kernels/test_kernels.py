import abut
import kernel_programs
import numpy as np
import product_programs
import pytest


@pytest.mark.parametrize("seed", range(60))
def test_tuned_kernels_match_numpy(seed):
    kernel_programs.check(seed)


@pytest.mark.parametrize("backend", ["reference", "native-unplaced", "native-unfused"])
@pytest.mark.parametrize("seed", range(5))
def test_other_back_ends_match_numpy(seed, backend):
    kernel_programs.check(seed, backend)


@pytest.mark.parametrize("seed", range(40))
def test_products_match_numpy(seed):
    product_programs.check(seed)


def test_each_lane_follows_its_own_running_index():
    program = abut.compile("""
    #map = affine_map<(i, step) -> (i)>
    #s = affine_map<(i, step) -> (step)>
    !t = tensor<40xi64>
    func.func @main(%next: !t, %start: !t, %steps: tensor<30xi64>) -> !t {
      %r = linalg.generic {indexing_maps = [#s, #map], iterator_types = ["parallel", "reduction"]}
          ins(%steps : tensor<30xi64>) outs(%start : !t) {
      ^bb0(%unused: i64, %at: i64):
        %index = arith.index_cast %at : i64 to index
        %found = tensor.extract %next[%index] : !t
        linalg.yield %found : i64
      } -> !t
      return %r : !t
    }""")
    following, start = np.random.default_rng(0).permutation(40), np.arange(40)
    wanted = start
    for _ in range(30):
        wanted = following[wanted]
    np.testing.assert_array_equal(program(following, start, np.zeros(30, np.int64)), wanted)

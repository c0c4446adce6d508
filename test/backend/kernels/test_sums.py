"""A long sum of floats is about as accurate as a pairwise one, in each kind of kernel."""

import numpy as np
import pytest
from calling import compiled, tensor_type

LONG = 150_001
SUMS = [
    "k->",
    "ak->a",
    "kc->c",
    "kat->a",
    "tak->a",
    "mk,kc->mc",
    "mk,ck->mc",
    "ak,kc->ac",
    "ak,ck->ac",
]
SIZES = {"a": 2, "t": 9, "m": 7, "c": 16}


def einsums(formulas, terms, element="f32"):
    """A function with one result for each formula. The loop k has `terms` iterations."""
    sizes, arguments, lines, types = SIZES | {"k": terms}, [], [], []
    for n, formula in enumerate(formulas):
        *inputs, output = formula.replace("->", ",").split(",")
        loops = list(dict.fromkeys(output + "".join(inputs)))
        *sources, result = (tensor_type([sizes[d] for d in x], element) for x in (*inputs, output))
        names = [f"%x{n}_{i}" for i in range(len(inputs))]
        maps = [f"affine_map<({', '.join(loops)}) -> ({', '.join(x)})>" for x in (*inputs, output)]
        kinds = ['"parallel"' if d in output else '"reduction"' for d in loops]
        scalars = "".join(f"%t{i}: {element}, " for i in range(len(inputs)))
        lines.append(f"""%z{n} = abut.zeros : () -> {result}
          %r{n} = linalg.generic {{indexing_maps = [{", ".join(maps)}],
                                   iterator_types = [{", ".join(kinds)}]}}
              ins({", ".join(names)} : {", ".join(sources)}) outs(%z{n} : {result}) {{
          ^body({scalars}%sum: {element}):
            %p = arith.mulf %t0, %t{len(inputs) - 1} : {element}
            %s = arith.addf %sum, {"%p" if inputs[1:] else "%t0"} : {element}
            linalg.yield %s : {element}
          }} -> {result}""")
        arguments += map("{}: {}".format, names, sources)
        types.append(result)
    results, listed = ", ".join(f"%r{n}" for n in range(len(formulas))), ", ".join(types)
    body = "\n".join([*lines, f"return {results} : {listed}"])
    return f"func.func @main({', '.join(arguments)}) -> ({listed}) {{\n{body}\n}}"


def operands(formula, terms, value, dtype=np.float32):
    sizes = SIZES | {"k": terms}
    inputs = formula.partition("->")[0].split(",")
    return [np.full([sizes[d] for d in each], value, dtype) for each in inputs]


def check(program, arrays, tolerance):
    results = program(*(x for each in arrays for x in each))
    for formula, inputs, got in zip(SUMS, arrays, results, strict=True):
        wanted = np.einsum(formula, *(x.astype(np.float64) for x in inputs))
        np.testing.assert_allclose(got, wanted, rtol=tolerance, err_msg=formula)


@pytest.mark.parametrize(
    ("terms", "options"), [(LONG, {}), (None, {}), (None, {"backend": "reference"})]
)
def test_error_does_not_grow_with_the_length(terms, options):
    """Added one after another, these terms are off by 1e-3."""
    arrays = [operands(formula, LONG, 0.1) for formula in SUMS]
    check(compiled(einsums(SUMS, terms), **options), arrays, 8e-6)


@pytest.mark.parametrize("terms", [0, 1, 256, 513, 9000])
def test_each_term_counts_once(terms):
    arrays = [operands(formula, terms, 3) for formula in SUMS]
    check(compiled(einsums(SUMS, None)), arrays, 0)


@pytest.mark.parametrize("special", [np.inf, np.nan])
def test_infinity_and_nan_outlast_later_blocks(special):
    arrays = [operands(formula, 9000, 1) for formula in SUMS]
    for first, *_ in arrays:
        first.flat[0] = special
    check(compiled(einsums(SUMS, None)), arrays, 0)


def test_doubles_are_summed_in_blocks_and_halves_step_by_step():
    (x,) = operands("kc->c", LONG, 0.1, np.float64)
    np.testing.assert_allclose(compiled(einsums(["kc->c"], LONG, "f64"))(x), LONG * 0.1, rtol=2e-14)
    (x,) = operands("kc->c", 3000, 1, np.float16)
    np.testing.assert_array_equal(compiled(einsums(["kc->c"], 3000, "f16"))(x), 2048)

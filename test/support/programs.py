"""Seeded random programs that share, join, cut and overwrite tensors, with numpy's results.

`python test/support/programs.py FIRST COUNT [BACKEND]` runs those seeds and names failures. A
program also fails if the checker does not prove it.
"""

import os
import random
import re
import sys
from dataclasses import dataclass

import abut
import numpy as np
from generator.blocks import DTYPES, names, types
from generator.changing import Changing
from guard_pages import guarded, guarded_workspaces
from staging import proved

ANNOTATIONS = ["", "", " {bufferization.writable = true}"]
INLINING = ["", " attributes {no_inline}"]
MAX_EXACT = {"f32": 2**24, "f16": 2**11, "bf16": 2**8}
"""Whole numbers up to these are exact, so that their sums do not depend on the order."""


@dataclass
class Case:
    text: str
    inputs: list
    expected: list


class Generator(Changing):
    def grow(self, count):
        weights = {self.concat: 7, self.split: 3, self.elementwise: 4, self.reshape: 3}
        weights |= dict.fromkeys([self.pad, self.insertions, self.matmul], 2)
        weights |= dict.fromkeys([self.stack, self.slice, self.fill, self.cast, self.insert], 1)
        weights |= dict.fromkeys([self.transpose, self.reduce, self.convolve, self.squeezed_box], 1)
        if self.depth < 2:
            weights |= {self.loop: 2, self.branch: 1, self.call: 1, self.changing: 4}
            weights |= {self.forwarding_loop: 0.5}
        for add in self.random.choices(list(weights), list(weights.values()), k=count):
            add()

    def returns(self, most):
        """Most values that nothing else uses, and at times one that is used or returned already."""
        used = {operand for _, _, operands in self.scope.steps for operand in operands}
        values = [value for value in self.scope.values if value not in used][-most:]
        values += [self.any() for _ in range(self.random.randint(not values, 2))]
        values += self.scope.changing[-2:] if self.depth == 0 else []
        self.scope.lines.append(f"return {names(values)} : {types(values)}")
        return values

    def case(self):
        self.grow(self.random.randint(2, 6))
        results = self.returns(4)
        self.scope.run(self.arrays)
        main = f"func.func @main({names(self.signature)}) -> ({types(results)})"
        return Case(
            f"{''.join(self.functions)}{main} {{\n{self.scope.text}}}\n",
            [self.exported(argument) for argument in self.arguments],
            [self.exported(result) for result in results],
        )


def generate(seed, static=False):
    """With `static`, the program is straight-line code without dynamic extents."""
    element = random.Random(-seed).choice(["f32", "f32", *DTYPES])
    generator = Generator(seed, element, static)
    with np.errstate(all="ignore"):
        case = generator.case()
    is_exact = element not in MAX_EXACT or generator.largest <= MAX_EXACT[element]
    return case if is_exact else Generator(seed, "i32", static).case()


def check(case, backend="native"):
    """Calls twice, since the second call finds the first one's data in the workspace."""
    program = abut.compile(case.text, backend=backend, cache=False)
    ends = random.Random(case.text).sample([True, False], 2)
    for at_end in ends:
        inputs = [guarded(each, at_end) if each.ndim else each for each in case.inputs]
        with guarded_workspaces(at_end):
            results = program(*inputs)
        results = results if isinstance(results, tuple) else [results]
        for found, wanted in zip([*results, *inputs], [*case.expected, *case.inputs], strict=True):
            np.testing.assert_array_equal(found, wanted, strict=True)


def prove(case):
    """The checker must prove all of what abut makes as a stage, with and without annotations."""
    chance = random.Random(case.text)
    head, _, rest = case.text.partition("@main")
    head = re.sub(r"(?m)^func.*(?= {$)", lambda line: line[0] + chance.choice(INLINING), head)
    signature, _, body = rest.partition(") -> ")
    signature = re.sub("tensor<.*?>", lambda type: type[0] + chance.choice(ANNOTATIONS), signature)
    options = {each: chance.random() < 0.5 for each in ("deallocate", "arena", "out_params")}
    proved(f"{head}@main{signature}) -> {body}", **options)


def main(first, count, backend="native"):
    os.environ["ABUT_CHECK_BUFFERS"] = "1"
    failed = []
    for seed in range(int(first), int(first) + int(count)):
        print(f"\rseed {seed}", end="", file=sys.stderr, flush=True)
        try:
            prove(case := generate(seed))
            check(case, backend)
        except Exception as error:
            failed.append(seed)
            print(f"\nseed {seed}: {type(error).__name__}: {str(error).strip()[:400]}", flush=True)
    print(f"\n{len(failed)} of {count} programs failed", *failed)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

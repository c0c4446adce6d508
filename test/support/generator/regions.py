"""Loops, branches and calls whose values keep their shape."""

from contextlib import contextmanager

import numpy as np

from .blocks import Scope, names, types
from .ops import Ops


class Regions(Ops):
    @contextmanager
    def nested(self, values, is_entry):
        outer, self.scope = self.scope, Scope(values, is_entry=is_entry)
        self.depth += 1
        yield self.scope
        self.scope, self.depth = outer, self.depth - 1

    def yields(self, models):
        """Ends a block with values like `models`: the same one twice, or halves joined again."""
        values = []
        for model in models:
            axis = self.random.randrange(model.rank)
            if model.shape[axis] > 1 and self.chance(0.5):
                size = self.random.randrange(1, model.shape[axis])
                source = self.pick(lambda value, shape=model.shape: value.shape == shape)
                parts = self.cut(source or model, axis, [size, model.shape[axis] - size])
                self.join([self.elementwise(part) for part in parts[::-1]], axis)
            twins = [value for value in values if value.shape == model.shape]
            value = twins[0] if twins and self.chance(0.4) else self.operand(model.shape)
            values.append(self.retyped(value, model.dynamic))
        return values

    def models(self):
        first = self.any()
        second = self.operand(first.shape) if self.chance(0.5) else self.any()
        return [first, second][: self.random.randint(1, 2)]

    def evaluate(self, scope, parameters, arrays, results):
        self.arrays.update(zip(parameters, arrays, strict=True))
        scope.run(self.arrays)
        return [self.arrays[result] for result in results]

    def loop(self):
        starts, trips = self.models(), self.random.choice([0, 1, 2, 3, 3])
        carried, results = ([self.value(v.shape, v.dynamic) for v in starts] for _ in range(2))

        def body(counter):
            self.scope.values += carried
            self.grow(self.random.randint(0, 2))
            return self.yields(carried)

        self.repeat(trips, starts, carried, results, body)

    def free_index(self, number):
        """One that no check ties to an extent, so that every way can be taken."""
        if self.scope.is_entry and self.chance(0.7):
            return self.parameter(self.name(), "index", np.int64(number))
        return self.scalar(f"arith.constant {number} : index")

    def repeat(self, trips, starts, carried, results, fill_body):
        """An `scf.for` or an `scf.while`. `fill_body(counter)` gives what it yields."""
        zero, one = (self.scalar(f"arith.constant {n} : index") for n in (0, 1))
        end, counter, is_for = self.free_index(trips), self.name(), self.chance(0.65)
        with self.nested(list(self.scope.values), self.scope.is_entry) as body:
            yielded = fill_body(counter)
            following = [] if is_for else [self.scalar(f"arith.addi {counter}, {one} : index")]
            listed = types(yielded) + ", index" * (not is_for)
            body.lines.append(f"scf.yield {names([*yielded, *following])} : {listed}")

        def run(*arrays):
            for trip in range(trips):
                arrays = self.evaluate(body, [counter, *carried], [trip, *arrays], yielded)
            return list(arrays)

        if is_for:
            pairs = names(map("{} = {}".format, carried, starts))
            text = f"scf.for {counter} = {zero} to {end} step {one} iter_args({pairs})"
            return self.emit(results, f"{text} -> ({listed}) {{\n{body.text}}}", run, *starts)
        *tested, test = (self.name() for _ in range(len(starts) + 2))
        text = (
            f"scf.while ({names(map('{} = {}'.format, tested, [*starts, zero]))})"
            f" : ({listed}) -> ({listed}) {{\n"
            f"  {test} = arith.cmpi slt, {tested[-1]}, {end} : index\n"
            f"  scf.condition({test}) {names(tested)} : {listed}\n}} do {{\n"
            f"^bb0({names(f'{each}: {each.type}' for each in carried)}, {counter}: index):\n"
        )
        return self.emit(results, f"{text}{body.text}}}", run, *starts, extra=[self.name()])

    def forwarding_loop(self):
        """An `scf.while` that forwards a branch's result twice, and whose body takes the second."""
        start, trips = self.any(), self.random.randint(0, 3)
        other = self.retyped(self.operand(start.shape), start.dynamic)
        carried, *results = (self.value(start.shape, start.dynamic) for _ in range(4))
        zero, one = (self.scalar(f"arith.constant {n} : index") for n in (0, 1))
        end, type, listed = self.free_index(trips), start.type, f"{types(results)}, index"
        counter, test, chosen, following, *passed = (self.name() for _ in range(8))
        with self.nested([*self.scope.values, carried], self.scope.is_entry) as arm:
            new = self.retyped(self.elementwise(carried), start.dynamic)
        text = f"""scf.while ({carried} = {start}, {counter} = {zero}) : ({type}, index)
            -> ({listed}) {{
          {test} = arith.cmpi slt, {counter}, {end} : index
          {chosen} = scf.if {test} -> {type} {{\n{arm.text} scf.yield {new} : {type}
          }} else {{ scf.yield {other} : {type} }}
          scf.condition({test}) {carried}, {chosen}, {chosen}, {counter} : {listed}
        }} do {{ ^bb0({names(f"{each}: {type}" for each in passed[:3])}, {passed[3]}: index):
          {following} = arith.addi {passed[3]}, {one} : index
          scf.yield {passed[2]}, {following} : {type}, index
        }}"""

        def run(array, last):
            for _ in range(trips):
                (array,) = self.evaluate(arm, [carried], [array], [new])
            return [array, last, last]

        self.emit(results, text, run, start, other, extra=[self.name()])

    def branch(self):
        models = self.models()

        def arm():
            self.grow(self.random.randint(0, 2))
            return self.yields(models)

        self.choose([self.value(model.shape, model.dynamic) for model in models], arm)

    def choose(self, results, fill_arm, counter=None):
        """An `scf.if` or an `scf.index_switch`, which may depend on the `counter` of a loop."""
        count, arms = self.random.choice([2, 2, 2, 3]), []
        taken = self.random.randrange(count)
        if counter:
            modulus = self.scalar(f"arith.constant {count} : index")
            index = self.scalar(f"arith.remui {counter}, {modulus} : index")
        else:
            index = self.free_index(taken)
        for _ in range(count):
            with self.nested(list(self.scope.values), self.scope.is_entry) as arm:
                yielded = fill_arm()
                arm.lines.append(f"scf.yield {names(yielded)} : {types(yielded)}")
                arms.append((arm, yielded))
        first, *others = (f"{{\n{arm.text}}}" for arm, _ in arms)
        if count == 2:
            zero = self.scalar("arith.constant 0 : index")
            condition = self.scalar(f"arith.cmpi eq, {index}, {zero} : index")
            text = f"scf.if {condition} -> ({types(results)}) {first} else {others[0]}"
        else:
            text = f"scf.index_switch {index} -> {types(results)}\n"
            text += f"case 0 {first}\ncase 1 {others[0]}\ndefault {others[1]}"

        def run():
            arm, yielded = arms[self.arrays[counter] % count if counter else taken]
            return self.evaluate(arm, [], [], yielded)

        return self.emit(results, text, run)

    def call(self):
        models = self.models()
        parameters = [self.value(model.shape, model.dynamic) for model in models]
        with self.nested(list(parameters), is_entry=False) as body:
            self.grow(self.random.randint(1, 2))
            returned = self.returns(2)
        name = f"@helper{len(self.functions)}"
        signature = names(f"{each}: {each.type}" for each in parameters)
        self.functions.append(
            f"func.func private {name}({signature}) -> ({types(returned)}) {{\n{body.text}}}\n"
        )
        for _ in range(self.random.randint(1, 2)):
            given = [self.retyped(self.operand(each.shape), each.dynamic) for each in parameters]
            self.emit(
                [self.value(each.shape, each.dynamic) for each in returned],
                f"func.call {name}({names(given)}) : ({types(given)}) -> ({types(returned)})",
                lambda *arrays: self.evaluate(body, parameters, arrays, returned),
                *given,
            )

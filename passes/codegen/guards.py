"""Makes every way to fail a check that returns to the caller, where LLVM would trap or abort."""

from __future__ import annotations

from ...bridge.mlir import create, defining_op, find_ops, ir, ops_in, ops_named, position_of
from ...bridge.registration import with_plain_names
from ...dialect.diagnostics import Error
from ...dialect.ops import CheckOp
from .frame import CHECK, Signature

_SIGNED_DIVISIONS = ("arith.divsi", "arith.remsi", "arith.ceildivsi", "arith.floordivsi")
_DIVISIONS = (*_SIGNED_DIVISIONS, "arith.divui", "arith.remui", "arith.ceildivui")
_NOT_EQUAL, _UNSIGNED_LESS = "1 : i64", "6 : i64"


class Guards:
    def __init__(self, frame: ir.Value, signature: Signature):
        self.frame, self.signature = frame, signature

    def insert(self, function: ir.Operation) -> None:
        guarded = ("cf.assert", "memref.load", "memref.store", "math.ipowi", *_DIVISIONS)
        for op in find_ops(
            function, lambda name: name in guarded or name.startswith("abut_ir.check")
        ):
            with ir.InsertionPoint(op), op.location:
                if op.name in _DIVISIONS:
                    self.guard_division(op)
                elif op.name == "math.ipowi":
                    self.guard_power(op)
                elif op.name.startswith("memref."):
                    self.guard_access(op)
                else:
                    is_own = with_plain_names(op.name) == CheckOp.name
                    message = op.attributes["message" if is_own else "msg"].value_bytes.decode(
                        errors="replace"
                    )
                    message = (
                        message if is_own else f"assertion failed: {message.replace('{}', '{ }')}"
                    )
                    self.require(op, op.operands[0], message, *list(op.operands)[1:])
                    op.erase()

    def require(
        self, op: ir.Operation, condition: ir.Value, message: str, *shown: ir.Value
    ) -> None:
        number = self.signature.new_failure(message, position_of(op.location))
        values = [create("arith.index_cast", [value], ["i64"]).result for value in shown]
        values += [_constant(0, "i64")] * (CheckOp.MAX_VALUES - len(shown))
        call(CHECK, self.frame, condition, _constant(number, "i64"), *values)

    def guard_access(self, op: ir.Operation) -> None:
        memref, *indices = list(op.operands)[op.name == "memref.store" :]
        for d, index in enumerate(indices):
            if memref.type.is_dynamic_dim(d):
                extent = create("memref.dim", [memref, _constant(d, "index")], ["index"]).result
            else:
                extent = _constant(memref.type.shape[d], "index")
            message = f"index {{}} is out of bounds in dimension {d}, which has size {{}}"
            self.require(op, _compare(index, _UNSIGNED_LESS, extent), message, index, extent)

    def guard_division(self, op: ir.Operation) -> None:
        dividend, divisor = op.operands
        source, type = defining_op(divisor), divisor.type
        is_constant = source is not None and source.name == "arith.constant"
        if is_constant and getattr(source.attributes["value"], "value", 0) > 0:
            return
        if isinstance(type, ir.ShapedType):
            raise Error(f"{op.name} on {type} is not supported", position_of(op.location))
        self.require(
            op, _compare(divisor, _NOT_EQUAL, _constant(0, type)), "integer division by zero"
        )
        if op.name in _SIGNED_DIVISIONS:
            least = _constant(-(2 ** (getattr(type, "width", 64) - 1)), type)
            fits = [
                _compare(dividend, _NOT_EQUAL, least),
                _compare(divisor, _NOT_EQUAL, _constant(-1, type)),
            ]
            message = f"integer division overflows: the least {type} is divided by -1"
            self.require(op, create("arith.ori", fits, ["i1"]).result, message)

    def guard_power(self, op: ir.Operation) -> None:
        base, power = op.operands
        zero = _constant(0, base.type)
        defined = [_compare(base, _NOT_EQUAL, zero), _compare(power, "5 : i64", zero)]
        message = "integer division by zero: 0 is raised to a negative power"
        self.require(op, create("arith.ori", defined, ["i1"]).result, message)


def _constant(value: int, type: object) -> ir.Value:
    return create("arith.constant", [], [type], value=f"{value} : {type}").result


def _compare(left: ir.Value, predicate: str, right: ir.Value) -> ir.Value:
    return create("arith.cmpi", [left, right], ["i1"], predicate=predicate).result


def call(function: str, *arguments: ir.Value) -> None:
    segments = f"array<i32: {len(arguments)}, 0>"
    create(
        "llvm.call",
        arguments,
        callee=f"@{function}",
        op_bundle_sizes="array<i32>",
        operandSegmentSizes=segments,
    )


def is_check(op: ir.Operation) -> bool:
    callee = op.attributes.get("callee") if op.name == "llvm.call" else None
    return callee is not None and callee.value == CHECK


def expand_checks(module: ir.Module) -> None:
    """Splits the block at each check, and leaves the function if it fails."""
    checks = [op for op in ops_named(module, "llvm.call") if is_check(op)]
    segments = {"operandSegmentSizes": ir.Attribute.parse("array<i32: 1, 0, 0>")}
    for block in dict.fromkeys(check.block for check in checks):
        current, is_llvm = block, block.owner.operation.name == "llvm.func"
        for op in ops_in(block):
            if not is_check(op):
                if current is not block:
                    current.append(op)
                continue
            frame, holds, *report = op.operands
            rest, failure = current.create_after(), block.region.blocks.append()
            with op.location, ir.InsertionPoint(failure):
                call("abut_fail", frame, *report)
                create("llvm.return" if is_llvm else "func.return")
            branch = ir.Operation.create(
                "cf.cond_br", [], [holds], segments, [rest, failure], ip=ir.InsertionPoint(op)
            )
            if current is not block:
                current.append(branch)
            op.erase()
            current = rest

"""The heap of a frame. Each block is in a list or belongs to a state, so a failure leaks none."""

from __future__ import annotations

from ...core.polynomial import Poly
from ...core.signature import CACHE_LINE, Word
from ..kernels.emit.code import FRAME, POINTER
from .frame_code import THE_FRAME, WORD, FrameCode, SupportFunction

# A block goes by the address of its data. These words lie before that, in one cache line.
NEXT = -CACHE_LINE
LINK = NEXT + WORD
"""The address of the word that points to the block."""
BYTES = LINK + WORD
IS_MAPPED = BYTES + WORD
"""Whether the block has pages of its own, and is not from `malloc`."""

_DECLARATIONS = f"""
llvm.func @posix_memalign({POINTER}, i64, i64) -> i32
llvm.func @free({POINTER})
"""


def in_use(f: FrameCode) -> Poly:
    """The address of the list of the blocks that this call uses."""
    return f.address(FRAME) + WORD * Word.HEAP


def spare(f: FrameCode, word: Word) -> Poly:
    """The address of the idle or the spent list, which a step borrows from another frame."""
    lender = f[Word.LENDER]
    return f.select(f.compare(lender, "ne", 0), lender, f.address(FRAME)) + WORD * word


def push(f: FrameCode, blocks: Poly, block: Poly) -> None:
    _link(f, block + NEXT, f.peek(blocks))
    _link(f, blocks, block)


def unlink(f: FrameCode, block: Poly) -> None:
    """Takes a block out of its list, so that it outlasts the call."""
    _link(f, f.peek(block + LINK), f.peek(block + NEXT))


def _link(f: FrameCode, link: Poly, block: Poly) -> None:
    f.poke(link, block)
    with f.when(f.compare(block, "ne", 0)):
        f.poke(block + LINK, link)


def _discard() -> str:
    """Gives a block that is in no list back to the system."""
    f = SupportFunction("abut_discard", "block")
    (block,) = f.parameters
    with f.leaving_if(f.compare(f.peek(block + IS_MAPPED), "ne", 0)):
        f.call("abut_unmap", block)
    f.call("free", (f.at(block - CACHE_LINE), POINTER))
    return f.finished()


def _trim() -> str:
    """Discards the blocks of a list that have at least `low` and fewer than `high` bytes."""
    f = SupportFunction("abut_trim", "blocks", "low", "high")
    blocks, low, high = f.parameters
    with f.until_zero(f.peek(blocks)) as now:
        block, now[0] = now[0], f.peek(now[0] + NEXT)
        with f.when(f.compare(f.peek(block + BYTES) - low, "ult", high - low)):
            unlink(f, block)
            f.call("abut_discard", block)
    return f.finished()


def _allocate() -> str:
    """Gives a block, or 0.

    Sizes are rounded up to a power of two, or one and a half times one, and an idle block of that
    size is used again. So a warm call, or a loop, seldom asks the system.
    """
    f = SupportFunction("abut_allocate", FRAME, "bytes")
    needed, idle = f.parameters[0] + CACHE_LINE, spare(f, Word.IDLE)
    flag = "<{is_zero_poison = false}> "
    leading = Poly.of(f.intrinsic("ctlz", "i64", (f.integer(needed), "i64"), attributes=flag))
    unit = Poly.of(f.op("shl", "i64", f.integer(1), f.integer(-leading + 62)))
    size = f.ceiling(needed, unit) * unit - CACHE_LINE
    with f.until_zero(f.peek(idle)) as now:
        with f.leaving_if(f.compare(f.peek(now[0] + BYTES), "eq", size), now[0]):
            unlink(f, now[0])
            push(f, in_use(f), now[0])
        now[0] = f.peek(now[0] + NEXT)
    # Blocks that are a little smaller are likely to have been outgrown.
    f.call("abut_trim", idle, f.quotient(size - CACHE_LINE, 2), size)
    start = f.variable(0)
    arguments = (f.at(start), POINTER), CACHE_LINE, size + CACHE_LINE
    f.leave_if(f.compare(f.ask("posix_memalign", *arguments, result="i32"), "ne", 0), 0)
    block = f.peek(start) + CACHE_LINE
    f.poke(block + BYTES, size)
    f.poke(block + IS_MAPPED, 0)
    push(f, in_use(f), block)
    return f.finished(block)


def _free() -> str:
    """Makes a block that is in use idle. Mapped pages are only for states, so they go."""
    f = SupportFunction("abut_free", FRAME, "block")
    (block,) = f.parameters
    unlink(f, block)
    with f.leaving_if(f.compare(f.peek(block + IS_MAPPED), "ne", 0)):
        f.call("abut_unmap", block)
    push(f, spare(f, Word.IDLE), block)
    return f.finished()


def _release() -> str:
    """Ends a call: the blocks that are still in use become idle."""
    f = SupportFunction("abut_release", FRAME)
    with f.until_zero(f[Word.HEAP]) as now:
        f.call("abut_free", THE_FRAME, now[0])
        now[0] = f[Word.HEAP]
    return f.finished()


def _tidy() -> str:
    """Gives the blocks that the frame keeps for later back to the system."""
    f = SupportFunction("abut_tidy", FRAME)
    for word in (Word.IDLE, Word.SPENT):
        f.call("abut_trim", f.address(FRAME) + WORD * word, 0, -1)
    return f.finished()


def _close() -> str:
    """Gives a frame's memory back to the system, but for that of its states."""
    f = SupportFunction("abut_close", FRAME)
    f.call("abut_release", THE_FRAME)
    f.call("abut_tidy", THE_FRAME)
    return f.finished()


def block_functions() -> list[str]:
    writers = (_discard, _trim, _allocate, _free, _release, _tidy, _close)
    return [_DECLARATIONS, *(write() for write in writers)]

"""Blocks whose pages a stream can share with its forks, on Linux with glibc.

Such a block maps a file in memory. It writes to the file until it is first shared. Then it is
*frozen*: it maps the file privately, as its twins do, and each copies the pages that it writes.

A process has few descriptors, so none stays open. The block's *handle*, a private mapping of the
file's start that is never touched, stands in for one: `mremap` can duplicate and extend it.
Where the kernel refuses any of this, blocks come from the heap and a fork copies them.
"""

from __future__ import annotations

from ...core.polynomial import Poly
from ...core.signature import Word
from ..kernels.emit.code import FRAME
from .blocks import BYTES, IS_MAPPED, in_use, push
from .frame_code import THE_FRAME, WORD, FrameCode, SupportFunction

_SHARED_BYTES = 256 * 1024
"""A smaller block is as quickly copied."""
_MOST_BLOCKS = 8192
"""Each takes two of the 65,530 mappings that Linux allows a process by default."""
_CHANGED_SHARE = 16
"""If more than one page in this many has changed, a block is worth a file of its own again."""
_HANDLE = 64 * 1024
"""A multiple of every size of page."""
_PREFIX = 2 * _HANDLE
"""The handle and then the header, which is private too, lie before the data."""

_STAMP = IS_MAPPED + WORD
"""The word of the header that has `abut_forks` as it was for a new block, or `_FROZEN`."""
_FROZEN = -1
_FORKED = 2**32
"""`abut_forks` counts the finished forks of the process in this unit, and those under way in 1."""

_READ_WRITE, _SHARED, _PRIVATE, _FIXED = 3, 1, 2, 0x10
_MAY_MOVE, _MOVE_TO, _DONT_UNMAP = 1, 2, 4
_FAILED, _MEMFD_CLOEXEC, _OPEN_CLOEXEC, _FILE_SIZE_LIMIT = -1, 1, 0o2000000, 1
_PAGE_ENTRIES = 512
_FROM_FILE = 1
"""The top three bits of an entry of the page map: present, swapped, and from a file."""

_DECLARATIONS = r"""
llvm.func @memfd_create(i64, i64) -> i32
llvm.func @mremap(i64, i64, i64, i64, i64) -> i64
llvm.func @__register_atfork(i64, i64, i64, i64) -> i32
llvm.mlir.global extern_weak @__dso_handle() : i8
llvm.func @mmap(i64, i64, i64, i64, i64, i64) -> i64
llvm.func @munmap(i64, i64) -> i32
llvm.func @ftruncate(i64, i64) -> i32
llvm.func @getrlimit(i64, i64) -> i32
llvm.func @getpagesize() -> i32
llvm.func @open(i64, i64) -> i32
llvm.func @pread(i64, i64, i64, i64) -> i64
llvm.func @close(i64) -> i32
llvm.mlir.global private constant @abut_file_name("abut state\00")
llvm.mlir.global private constant @abut_page_map("/proc/self/pagemap\00")
llvm.mlir.global internal @abut_mapped_blocks(0 : i64) : i64
llvm.mlir.global internal @abut_forks(0 : i64) : i64
llvm.mlir.global internal @abut_counts_forks(0 : i64) : i64
"""


def _system(f: FrameCode, name: str, *arguments: Poly | int) -> Poly:
    return f.ask(name, *arguments, result="i32")


def _count_fork(name: str, amount: int) -> str:
    f = SupportFunction(name)
    f.atomically("add", f.symbol("abut_forks"), amount)
    return f.finished()


def _duplicate() -> str:
    """Maps the first `bytes` of the file behind a handle privately. It gives 0 if it cannot."""
    f = SupportFunction("abut_duplicate", "handle", "bytes")
    handle, size = f.parameters
    short = f.ask("mremap", handle, _HANDLE, _HANDLE, _MAY_MOVE | _DONT_UNMAP, 0)
    f.leave_if(f.compare(short, "eq", _FAILED), 0)
    whole = f.ask("mremap", short, _HANDLE, size, _MAY_MOVE, 0)
    with f.leaving_if(f.compare(whole, "eq", _FAILED), 0):
        _system(f, "munmap", short, _HANDLE)
    return f.finished(whole)


def _adopt(f: FrameCode, handle: Poly, size: Poly, stamp: Poly | int) -> Poly:
    """Makes a block of a mapping."""
    block = handle + _PREFIX
    for word, value in ((BYTES, size), (IS_MAPPED, 1), (_STAMP, stamp)):
        f.poke(block + word, value)
    f.atomically("add", f.symbol("abut_mapped_blocks"), 1)
    return block


def _has_room(f: FrameCode) -> str:
    return f.compare(f.peek(f.symbol("abut_mapped_blocks")), "slt", _MOST_BLOCKS)


def _map_file() -> str:
    """Maps a file as a block of `bytes` needs it, and gives the handle or 0."""
    f = SupportFunction("abut_map_file", "file", "bytes")
    file, size = f.parameters
    # A file past this limit would raise a signal.
    _system(f, "getrlimit", _FILE_SIZE_LIMIT, limits := f.address(f.stack("i64", 2)))
    f.leave_if(f.compare(f.peek(limits), "ult", size + _PREFIX), 0)
    f.leave_if(f.compare(_system(f, "ftruncate", file, size + _PREFIX), "ne", 0), 0)
    # It is all private at first, since only then does the system refuse more than it has.
    handle = f.ask("mmap", 0, size + _PREFIX, _READ_WRITE, _PRIVATE, file, 0)
    f.leave_if(f.compare(handle, "eq", _FAILED), 0)
    # A block that could not be frozen must not write to its file.
    trial = f.ask("abut_duplicate", handle, _HANDLE)
    with f.when(f.compare(trial, "ne", 0)):
        _system(f, "munmap", trial, _HANDLE)
        data = f.ask("mmap", handle + _PREFIX, size, _READ_WRITE, _SHARED | _FIXED, file, _PREFIX)
        f.leave_if(f.compare(data, "ne", _FAILED), handle)
    _system(f, "munmap", handle, size + _PREFIX)
    return f.finished(0)


def _allocate_state() -> str:
    """Is like `abut_allocate`, for a block that a fork may want to share."""
    f = SupportFunction("abut_allocate_state", FRAME, "bytes")
    (wanted,) = f.parameters
    may_fork = f.compare(f[Word.IS_PLAIN], "eq", 0)
    with f.when(f.all_of(f.compare(wanted, "sge", _SHARED_BYTES), may_fork, _has_room(f))):
        counts = f.symbol("abut_counts_forks")
        with f.when(f.compare(f.peek(counts), "eq", 0)):
            handlers = map(f.symbol, ("abut_forking", "abut_forked", "abut_forked", "__dso_handle"))
            f.leave_if(f.compare(_system(f, "__register_atfork", *handlers), "ne", 0), 0)
            f.poke(counts, 1)
        # A block that is made during a fork gets a stamp that is already out of date.
        stamp = f.quotient(f.atomically("add", f.symbol("abut_forks"), 0), _FORKED) * _FORKED
        file = _system(f, "memfd_create", f.symbol("abut_file_name"), _MEMFD_CLOEXEC)
        with f.when(f.compare(file, "sge", 0)):
            size = f.ceiling(wanted, _HANDLE) * _HANDLE
            handle = f.ask("abut_map_file", file, size)
            _system(f, "close", file)
            with f.leaving_if(f.compare(handle, "ne", 0), handle + _PREFIX):
                push(f, in_use(f), _adopt(f, handle, size, stamp))
    return f.finished(f.ask("abut_allocate", THE_FRAME, wanted))


def _unmap() -> str:
    f = SupportFunction("abut_unmap", "block")
    (block,) = f.parameters
    _system(f, "munmap", block - _PREFIX, f.peek(block + BYTES) + _PREFIX)
    f.atomically("sub", f.symbol("abut_mapped_blocks"), 1)
    return f.finished()


def _freeze() -> str:
    """Has a mapped block write to its file no more. It gives 0 if there is no memory for that."""
    f = SupportFunction("abut_freeze", "block")
    (block,) = f.parameters
    f.leave_if(f.compare(f.peek(block + _STAMP), "eq", _FROZEN), 1)
    size = f.peek(block + BYTES)
    twin = f.ask("abut_duplicate", block - _PREFIX, size + _PREFIX)
    f.leave_if(f.compare(twin, "eq", 0), 0)
    moved = f.ask("mremap", twin + _PREFIX, size, size, _MAY_MOVE | _MOVE_TO, block)
    with f.leaving_if(f.compare(moved, "eq", _FAILED), 0):
        _system(f, "munmap", twin, size + _PREFIX)
    _system(f, "munmap", twin, _PREFIX)
    f.poke(block + _STAMP, _FROZEN)
    return f.finished(1)


def _own() -> str:
    """Must come before each write to a state's block. It gives 0 if there is no memory.

    After a fork of the process, the other process reads the block's file too.
    """
    f = SupportFunction("abut_own", "block")
    (block,) = f.parameters
    f.leave_if(f.compare(f.peek(block + IS_MAPPED), "eq", 0), 1)
    f.leave_if(f.compare(f.peek(block + _STAMP), "eq", f.peek(f.symbol("abut_forks"))), 1)
    return f.finished(f.ask("abut_freeze", block))


def _copy_changes() -> str:
    """Copies the pages that a frozen block has written to its twin, or gives 0 if they are many."""
    f = SupportFunction("abut_copy_changes", "map", "block", "twin")
    file, block, twin = f.parameters
    page, entries = _system(f, "getpagesize"), f.address(f.stack("i64", _PAGE_ENTRIES))
    first, pages = f.quotient(block, page), f.quotient(f.peek(block + BYTES), page)
    allowed = f.variable(f.quotient(pages, _CHANGED_SHARE))
    with f.loop(0, pages, _PAGE_ENTRIES) as done:
        count = f.minimum(pages - done, _PAGE_ENTRIES)
        read = f.ask("pread", file, entries, count * WORD, (first + done) * WORD)
        f.leave_if(f.compare(read, "ne", count * WORD), 0)
        with f.loop(0, count) as i:
            bits = f.quotient(f.peek(entries + i * WORD), 2**61)
            is_own = f.compare(f.remainder(bits, 2), "ne", _FROM_FILE)
            with f.when(f.all_of(f.compare(bits, "ne", 0), is_own)):
                f.poke(allowed, left := f.peek(allowed) - 1)
                f.leave_if(f.compare(left, "slt", 0), 0)
                f.copy(twin + (done + i) * page, block + (done + i) * page, page)
    return f.finished(1)


def _share() -> str:
    """Gives a block in no list that has the same bytes on the same pages, or else 0."""
    f = SupportFunction("abut_share", "block")
    (block,) = f.parameters
    is_mapped = f.compare(f.peek(block + IS_MAPPED), "ne", 0)
    with f.when(f.all_of(is_mapped, _has_room(f))):
        size, stamp = f.peek(block + BYTES), f.peek(block + _STAMP)
        f.leave_if(f.compare(f.ask("abut_freeze", block), "eq", 0), 0)
        handle = f.ask("abut_duplicate", block - _PREFIX, size + _PREFIX)
        f.leave_if(f.compare(handle, "eq", 0), 0)
        twin = _adopt(f, handle, size, _FROZEN)
        f.leave_if(f.compare(stamp, "ne", _FROZEN), twin)
        file = _system(f, "open", f.symbol("abut_page_map"), _OPEN_CLOEXEC)
        with f.when(f.compare(file, "sge", 0)):
            is_equal = f.ask("abut_copy_changes", file, block, twin)
            _system(f, "close", file)
            f.leave_if(f.compare(is_equal, "ne", 0), twin)
        f.call("abut_unmap", twin)
    return f.finished(0)


def heap_only_functions() -> list[str]:
    """The same interface for a system on which no block is mapped."""
    f = SupportFunction("abut_allocate_state", FRAME, "bytes")
    answers = {"abut_unmap": None, "abut_own": 1, "abut_share": 0}
    others = (SupportFunction(name, "block").finished(answer) for name, answer in answers.items())
    return [f.finished(f.ask("abut_allocate", THE_FRAME, *f.parameters)), *others]


def page_functions() -> list[str]:
    counters = _count_fork("abut_forking", 1), _count_fork("abut_forked", _FORKED - 1)
    writers = (_duplicate, _map_file, _allocate_state, _unmap, _freeze, _own, _copy_changes, _share)
    return [_DECLARATIONS, *counters, *(write() for write in writers)]

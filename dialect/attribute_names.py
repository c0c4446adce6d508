"""The names of the attributes that abut reads and writes on functions and on foreign ops."""

# Attributes of a function's arguments and results.
CUT = "abut.cut"
"""The part of a result that is wanted, as the text of an index of numpy's."""
DECLARED_DIMS = "abut.dims"
DECLARED_DTYPE = "abut.dtype"
DECLARED_NAME = "abut.name"
OTHER_NAME = "abut.other_name"
"""A second name by which `state=` finds a result: its path in what a PyTorch module returns."""
KEY_ARGUMENT = "abut.key"
STATE = "abut.state"
"""The same number on an argument and a result pairs them: each step of a stream gets the last's."""
WINDOW = "abut.window"
"""Marks a state that became a buffer, a start and a length. It holds the `axis`, any static
`length`, `is_anchored` if the start is always 0, and `is_axis_first` if the axis is outermost."""
DEFAULTS = "abut.defaults"
"""Two numbers for each extent of a state that starts as zeros: an argument and its dimension, or
-1 and a size, or -1 twice if it is unknown, or -2 and 0 if the first step replaces it."""
PART = "abut.part"
"""On a state that stores a part of the declared state number `of`, which stays unused. The part
starts at the `offsets`, and each of its dimensions runs along one of the `axes`, by `steps`."""
INITIAL = "abut.initial"
"""The row-major bytes that a state of static shape starts from, if they are not zeros."""
UNLISTED = "abut.unlisted"
"""On the result of a state that the model has no output for. A plain call leaves it out."""
OVERWRITTEN = "abut.overwritten"
"""Marks a state of which a step may overwrite a part."""
WRITABLE = "bufferization.writable"
ARENA_ALIGNMENT = "abut.arena_alignment"
"""It marks an argument as an arena, and says to how many bytes the caller must align that."""
ARENA_BYTES = "abut.arena_bytes"
"""On a function: the bytes of all its arenas, or the function that gives those of each."""

# An attribute of any op with a destination.
CONTIGUOUS = "abut.contiguous"
"""The op asks for a contiguous destination, so it is given no strided slot."""

# Attributes of an op of another dialect.
DESTINATIONS = "abut.destinations"
"""The position of the operand that each result starts from."""
OVERWRITES = "abut.overwrites"
"""The op sets every element of its destinations, and reads none."""
SPECIALIZE = "abut.specialize"
"""On a `linalg.generic` that an importer made of a convolution, a matmul or a pooling."""
STRIPS = "abut.strips"
"""Marks a loop over strips of rows. The bounds on its sizes are tight, and hold before it runs."""

"""What an ELF file says."""

from typing import Literal

from msgspec import Struct

from .names import Linkage, Row


class ObjectSymbol(Row):
    name: str
    is_function: bool
    linkage: Linkage
    exported: bool
    called: bool
    alias_of: int
    #: The rest is known only for a module without IR.
    taken: bool = False
    #: The first function or variable that holds its address.
    holder: str = ""
    #: Its type, as `binary.btf` spells it.
    spelling: str = ""
    #: For an export, the symbols whose addresses it holds or hands out.
    gives: tuple[int, ...] = ()
    #: Which of several static functions with this name it is, from 1.
    namesake: int = 0
    #: If false, it has no symbol, and is called by its section and offset.
    is_named: bool = True
    #: Where its address was followed to, and whether that registers it for an interrupt.
    use: str = ""
    is_handler: bool = False


class ObjectFacts(Struct, gc=False):
    """What an ELF file says."""

    #: These three are from a module's `.modinfo`.
    name: str
    release: str
    depends: list[str]
    symbols: list[ObjectSymbol]
    #: The rest is known only for a module without IR, or for the kernel's image.
    calls_pointers: bool = False
    #: The names that it may pass to `symbol_get()`.
    looked_up: tuple[str, ...] = ()
    #: Empty if its types were read.
    why_untyped: str = ""
    #: The function types that it has pointers to.
    pointed_to: tuple[str, ...] = ()
    #: The tool that recovered its control flow, or else why the chosen one could not.
    recovered_by: Literal["angr", "ghidra"] | None = None
    why_unrecovered: str = ""
    #: The image's own types.
    btf: bytes = b""

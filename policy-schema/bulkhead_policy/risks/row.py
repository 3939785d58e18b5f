"""One route from a module to root, and the rules that close one."""

from typing import Literal

from bulkhead_policy.model import Evidence, Record
from bulkhead_policy.text import printable, toml_value

Kind = Literal[
    "credentials",
    "code-pointer",
    "inode",
    "file-pages",
    "page-tables",
    "protected",
    "callee",
    "length",
    "blind-spot",
    "chain",
]


class Risk(Record, frozen=True):
    """What an attacker who has taken over `compartment` can still do."""

    #: From 1 to 100, which is root at once.
    score: int
    kind: Kind
    compartment: str
    #: What is written; or the function, or the subject of the blind spot.
    object: str
    reason: str
    evidence: Evidence | None
    #: Text for the rules file; null where no rule helps.
    rule: str | None
    fields: tuple[str, ...] = ()
    #: For a chain, the modules on the way.
    through: tuple[str, ...] = ()


def table(name: str, **keys: object) -> str:
    """Write one rule."""
    return f"[[{name}]]\n" + "".join(f"{key} = {toml_value(v)}\n" for key, v in keys.items())


def protect(name: str) -> str:
    return f"protect = [{toml_value(name)}]  # Each store to it then costs a fault.\n"


def contradicted(at: Evidence | None) -> str:
    """Head a `[[deny]]` of what the code plainly does."""
    if at is None:
        return ""
    return f"# {printable(str(at))} does this, so `analyze` refuses the rule until that changes.\n"

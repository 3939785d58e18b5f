"""One conversation with z3, held in SMT-LIB because that is far cheaper than its Python terms."""

import re
from collections.abc import Iterable, Sequence

import z3

from bulkhead_policy.model import Range

from .problems import Root, Script

# Otherwise z3 takes Ctrl-C for itself and answers "unknown", which would then be cached.
z3.set_param("ctrl_c", False)

_CONSTANT = re.compile(r"\(_ bv(\d+) ")
_LITERAL = re.compile(r"#[xb][0-9a-f]+|true|false")
_SPENT = re.compile(r":rlimit (\d+)")


class OutOfResources(Exception):
    """The solver has done as much work as one question may take."""


def number(value: int, width: int) -> str:
    return f"(_ bv{value % (1 << width)} {width})"


def any_of(conditions: Iterable[str]) -> str:
    return f"(or false {' '.join(conditions)})"


def within(term: str, width: int, ranges: Iterable[Range]) -> str:
    """Return the condition that an unsigned term lies in one of some ranges."""

    def one(low: int, high: int) -> str:
        if low == high:
            return f"(= {term} {number(low, width)})"
        return f"(and (bvuge {term} {number(low, width)}) (bvule {term} {number(high, width)}))"

    return any_of(one(low, high) for low, high in ranges)


def swapped(term: str, width: int) -> str:
    parts = (f"((_ extract {bit + 7} {bit}) {term})" for bit in range(0, width, 8))
    return f"(concat {' '.join(parts)})"


def _sort(width: int) -> str:
    return f"(_ BitVec {width})" if width else "Bool"


class Solver:
    """Has a context of its own, so that no answer depends on what was asked before."""

    def __init__(self, script: Script, limit: int) -> None:
        self.widths = script.widths
        self.variables = [f"v{index}" for index in range(len(script.widths))]
        self._script, self._limit, self._spent = script, limit, 0
        self._context = z3.Context()
        self._defined: set[Root] = set()
        # This logic selects the SMT core, which answers many small queries twice as fast as the
        # SAT solver behind QF_BV.
        self._pending = [f"(set-logic QF_UFBV)(set-option :reproducible-resource-limit {limit})"]
        self._is_open = False
        for name, width in zip(self.variables, self.widths, strict=True):
            self.declare(name, width)

    def constants(self) -> set[int]:
        return set(map(int, _CONSTANT.findall(self._script.bindings)))

    def position(self, variable: Root) -> int:
        """Return the index among `variables` of a root that is one."""
        return int(self._script.roots[variable][1:])

    def _add(self, command: str) -> None:
        self._pending.append("(pop)" * self._is_open + command)
        self._is_open = False

    def declare(self, name: str, width: int) -> None:
        self._add(f"(declare-const {name} {_sort(width)})")

    def formula(self, root: Root, values: Sequence[str] | None = None, width: int = 0) -> str:
        """Return a root as a term, with `values` in the place of the variables."""
        if root not in self._defined:
            self._defined.add(root)
            bindings = self._script.bindings
            body = bindings + " " + self._script.roots[root] + ")" * bindings.count("(let")
            parameters = "".join(f"(v{n} {_sort(bits)})" for n, bits in enumerate(self.widths))
            self._add(f"(define-fun r{root} ({parameters}) {_sort(width)} {body})")
        return f"(r{root} {' '.join(values or self.variables)})" if self.variables else f"r{root}"

    def assume(self, condition: str) -> None:
        self._add(f"(assert {condition})")

    def is_possible(self, *conditions: str) -> bool:
        """Say whether the conditions can hold together. If so, `values` shows how."""
        if self._spent >= self._limit:
            raise OutOfResources
        self._add(f"(push)(assert (and true {' '.join(conditions)}))(check-sat)(get-info :rlimit)")
        self._is_open = True
        answer = self._send()
        if not (spent := _SPENT.search(answer)) or answer.startswith("unknown"):
            self._spent = self._limit
            raise OutOfResources
        self._spent = int(spent[1])
        return answer.startswith("sat")

    def values(self, names: Sequence[str]) -> list[str]:
        self._pending.append(f"(get-value ({' '.join(names)}))")
        return _LITERAL.findall(self._send())

    def value(self, name: str) -> int:
        return int("0" + self.values([name])[0][1:], 0)

    def _send(self) -> str:
        commands, self._pending = "".join(self._pending), []
        try:
            return str(z3.Z3_eval_smtlib2_string(self._context.ref(), commands))
        except z3.Z3Exception as error:
            # The limit also applies outside `check-sat`, where reaching it is an error.
            if not re.search("canceled|resource limit", str(error)):
                raise
            self._spent = self._limit
            raise OutOfResources from error

"""Explores every order of the steps in the monitor's shootdown.c and keys.c, for one page.

A CPU may fill its TLB at any time, and takes an NMI between any two steps. What must hold: whenever
no CPU is changing the key, no TLB has another key than the page table. And no state is a dead end.
"""

from typing import NamedTuple

PROTOCOL = ("lock", "write", "request", "send", "flush", "wait", "unlock")
HANDLER = ("test", "flush", "clear")


class Cpu(NamedTuple):
    #: How many steps of its change it has made.
    step: int = 0
    cached: int | None = None
    waited_for: bool = False
    pending: bool = False
    #: The next step of the handler, while it is in one.
    handling: int | None = None


class State(NamedTuple):
    cpus: tuple[Cpu, ...]
    key: int = 0
    holder: int | None = None


def _with(state, number, **changes):
    cpus = list(state.cpus)
    cpus[number] = cpus[number]._replace(**changes)
    return state._replace(cpus=tuple(cpus))


def _handle(state, number, handler):
    cpu = state.cpus[number]
    action, following = handler[cpu.handling], cpu.handling + 1
    if action == "test" and not cpu.waited_for:
        return _with(state, number, handling=None)
    changes = {"flush": {"cached": None}, "clear": {"waited_for": False}}.get(action, {})
    return _with(state, number, handling=following if following < len(handler) else None, **changes)


def _change(state, number, action):
    """Return the state after one step of the CPU's change, or None if it has to wait."""
    others = [n for n in range(len(state.cpus)) if n != number]
    if action == "lock":
        return state._replace(holder=number) if state.holder is None else None
    if action == "wait":
        return None if any(state.cpus[n].waited_for for n in others) else state
    for other in others if action in ("request", "send") else ():
        state = _with(state, other, **{"waited_for" if action == "request" else "pending": True})
    if action == "write":
        return state._replace(key=number + 1)
    if action == "flush":
        return _with(state, number, cached=None)
    return state._replace(holder=None) if action == "unlock" else state


def _progress(state, changers, protocol, handler, maskable):
    for number, cpu in enumerate(state.cpus):
        is_changing = number < changers and cpu.step < len(protocol)
        if cpu.handling is not None:
            yield _handle(state, number, handler)
            continue
        # A CPU that is changing a key has interrupts off, also while it waits for the lock.
        if cpu.pending and not (maskable and is_changing):
            yield _with(state, number, pending=False, handling=0)
        if is_changing and (after := _change(state, number, protocol[cpu.step])):
            yield _with(after, number, step=cpu.step + 1)


def explore(cpus=3, changers=2, protocol=PROTOCOL, handler=HANDLER, maskable=False):
    """Return "stale" or "deadlock" if that can happen, and else None."""
    work = [State((Cpu(),) * cpus)]
    seen = set(work)
    for state in work:
        if state.holder is None and any(cpu.cached not in (None, state.key) for cpu in state.cpus):
            return "stale"
        following = list(_progress(state, changers, protocol, handler, maskable))
        if not following and any(cpu.step < len(protocol) for cpu in state.cpus[:changers]):
            return "deadlock"
        empty = (n for n, cpu in enumerate(state.cpus) if cpu.cached is None)
        following += [_with(state, number, cached=state.key) for number in empty]
        work += {after for after in following if after not in seen}
        seen.update(following)
    return None

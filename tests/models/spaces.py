"""Explores every order of retagging one page and switching spaces, with what a TLB may keep.

It follows the monitor's tags.c, spaces.c and roots.c. Two modules have one key: HOT in space 0 and
COLD in space 1. One CPU gives the page to each owner in turn. The other runs the core or either
module, and may at any time cache a leaf, or the table that leads to it. What must hold: only
the owner can write the page, or during a change the old and the new one.
"""

from typing import NamedTuple

CORE, HOT, COLD = "core", "hot", "cold"
HOMES = {CORE: 0, HOT: 0, COLD: 1}
#: The keys that the page can have.
OWN, FOREIGN = "own", "foreign"

MISTAKES = (
    "no neutral copy",
    "no shootdown after the neutral copy",
    "owned leaves stay global",
    "invlpg is enough",
    "one PCID",
    "no switch",
)


class State(NamedTuple):
    step: int = 0
    #: The leaf of each table that exists, as its name, key and whether it is global.
    tables: frozenset = frozenset({("linux", CORE, True)})
    owners: frozenset = frozenset({CORE})
    running: str = CORE
    #: Cached leaves and cached tables, each with its PCID. A global leaf has None.
    leaves: frozenset = frozenset()
    paths: frozenset = frozenset()


def _steps(owners, mistake):
    """Yield the monitor's steps, for each new owner in turn."""
    old = CORE
    for new in owners:
        is_global = new == CORE or mistake == "owned leaves stay global"
        yield "begin", new
        yield "set all", CORE if new == CORE else FOREIGN, is_global
        if new == HOT and mistake != "no neutral copy":
            yield "copy", "neutral"
            if mistake != "no shootdown after the neutral copy":
                yield "shoot", True
        if new == COLD:
            yield "copy", "cold"
        if new != CORE:
            yield "set", "cold" if new == COLD else "linux"
        yield "shoot", (old, new) != (CORE, CORE) and mistake != "invlpg is enough"
        yield "end", new
        old = new


def _table_of(state, space):
    names = {name for name, *_ in state.tables}
    return next(name for name in ("cold", "neutral", "linux")[2 - 2 * space :] if name in names)


def _leaf(state, table):
    return next(leaf[1:] for leaf in state.tables if leaf[0] == table)


def _retag(state, pcid, action, *operands):
    if action == "begin":
        return state._replace(owners=state.owners | {*operands})
    if action == "end":
        return state._replace(owners=frozenset(operands))
    if action == "set all":
        return state._replace(tables=frozenset((leaf[0], *operands) for leaf in state.tables))
    if action == "set":
        (name,) = operands
        tables = (leaf if leaf[0] != name else (name, OWN, leaf[2]) for leaf in state.tables)
        return state._replace(tables=frozenset(tables))
    if action == "copy":
        (name,) = operands
        if any(leaf[0] == name for leaf in state.tables):
            return state
        return state._replace(tables=state.tables | {(name, *_leaf(state, _table_of(state, 1)))})
    (is_full,) = operands
    leaves = (leaf for leaf in state.leaves if not is_full and leaf[0] not in (None, pcid))
    paths = (path for path in state.paths if not is_full and path[0] != pcid)
    return state._replace(leaves=frozenset(leaves), paths=frozenset(paths))


def _switch(state, compartment, has_pcids):
    if has_pcids or HOMES[compartment] == HOMES[state.running]:
        return state._replace(running=compartment)
    leaves = frozenset(leaf for leaf in state.leaves if leaf[0] is None)
    return state._replace(running=compartment, leaves=leaves, paths=frozenset())


def explore(owners, has_pcids, mistake=None):
    """Return a state in which a compartment can write another's page, or None."""
    steps, work = list(_steps(owners, mistake)), [State()]
    seen = set(work)
    for state in work:
        space = 0 if mistake == "no switch" else HOMES[state.running]
        pcid = space if has_pcids and mistake != "one PCID" else 0
        usable = {key for tag, key in state.leaves if tag in (None, pcid)}
        if (CORE if state.running == CORE else OWN) in usable and state.running not in state.owners:
            return state
        current = _table_of(state, space)
        following = [_switch(state, compartment, has_pcids) for compartment in HOMES]
        following.append(state._replace(paths=state.paths | {(pcid, current)}))
        for table in {current, *(name for tag, name in state.paths if tag == pcid)}:
            key, is_global = _leaf(state, table)
            cached = (None if is_global else pcid, key)
            following.append(state._replace(leaves=state.leaves | {cached}))
        if state.step < len(steps):
            following.append(_retag(state, pcid, *steps[state.step])._replace(step=state.step + 1))
        work += {after for after in following if after not in seen}
        seen.update(following)
    return None

"""Changes in a program's groups, and in who opens them."""

from collections.abc import Iterator

from bulkhead_policy.model import PROGRAM

from .change import Change, Pair, verb


def members(pair: Pair) -> Iterator[Change]:
    matched = pair.match(
        lambda policy: (((r.group, r.kind, r.name, r.file), r) for r in policy.groups)
    )
    for (group, kind, name, _), (old, new) in matched.items():
        outsides = [rows[0].outside for rows in (old, new) if rows]
        if not (old and new) or outsides[0] != outsides[1]:
            widening = not new or outsides == ["none", "read"]
            detail = f"{kind} {name}, outside {' -> '.join(outsides)}"
            yield Change(
                verb(old, new), widening, "group", PROGRAM, group, detail, (new or old)[0].evidence
            )


def openings(pair: Pair) -> Iterator[Change]:
    matched = pair.match(
        lambda policy: (((r.function, r.file, r.group, r.via), r) for r in policy.openings)
    )
    for (function, _, group, via), (old, new) in matched.items():
        rights = [rows[0].right for rows in (old, new) if rows]
        if not (old and new) or rights[0] != rights[1]:
            widening = not old or rights == ["read", "write"]
            detail = f"{' -> '.join(rights)} {group}" + (f", through {via}" if via else "")
            yield Change(
                verb(old, new),
                widening,
                "opening",
                PROGRAM,
                function,
                detail,
                (new or old)[0].evidence,
            )

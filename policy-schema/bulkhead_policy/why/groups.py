"""Why a function of a program may reach a group, or why it may not."""

from bulkhead_policy import names
from bulkhead_policy.errors import closest
from bulkhead_policy.model import Policy
from bulkhead_policy.text import counted

from .explanation import Answer, Step, shortened


def answer(policy: Policy, function: str, subject: str) -> Answer:
    """`subject` is a group, or an object in one."""
    function = function.strip().removesuffix("()")
    known = {row.name: row for row in policy.groups} | {row.group: row for row in policy.groups}
    found = known[names.subject(subject, known, "group")]
    group = f"the group {found.group}"
    rows = [row for row in policy.openings if row.group == found.group]
    if own := [row for row in rows if row.function == function]:
        right = "write" if any(row.right == "write" for row in own) else "read"
        steps = (
            Step(row.right, f"through {row.via}" if row.via else "itself", row.evidence)
            for row in own
        )
        return Answer("yes", f"{function} may {right} {group}", tuple(shortened(steps, "openings")))
    if found.outside == "read":
        return Answer("yes", f"all code may read {group}, but {function} may not write it", ())
    openers = {row.function for row in rows}
    others = f"{counted(len(openers), 'other function')} can.{closest(function, openers)}"
    denials = [
        Step("rule", f"denies it to {rule.source}", rule.evidence)
        for rule in policy.denials
        if rule.object == found.group and names.matches(rule.source, function)
    ]
    return Answer("no", f"{function} does not open {group}", (*denials, Step("policy", others)))

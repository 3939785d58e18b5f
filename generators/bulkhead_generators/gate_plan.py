"""What the gate pass needs of a policy.

It is the same for every module, and changes less often than the policy does. Who may use which
gate is for the monitor to decide, when a module loads and when it calls.
"""

import msgspec

from bulkhead_policy.model import CORE, Policy


def render(policy: Policy) -> bytes:
    """Return the plan as JSON."""
    # A function that keeps its caller's rights needs no gate, unless a rule checks its values.
    ruled = {check.function for check in policy.checks if check.origin == "rule"}
    gated = {
        gate.function
        for gate in policy.gates
        if gate.target == CORE and gate.kind == "call" and (gate.switch or gate.function in ruled)
    }
    unkeyed = {
        f"{site.evidence.function}:{site.evidence.line}"
        for placed in policy.objects
        for site in placed.sites
        if site.compartment != CORE and site.mode in ("share", "transfer")
    }
    return msgspec.json.encode({"gated": sorted(gated), "unkeyed": sorted(unkeyed)})

"""A small valid policy with a row in every table, and builders for rows of one's own.

`core` and three modules: `e1000`, `ipv6` (binary only), and `netfilter`, which holds two modules.
Each builder takes any field of its record as a keyword.
"""

import msgspec
from msgspec.structs import replace

from bulkhead_policy import model
from bulkhead_policy.model import Evidence

FINGERPRINT = "0123456789abcdef" * 4
E1000 = "drivers/net/e1000_main.c"
NFT = "net/netfilter/nf_tables_api.c"
SKBUFF = "include/linux/skbuff.h"
WHERE = Evidence(E1000, 10, "e1000_probe")


def compartment(name, **changes):
    modules = () if name == model.CORE else (name,)
    row = model.Compartment(name, "ir", ("calls", "writes", "values"), modules, (), "0" * 32)
    return replace(row, **changes)


def gate(id, source, target, function, file=None, **changes):
    row = model.Gate(id, source, target, function, file, "call", id is not None, True, WHERE)
    return replace(row, **changes)


def placement(object, mode, members, **changes):
    """The first member is the owner."""
    row = model.Placement(object, None, "type", 64, mode, members[0], members, "for the tests")
    return replace(row, **changes)


def write(compartment, placed, field, offset, size, **changes):
    row = model.Write(
        compartment, placed.object, placed.file, field, offset, size, None, placed.mode, True, WHERE
    )
    return replace(row, **changes)


def check(function, target, ranges, **changes):
    row = model.Check(
        function=function,
        file=None,
        target=target,
        value="arg0",
        operand=model.Operand(0),
        width=32,
        signed=False,
        ranges=ranges,
        origin="guard",
        source=None,
        error=None,
        exact=True,
        evidence=WHERE,
    )
    return replace(row, **changes)


def empty(**tables):
    """The smallest valid policy: the core and nothing else."""
    fields = {field.name: () for field in msgspec.structs.fields(model.Policy) if field.required}
    made_by = model.Provenance("bulkhead 0.1.0", "6.1.0", True, None)
    fields |= {"made_by": made_by, "fingerprint": FINGERPRINT}
    return model.Policy(**fields | {"compartments": (compartment("core"),)} | tables)


SKB = placement(
    "struct sk_buff",
    "share",
    ("core", "e1000"),
    file=SKBUFF,
    size=224,
    sharing_class="net",
    over_shared=("netfilter",),
)
PAGE = placement(
    "page data",
    "transfer",
    ("core", "e1000"),
    kind="buffer",
    size=None,
    pairs=(model.Pair("core", "e1000", ((0, 63), (128, 4095))), model.Pair("e1000", "core", ())),
)
CRED = placement("struct cred", "mediate", ("core", "netfilter"), protected=True)
COUNTER = placement("nft_counter", "mediate", ("netfilter", "core"), kind="global", file=NFT)
ADAPTER = placement(
    "struct e1000_adapter",
    "private",
    ("e1000",),
    sites=(model.Site("e1000", "kmalloc", "private", WHERE),),
    parts=(model.Part(SKB.object, SKBUFF, 16, None),),
)

_GATES = (
    gate(0, "core", "e1000", "e1000_init_module", E1000, kind="callback", aliases=("init_module",)),
    gate(2, "core", "e1000", "e1000_intr", E1000, kind="interrupt", registered=WHERE),
    gate(
        4,
        "core",
        "e1000",
        "e1000_open",
        E1000,
        kind="callback",
        through="struct net_device_ops.ndo_open",
        registered=WHERE,
        failure="error",
        fenced=True,
    ),
    gate(
        6,
        "e1000",
        "core",
        "kfree",
        "mm/slab_common.c",
        sites=3,
        reason="takes a lock",
        uses=((0, "frees"), (1, "changes"), (2, "changes")),
        pointees=(model.Pointee(1, ("struct sock", "struct sock_common")), model.Pointee(2, (), 8)),
    ),
    gate(None, "e1000", "core", "skb_put", "net/core/skbuff.c", reason="writes only its arguments"),
    gate(10, "ipv6", "netfilter", "nft_parse_register", NFT, exact=False, failure="zero"),
    gate(8, "netfilter", "core", "kfree", "mm/slab_common.c", evidence=Evidence(NFT, 70, "nft_gc")),
)
_WRITES = (
    write("core", COUNTER, None, 0, 64, percpu=True),
    write("e1000", PAGE, None, 0, None, exact=False),
    write("e1000", SKB, "len", 112, 4, via="skb_put"),
    write("e1000", SKB, "ip_summed", 128, 1, bits=(5, 2)),
    write("e1000", SKB, "protocol", 168, 2),
    write("netfilter", CRED, "fsuid.val", 28, 4, evidence=Evidence(NFT, 80, "nft_gc")),
)
_CHECKS = (
    check("e1000_open", "e1000", ((-4095, 0),), file=E1000, value="ret", signed=True,
          operand=model.Operand(None), origin="caller", source="core"),
    check("nft_parse_register", "netfilter", ((0, 4), (8, 23)), file=NFT, value="be32(arg1+4)",
          operand=model.Operand(1, 4, True), error="ERANGE"),
)  # fmt: skip
_POINTER = model.Pointer(
    object=SKB.object,
    file=SKBUFF,
    field="destructor",
    offset=96,
    writers=("e1000", "netfilter"),
    callers=("core",),
    targets=(model.Target("core", "sock_wfree", None), model.Target("e1000", "e1000_open", E1000)),
    evidence=WHERE,
)
_CORE_POINTER = model.CorePointer(
    "struct clocksource", None, "read", 0, (model.Target("core", "read_tsc", None),)
)


def sample(**tables):
    """The sample policy, with any of its tables replaced."""
    policy = empty(
        compartments=(
            compartment("core", files=("mm/slab_common.c", "net/core/skbuff.c")),
            compartment("e1000", files=(E1000,), measures=model.Measures(4, 3, 6, 50, 4, 2, 1)),
            compartment("ipv6", origin="binary", confined=("calls",)),
            compartment("netfilter", modules=("nf_tables", "nft_ct"), files=(NFT,)),
        ),
        spaces=(
            model.Residence(0, "e1000", 5, True),
            model.Residence(0, "netfilter", 6, True),
            model.Residence(1, "ipv6", 5, True),
            model.Residence(1, "netfilter", 6, False),
        ),
        classes=(model.SharingClass("net", 15, ("core", "e1000", "netfilter")),),
        gates=_GATES,
        lent=(model.Lent("skb_put", "net/core/skbuff.c", ("kfree",)),),
        objects=(COUNTER, PAGE, CRED, ADAPTER, SKB),
        writes=_WRITES,
        grants=(model.Grant("e1000", SKB.object, SKBUFF, None, 0, 224, "free", "kfree", WHERE),),
        reads=(model.Read("netfilter", SKB.object, SKBUFF, ("len", "protocol")),),
        pointers=(_POINTER,),
        core_pointers=(_CORE_POINTER,),
        checks=_CHECKS,
        findings=(
            model.Finding(
                "unchecked-index", "netfilter", "nft_parse_register", NFT, "arg0", "of regs", WHERE
            ),
        ),
        denials=(
            model.Denial("e1000", "netfilter", None, None, None, 1, Evidence("rules.toml", 3)),
        ),
        blind_spots=(model.BlindSpot("binary-only", "ipv6", "ipv6.ko", "its writes are unknown"),),
    )
    return replace(policy, **tables)


def program():
    """A program's policy."""
    at = Evidence("main.c", 3, "main")
    empty = ("spaces", "classes", "gates", "lent", "objects", "writes", "grants", "reads")
    return sample(
        **dict.fromkeys((*empty, "pointers", "checks", "findings", "denials", "blind_spots"), ()),
        subject="program",
        compartments=(model.Compartment("program", "ir", ("writes",), (), ("main.c",), ""),),
        groups=(model.Grouped("key", "none", "global", "secret", None, at),),
        openings=(model.Opening("main", None, "key", "read", None, at),),
    )


def having(kind, otherwise):
    """Return a policy with rows for a query."""
    return program() if kind in ("groups", "openings") else otherwise


def crowded():
    """The sample policy with at least two rows in every table, and a cycle of parts."""
    policy = sample()
    ring = placement(
        "struct ring",
        "share",
        ("core", "ipv6"),
        sharing_class="rings",
        sites=(model.Site("ipv6", "kmalloc", "share", Evidence("ring.c", 7, "ring_new")),),
        parts=(model.Part("struct ring", None, 0), model.Part(CRED.object, None, 8, 2)),
    )
    return sample(
        classes=(*policy.classes, model.SharingClass("rings", 14, ring.members)),
        objects=(*policy.objects, ring),
        pointers=(_POINTER, replace(_POINTER, field="other", offset=104, callers=("core", "ipv6"))),
        gates=(replace(_GATES[0], aliases=("init_module", "start")), *_GATES[1:]),
    )

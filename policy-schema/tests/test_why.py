import pytest
from hypothesis import given
from msgspec.structs import replace

import sample_policy as build
from bulkhead_policy import model
from bulkhead_policy.errors import BulkheadError
from bulkhead_policy.text import dotted
from bulkhead_policy.why import explain
from policy_strategies import policies

SAMPLE = build.sample()
HERE = "(drivers/net/e1000_main.c:10 in e1000_probe)"


def lines(compartment, subject, **tables):
    return list(explain(build.sample(**tables), compartment, subject).lines())


def denial(source, **parts):
    rule = model.Denial(source, None, None, None, None, 2, model.Evidence("rules.toml", 7))
    return replace(rule, **parts)


def test_a_callback_shows_its_whole_chain():
    pointer = replace(
        SAMPLE.pointers[0], object="struct net_device_ops", field="ndo_open", constant=True
    )
    assert lines("core", "e1000_open", pointers=(pointer,)) == [
        "Yes: core may call e1000_open in e1000.",
        "  gate        callback, id 4",
        "  defined     drivers/net/e1000_main.c",
        f"  called      from 1 place {HERE}",
        "  through     struct net_device_ops.ndo_open",
        f"  registered  its address is taken {HERE}",
        "  pointer     set in constant tables by e1000, netfilter; it has 2 targets",
        "  rights      switch to those of e1000",
        f"  check       caller: ret in -4095..0 {HERE}",
    ]


def test_a_call_without_a_switch_shows_what_it_writes():
    assert lines("e1000", "skb_put")[-2:] == [
        "  rights      stay those of e1000: writes only its arguments",
        "  writes      struct sk_buff.len",
    ]


def test_a_gate_shows_its_doubts_and_only_its_own_checks():
    other = replace(SAMPLE.checks[1], source="e1000", ranges=((1, 1),))
    assert lines("ipv6", "nft_parse_register", checks=(*SAMPLE.checks, other))[-4:] == [
        "  widened     the analysis could not rule this call out; it may never happen",
        "  rights      switch to those of netfilter",
        f"  check       guard: be32(arg1+4) in 0..4, 8..23, or else ERANGE {HERE}",
        f"  finding     unchecked-index, arg0: of regs {HERE}",
    ]


def test_a_write_shows_its_placement():
    assert lines("e1000", "sk_buff") == [
        "Yes: e1000 may write struct sk_buff.",
        f"  write       ip_summed at offset 128, 2 bits from bit 5, from 1 place {HERE}",
        f"  write       protocol at offset 168, 2 bytes, from 1 place {HERE}",
        "  borrowed    len at offset 112, 4 bytes, by skb_put with these rights, "
        f"from 1 place {HERE}",
        "  others      by owning it: core",
        "  others      by a shared key: netfilter",
        "  object      type of include/linux/skbuff.h, owned by core",
        "  placement   share: for the tests",
        "  class       net",
        f"  pointer     destructor is called by core {HERE}",
    ]


@pytest.mark.parametrize(
    ("compartment", "subject", "answer", "step"),
    [
        ("core", "init_module", "Yes: core may call e1000_init_module", "also as init_module"),
        ("e1000", " kfree() ", "Yes: e1000 may call kfree", "from 3 places"),
        ("e1000", "e1000_open", "Yes: e1000_open is part of e1000", "gates to it from core"),
        ("nf-tables.ko", "nft_gc", "Yes: nft_gc is part of netfilter", build.NFT),
        ("netfilter", "skb_put", "No: netfilter has no gate to skb_put: the", "from e1000"),
        ("e1000", "nft_parse_register", "a rule denies it", "removed 1 gate (rules.toml:3)"),
        ("netfilter", "cred.fsuid", "Unknown: netfilter has writes that may", "fsuid.val at"),
        ("netfilter", "cred", "Yes: netfilter may write struct cred, in part", "protected"),
        ("netfilter", "struct cred->fsuid.val", "Yes: netfilter may write", "mediate"),
        ("e1000", "cred.fsuid", "No: e1000 has no write", "by a row: netfilter"),
        ("core", "cred", "it owns the object", "owned by core"),
        ("core", "nft_counter", "Yes: core may write", "per CPU"),
        ("e1000", "page data", "Yes: e1000 may write", "from core, at bytes 0..63, 128..4095"),
        ("e1000", "e1000_adapter", "it owns the object", "by kmalloc, as private"),
        ("e1000", "sk_buff.destructor", "the class net opens every field", "called by core"),
        ("netfilter", "sk_buff.len", "shares the key of the class net", "reads are not gated"),
        (
            "ipv6",
            "cred",
            "Unknown: ipv6 has no write to struct cred, but ipv6 is binary",
            "ipv6.ko",
        ),
    ],
)
def test_answers(compartment, subject, answer, step):
    first, *steps = lines(compartment, subject)
    assert answer in first
    assert any(step in line for line in steps)


def test_a_reader_is_told_that_it_only_reads():
    reads = (model.Read("e1000", "struct cred", None, ("fsuid.val",)),)
    assert lines("e1000", "cred.fsuid", reads=reads)[0].endswith(": it only reads it.")


def test_a_rule_explains_only_what_it_covers():
    denials = (denial("e1*", object="cred", field="fsuid"), denial("e1000", function="gone"))
    assert lines("e1000", "struct cred.fsuid.val", denials=denials)[:2] == [
        "No: e1000 has no write to struct cred.fsuid.val: a rule denies it.",
        "  rule        denies e1* writes to cred.fsuid, and removed 2 writes (rules.toml:7)",
    ]
    assert lines("e1000", "gone", denials=denials)[0].endswith("a rule denies it.")
    assert lines("netfilter", "gone", denials=denials)[0].endswith("found no such call.")
    by_module = (denial("nft_ct", function="skb_*"),)
    assert lines("netfilter", "skb_put", denials=by_module)[0].endswith("a rule denies it.")
    assert lines("e1000", "nft_counter", denials=denials)[0].endswith("the analysis found none.")


def test_a_no_names_the_blind_spots_that_could_hide_a_yes():
    spots = tuple(
        model.BlindSpot(kind, "netfilter", kind, "unseen") for kind in ("no-target", "assembly")
    )
    assert "no-target" in lines("netfilter", "skb_put", blind_spots=spots)[-1]
    assert "assembly" in lines("netfilter", "page data", blind_spots=spots)[-1]


def test_a_write_reaches_the_other_members_of_a_union():
    cred = replace(build.CRED, members=("core", "netfilter", "e1000"))
    writes = (
        build.write("netfilter", cred, "rcu", 8, 16),
        build.write("netfilter", cred, "low", 0, 1, bits=(0, 1)),
        build.write("netfilter", cred, None, 56, 8),
        build.write("e1000", cred, "non_rcu", 8, 4),
        build.write("e1000", cred, "high", 0, 1, bits=(1, 1)),
    )
    policy = build.sample(objects=(cred,), writes=writes)
    assert explain(policy, "netfilter", "cred.non_rcu").verdict == "yes"
    assert explain(policy, "netfilter", "cred.high").verdict == "no"


def test_a_write_holds_wherever_its_struct_lies():
    link = build.placement("struct list_head", "mediate", ("core", "e1000"), size=16)
    lock = build.placement("mutex", "mediate", ("core",), parts=(model.Part(link.object, None, 8),))
    parts = (model.Part("mutex", None, 8), model.Part(link.object, None, 48, None))
    host = build.placement("net", "mediate", ("core",), size=80, parts=parts)
    fields = {"lock.owner": 8, "lock.wait.next": 16, "lock.wait.prev": 24, "hash": 64}
    policy = build.sample(
        objects=(link, lock, host),
        writes=(
            build.write("e1000", link, "next", 0, 8),
            *(build.write("core", host, field, offset, 8) for field, offset in fields.items()),
        ),
        reads=(model.Read("e1000", "net", None, ("id",)),),
    )
    asked = ("net", "net.lock", *(f"net.{field}" for field in fields), "net.id")
    verdicts = [explain(policy, "e1000", subject).verdict for subject in asked]
    assert verdicts == ["yes", "no", "no", "yes", "no", "yes", "unknown"]
    assert "it writes struct list_head.next" in list(explain(policy, "e1000", "net").lines())[1]
    assert explain(policy, "netfilter", "net").verdict == "no"


def test_a_cycle_of_parts_ends():
    assert explain(build.crowded(), "netfilter", "ring").verdict == "yes"


def test_static_names_that_repeat_are_each_answered():
    gates = tuple(build.gate(2 * n, "core", m, "probe", m) for n, m in enumerate(["e1000", "ipv6"]))
    assert [line for line in lines("core", "probe", gates=gates) if line.startswith("Yes")] == [
        "Yes: core may call probe in e1000.",
        "Yes: core may call probe in ipv6.",
    ]


def test_objects_of_one_name_give_the_yes_or_one_no():
    objects = tuple(build.placement("debug", "private", (m,), file=m) for m in ("e1000", "core"))
    assert lines("core", "debug", objects=objects, writes=())[:2] == [
        "Yes: core can write debug: it owns the object.",
        "  object      type of core, owned by core",
    ]
    assert lines("netfilter", "debug", objects=objects, writes=())[-1] == (
        "  likewise    1 other object of this name"
    )


def test_a_long_list_is_cut_and_says_so():
    writes = tuple(build.write("e1000", build.SKB, f"f{n}", n, 1) for n in range(30))
    assert "and 18 more" in lines("e1000", "sk_buff", writes=writes)[13]


@pytest.mark.parametrize(
    ("compartment", "subject", "message"),
    [
        ("e100", "kfree", "Did you mean 'e1000'?"),
        ("e1000", "kfre", "Did you mean 'kfree'?"),
        ("e1000", "skbuff.len", "Did you mean 'struct sk_buff'"),
        ("e1000", "sk_buff.protocl", "Did you mean 'protocol'?"),
        ("e1000", "cred.zzz", "Ask about 'struct cred' as a whole."),
        ("core", "nft_counter.any", "Ask about 'nft_counter' as a whole."),
        ("e1000", "sk_buff.protocol.zzz", "Ask about 'protocol' as a whole."),
        ("e1000", "sk_buff.protocol[9]", "Ask about 'protocol' as a whole."),
        ("e1000", "sk_buff.proto", "Did you mean 'protocol'?"),
        ("e1000", "zzz", "rules.toml:3 denies e1000 calls to netfilter"),
        ("e1000", "", "no function or object ''"),
    ],
)
def test_unknown_names(compartment, subject, message):
    with pytest.raises(BulkheadError) as error:
        lines(compartment, subject)
    assert message in str(error.value)


@pytest.mark.slow
@given(policies())
def test_every_gate_and_write_is_a_yes_in_printable_lines(policy):
    asked = [(gate.source, gate.function) for gate in policy.gates]
    writes = [write for write in policy.writes if write.size != 0]
    names = [dotted(write.object, write.field) for write in policy.writes]
    asked += [(write.compartment, write.object) for write in writes]
    # These policies may give one field two places, of which a row covers only one.
    fields = [(w.compartment, dotted(w.object, w.field)) for w in writes if w.field]
    asked += [pair for pair in fields if names.count(pair[1]) == 1]
    for compartment, subject in asked:
        explanation = explain(policy, compartment, subject)
        assert explanation.verdict == "yes"
        assert all(line.isprintable() for line in explanation.lines())

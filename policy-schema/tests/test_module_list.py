from contextlib import suppress

import pytest

from bulkhead_policy import module_list
from bulkhead_policy.errors import BulkheadError

LSMOD = """\
Module                  Size  Used by
nf_tables             303104  2 nft_ct,nft_nat
9p                     16384  0
brd                    16384  -2
"""


@pytest.fixture
def load(tmp_path):
    def read(content):
        (path := tmp_path / "my list").write_bytes(content.encode(errors="surrogateescape"))
        return module_list.load(path)

    return read


@pytest.mark.parametrize(
    "text",
    [
        LSMOD,
        LSMOD.replace("Used by", "Used by    Tainted: G"),
        f"\ufeff{LSMOD}".replace("\n", " \r\n\r\n") * 2,
        f"root@web1:~$ lsmod\n{LSMOD}",
        f"Modules of web1\n\n{LSMOD}",
        f"root@web1:~# lsmod\n{LSMOD}root@web1:~# ",
        "nf_tables 303104 2 nft_ct, Live 0xffffffffc0a00000\n9p 1 0 - Live 0x0 (OE)\nbrd 1 0 - x",
        "nf_tables\n9p\nbrd",
        "nf_tables 9p brd\n",
        "nf_tables, 9p, brd\n",
        "Module\nnf_tables\n9p\nbrd\n",
        '"Module";"Size"\n"nf_tables";"303104"\n"9p";"1"\n"brd";"1"\n',
        "# at boot\n; and later\nnf-tables # firewall\n9p\nbrd rd_size=4096\n",
        "kernel/net/nf_tables.ko.xz\n/lib/modules/6.1.0-1/9p.ko\nbrd.ko\n",
    ],
)
def test_the_way_it_was_saved_makes_no_difference(load, text):
    assert load(text) == {"nf_tables", "9p", "brd"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "my list: names no module.*lsmod"),
        (LSMOD.splitlines()[0], "names no module"),
        ("brd\nsh: lsmod: not found", "my list:2: 'sh: lsmod: not found' is no module's name"),
        (f"{LSMOD}nf_*", "my list:5: 'nf_\\*'"),
        ('{"kind":"compartment"}', "my list:1: .*--crossings"),
        ("brd\udcff", "not UTF-8"),
    ],
)
def test_what_is_no_list_is_refused(load, text, message):
    with pytest.raises(BulkheadError, match=message):
        load(text)


@pytest.mark.parametrize("unit", ["/", ":", "a/", "[]$", "a.ko", "; ", "1."])
def test_a_line_that_would_take_hours_at_a_square_cost_is_read(load, unit):
    with suppress(BulkheadError):
        load(f"{unit * 500_000}! !")

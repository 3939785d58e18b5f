"""The report, in a real browser."""

import math
import re
from contextlib import ExitStack

import pytest

import sample_policy as build
from browser import Graph, chromium, opened, wait_until
from bulkhead_generators import report
from bulkhead_policy import model, storage
from bulkhead_policy.text import printable
from large_policy import large
from policy_strategies import HOSTILE_NAMES, hostile

pytestmark = pytest.mark.slow

HERE = "drivers/net/e1000_main.c:10"


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def show(browser, tmp_path):
    with ExitStack() as stack:

        def open_report(policy):
            (tmp_path / "report.html").write_bytes(report.render(policy))
            return Graph(stack.enter_context(opened(browser, tmp_path / "report.html")))

        yield open_report


def attention(graph):
    return {
        section.get_attribute("id"): [
            row.locator("td").all_text_contents() for row in section.locator("tbody tr").all()
        ]
        for section in graph.frame.locator("section").all()
    }


def test_it_opens_with_what_needs_attention(show):
    graph = show(build.sample())
    tables = attention(graph)
    assert tables.pop("risks")[0][:3] == ["74", "e1000", "page data"]
    first = graph.frame.locator("#risks tbody tr").first.bounding_box()
    assert first["y"] + first["height"] < 600
    assert tables == {
        "protected": [["netfilter", "struct cred.fsuid.val", "its own code", f"{build.NFT}:80"]],
        "pointers": [
            [
                "struct sk_buff.destructor",
                "e1000, netfilter",
                "core",
                "sock_wfree, e1000_open",
                HERE,
            ]
        ],
        "findings": [["netfilter", "nft_parse_register", "arg0", "unchecked-index: of regs", HERE]],
        "widest": [
            ["e1000", "2", "1", "4", "2", "0"],
            ["netfilter", "1", "1", "1", "1", "1"],
            ["ipv6", "1", "1", "unknown", "unknown", "0"],
        ],
        "blind-spots": [["binary-only", "ipv6", "ipv6.ko", "its writes are unknown", ""]],
    }
    assert "The writes of ipv6 are unknown." in graph.frame.inner_text("#protected")
    graph.frame.click("#protected a")
    graph.status("netfilter and its 2 neighbours")


def test_the_cores_lines_are_hidden_until_they_are_asked_for(show):
    graph = show(build.sample())
    assert graph.tips("dots") == ["core", "e1000", "ipv6", "netfilter"]
    assert graph.tips("bands") == ["address space 0", "address space 1"]
    assert graph.tips("lines") == ["ipv6 → netfilter: 1 gate, unknown fields, 1 check"]
    graph.frame.check("#with-core")
    widths = [line["line_width"] for line in sorted(graph.drawn("lines"), key=lambda r: r["tip"])]
    assert len(widths) == 3
    assert widths[0] > widths[1] > widths[2]


def test_search_then_click_a_line_and_read_its_rows(show):
    graph = show(build.sample())
    graph.search("E1000.ko", "e1000 and its 1 neighbour")
    assert graph.tips("dots") == ["core", "e1000"]
    rows = graph.click_line("e1000 → core")
    assert rows["From e1000 to core"] == {
        "Gates (2)": [
            ["kfree", HERE, "call, switches rights"],
            ["skb_put", HERE, "call, keeps the caller's rights"],
        ],
        "Writes to objects of core (4)": [
            ["page data", HERE, "transfer, widened"],
            ["struct sk_buff.len", HERE, "share, by skb_put"],
            ["struct sk_buff.ip_summed", HERE, "share"],
            ["struct sk_buff.protocol", HERE, "share"],
        ],
    }
    assert rows["From core to e1000"]["Checks (1)"] == [
        ["e1000_open", HERE, "caller: ret in -4095..0"]
    ]
    graph.frame.fill("#panel input", "intr")
    assert graph.rows() == {
        "From e1000 to core": {},
        "From core to e1000": {"Gates (1)": [["e1000_intr", HERE, "interrupt, switches rights"]]},
    }


def test_a_line_between_modules_shows_the_fields_that_both_use(show):
    gates = (*build.sample().gates, build.gate(20, "e1000", "netfilter", "nf_hook"))
    rows = show(build.sample(gates=gates)).click_line("e1000 → netfilter")
    shared = rows["From e1000 to netfilter"]["Writes to other fields that netfilter uses (2)"]
    assert [row[0] for row in shared] == ["struct sk_buff.len", "struct sk_buff.protocol"]


def test_search_finds_modules_objects_and_near_names(show):
    graph = show(build.sample())
    graph.search("nft_ct", "netfilter and its")
    graph.search("cred", "struct cred of core can be written by 1 other compartment")
    assert list(graph.click_line("netfilter → core")["From netfilter to core"]) == [
        "Writes to objects of core (1)"
    ]
    graph.frame.fill("#search", "netfliter")
    matches = graph.frame.locator("#matches", has_text="closest")
    assert matches.inner_text().startswith("netfilter")


def test_a_dot_and_a_band_lead_to_their_neighbourhoods(show):
    graph = show(build.sample())
    dot = next(row for row in graph.drawn("dots") if row["tip"] == "ipv6")
    graph.click(dot["x"], dot["y"])
    graph.status("ipv6 and its 1 neighbour")
    assert "Binary-only" in graph.frame.inner_text("#panel")
    graph.frame.click("#overview")
    graph.status("4 compartments")
    number = next(row for row in graph.drawn("labels") if row["text"] == "1")
    graph.click(number["x"], number["y"])
    graph.status("Address space 1")
    assert "At home here: ipv6. Also mapped here: netfilter." in graph.frame.inner_text("#panel")


def test_what_was_not_seen_is_not_shown_as_none(show):
    graph = show(build.sample(findings=()))
    assert graph.frame.inner_text("nav a[href='#table=findings'] b") == "unknown"
    assert "code without IR was not searched" in graph.frame.inner_text("#findings")
    assert graph.frame.locator("#panel tbody td").all_inner_texts()[1:] == ["1", "unknown", "1"]


def test_a_line_tells_callbacks_that_change_space_from_calls_that_do(show):
    def colour(*added):
        (line,) = show(build.sample(gates=(*build.sample().gates, *added))).drawn("lines")
        return line["line_color"]

    back = build.gate(20, "netfilter", "ipv6", "f", kind="callback")
    assert len({colour(), colour(back), colour(build.gate(20, "netfilter", "ipv6", "f"))}) == 3


def test_an_object_lists_everyone_who_can_write_it(show):
    graph = show(build.sample())
    graph.search("sk_buff", "struct sk_buff of core can be written by 2")
    assert graph.writers() == {
        "core": "owning it",
        "e1000": "its class, a row",
        "netfilter": "a shared key",
    }
    for typed in ("fsuid.val", "cred->fsuid"):
        graph.search("ipv6", "ipv6 and its")
        graph.search(typed, "struct cred.fsuid.val of core")
    graph.search("kfree()", "kfree of core may be called by 2")


def test_reload_back_and_a_copied_link_restore_each_view(show):
    graph = show(build.sample())
    page = graph.frame

    def seen():
        page.wait_for_selector("body[data-shown]")
        return page.locator("#panel:visible, #listing:visible").inner_text()

    def step(action, awaited):
        action()
        page.wait_for_selector(awaited)
        views.append((page.evaluate("location.href"), seen()))

    views = [(page.url, seen())]
    step(lambda: page.click("nav a[href='#table=risks']"), "#listing h2")
    step(lambda: page.click("#listing a:text('struct cred')"), "#writers")
    step(lambda: page.click("#writers a:text('netfilter')"), "#panel h3:text('netfilter')")
    step(lambda: page.click("#panel tbody a:text('core')"), "#panel input")
    page.fill("#panel input", "kfree")
    views[-1] = (page.evaluate("location.href"), seen())
    step(lambda: graph.search("sk_buff.len", "sk_buff.len"), "#writers")
    assert len({text for _, text in views}) == len(views)
    for address, text in reversed(views):
        page.wait_for_url(address)
        wait_until(
            page,
            "t => [...document.querySelectorAll('#panel, #listing')]"
            ".some(part => part.checkVisibility() && part.innerText === t)",
            text,
        )
        page.reload()
        assert seen() == text
        page.go_back()
    for address, text in views:
        page.goto("about:blank")
        page.goto(address)
        assert seen() == text


@pytest.mark.parametrize("keys", ["module=absent", "space=9", "table=constructor", "object=%ZZ"])
def test_an_address_that_names_nothing_says_so(show, keys):
    page = show(build.sample()).frame
    page.goto(f"{page.url}#{keys}")
    assert re.search("has no|No such name", page.inner_text("#listing:visible"))


def test_the_keyboard_reaches_a_line_and_its_rows(show):
    graph = show(build.sample())
    page, keyboard = graph.frame, graph.frame.keyboard
    keyboard.press("/")
    keyboard.type("e1000")
    page.wait_for_selector("#matches a")
    keyboard.press("ArrowDown")
    page.wait_for_selector("#matches a:focus")
    keyboard.press("Escape")
    assert page.locator("#matches a").count() == 0
    keyboard.press("ArrowDown")
    page.wait_for_selector("#matches a:focus")
    keyboard.press("Enter")
    page.wait_for_selector("#panel:focus")
    for _ in range(2):
        keyboard.press("Tab")
    assert page.inner_text(":focus") == "core ↔ e1000"
    keyboard.press("Enter")
    page.wait_for_selector("#panel input")
    assert "Gates (2)" in graph.rows()["From e1000 to core"]


def test_a_narrow_window_never_scrolls_sideways(show):
    page = show(build.sample()).frame
    page.set_viewport_size({"width": 360, "height": 700})
    for keys in ("", "table=risks", "object=struct+cred", "module=e1000&from=core&to=e1000"):
        page.goto(f"{page.url.partition('#')[0]}#{keys}")
        page.wait_for_selector(f"body[data-shown='#{keys}']")
        wait_until(page, "document.documentElement.scrollWidth <= innerWidth")


def test_a_table_of_thousands_of_rows_has_them_all(show):
    names = [f"f{number:04}" for number in range(2345)]
    spots = tuple(model.BlindSpot("assembly", "e1000", name, "it is opaque") for name in names)
    page = show(build.sample(blind_spots=spots)).frame
    assert "The first 10 of 2,345 rows" in page.inner_text("#blind-spots")
    page.click("#blind-spots a:text('Show all')")
    page.wait_for_selector("#count")
    found = []
    for _ in range(12):
        found += page.locator("#listing td:nth-child(3)").all_inner_texts()
        page.click("#listing button:text('Next')")
    assert found == names
    page.fill("#listing input", "F1")
    page.click("#listing button:text('Previous')")
    page.reload()
    assert page.inner_text("#count") == "801 to 1,000 of 1,000 rows"


def test_names_stay_text(show):
    name = "".join(HOSTILE_NAMES) + "$$x$$"
    graph, shown = show(hostile(name)), printable(name)
    assert attention(graph)["findings"][0][:2] == [
        f"netfilter{shown}",
        f"nft_parse_register{shown}",
    ]
    assert graph.frame.title().endswith(f"6.1.0{shown}")
    graph.search("e1000a", "and its 1 neighbour")
    gates = graph.click_line("→ core")[f"From e1000{shown} to core"]["Gates (2)"]
    assert gates[0][:2] == [f"kfree{shown}", f"{build.E1000}{shown}:10"]
    assert graph.frame.locator("img").count() == 0


@pytest.mark.parametrize(
    "policy",
    [
        build.empty(),
        build.empty(
            compartments=(build.compartment("brd"),), spaces=(model.Residence(0, "brd", 5, True),)
        ),
    ],
    ids=["only the core", "no core"],
)
def test_one_compartment_is_enough(policy, show):
    graph = show(policy)
    assert graph.tips("dots") == [policy.compartments[0].name]
    graph.search(policy.compartments[0].name, "and its 0 neighbours")


def test_four_thousand_modules_stay_legible(show):
    def is_legible():
        places = [(dot["x"], dot["y"]) for dot in graph.drawn("dots")]
        gaps = (math.dist(a, b) for n, a in enumerate(places) for b in places[:n])
        return min(gaps) > 0.03 and 0 < len(graph.drawn("lines")) <= 150

    graph = show(large(4000, gates_each=3, writes_each=3))
    assert graph.status().startswith("4,001 compartments in 500 address spaces")
    assert "most neighbours" in graph.status()
    assert "driver_0000" in graph.tips("dots")
    graph.frame.click("#next")
    second_page = set(graph.tips("dots"))
    for typed, shown in (("30", "30"), ("999", "30")):
        graph.frame.fill("#page", typed)
        graph.frame.press("#page", "Enter")
        assert graph.frame.input_value("#page") == shown
    assert is_legible()
    assert second_page & set(graph.tips("dots")) == {"core"}
    graph.search("driver_0000", "driver_0000 and its 1,0")
    assert is_legible()
    graph.search("driver_3996", "driver_3996 and its")
    rows = graph.click_line("driver_3996 → driver_0000")["From driver_3996 to driver_0000"]
    assert rows["Gates (1)"][0][0] == "driver_0000_op0"


def test_the_demos_report_is_small_and_lists_every_gate_of_a_line(show, demo_policy, tmp_path):
    policy = storage.load(demo_policy)
    graph = show(policy)
    assert (tmp_path / "report.html").stat().st_size < 10_000_000
    assert len(graph.drawn("dots")) == len(policy.compartments)
    graph.search("nft_ct", "nft_ct and its")
    rows = graph.click_line("nft_ct → nf_tables")["From nft_ct to nf_tables"]
    expected = [g.function for g in policy.gates if (g.source, g.target) == ("nft_ct", "nf_tables")]
    assert [row[0] for row in rows[f"Gates ({len(expected)})"]] == expected

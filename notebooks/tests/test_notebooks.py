import re
import runpy
from pathlib import Path

import nbclient
import nbformat
import pytest

import bulkhead
import sample_policy as build
from browser import Graph, chromium, opened
from bulkhead_policy import storage
from bulkhead_policy.text import printable
from policy_strategies import HOSTILE_NAMES, hostile

FOLDER = Path(__file__).parents[1]
each_notebook = pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*.ipynb")), ids=lambda p: p.stem
)


def run(path, policy=None):
    """Execute a notebook, perhaps on another policy, and return each HTML output."""
    notebook = nbformat.read(path, as_version=4)
    for cell in notebook.cells if policy else []:
        cell.source = re.sub(r'"examples/.*?"', lambda _: repr(str(policy)), cell.source)
    nbclient.execute(notebook, cwd=FOLDER)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    return [output.data["text/html"] for output in outputs if "data" in output]


def page_of(outputs, folder):
    (folder / "outputs.html").write_text("<meta charset=utf-8>" + "".join(outputs), "utf-8")
    return folder / "outputs.html"


@each_notebook
def test_it_is_saved_without_outputs_and_names_its_policies_in_one_line(path):
    cells = nbformat.read(path, as_version=4).cells
    assert not any(cell.get("outputs") for cell in cells)
    assert sum("examples/" in line for cell in cells for line in cell.source.split("\n")) == 1


@pytest.mark.slow
@each_notebook
def test_it_runs_on_the_example_and_its_graph_works_offline(path, tmp_path):
    outputs = run(path)
    assert sum("<td>" in html for html in outputs) >= 4
    example = bulkhead.load(FOLDER / "examples/policy.json")
    expected = example.table("gates", source="nft_nat", target="nf_tables")["function"]
    with chromium() as browser, opened(browser, page_of(outputs, tmp_path), width=1000) as page:
        graph = Graph(page.query_selector("iframe").content_frame())
        graph.search("nft_nat", "nft_nat and its")
        rows = graph.click_line("nft_nat → nf_tables")["From nft_nat to nf_tables"]
    assert [row[0] for row in rows[f"Gates ({len(expected)})"]] == expected


@pytest.mark.slow
@each_notebook
def test_it_runs_on_a_policy_with_no_rows(path, tmp_path):
    sample = build.sample()
    bare = build.empty(compartments=sample.compartments, spaces=sample.spaces)
    storage.save(bare, tmp_path / "bare.json")
    assert sum("<iframe" in html for html in run(path, tmp_path / "bare.json")) == 1


@each_notebook
def test_it_runs_on_the_demo_policy(path, demo_policy):
    assert max(map(len, run(path, demo_policy))) < 10_000_000


@pytest.mark.slow
def test_names_stay_text_in_a_notebook(tmp_path):
    name = "".join(HOSTILE_NAMES)
    storage.save(hostile(name), tmp_path / "hostile.json")
    outputs = run(FOLDER / "1-tour.ipynb", tmp_path / "hostile.json")
    with chromium() as browser, opened(browser, page_of(outputs, tmp_path)) as page:
        assert printable(f"ipv6{name}") in Graph(page.frames[1]).tips("dots")
        assert page.locator("script, img:visible").count() == 0


@pytest.mark.slow
def test_the_tour_and_its_graph_agree_with_the_query_on_who_writes_a_socket(tmp_path):
    outputs = run(FOLDER / "1-tour.ipynb")
    rows = bulkhead.load(FOLDER / "examples/policy.json").query("writers", object="sock")
    expected = {row["compartment"] for row in rows}
    assert {"nf_nat", "nf_conntrack"} <= expected
    with chromium() as browser, opened(browser, page_of(outputs, tmp_path)) as page:
        table = page.locator("table", has=page.locator("th:text-is('whole')"))
        assert set(table.locator("td:first-of-type").all_inner_texts()) == expected
        graph = Graph(page.frames[1])
        graph.search("struct sock", "struct sock of core")
        assert graph.writers().keys() == expected


@pytest.mark.slow
def test_a_notebook_that_is_not_trusted_shows_a_picture(tmp_path):
    html = bulkhead.load(FOLDER / "examples/policy.json").draw()._repr_html_()
    # Jupyter takes these out of a saved notebook until its reader trusts it.
    stripped = re.sub(r"(?s)<(iframe|style)\b.*?</\1>", "", html)
    for output, is_shown in ((html, False), (stripped, True)):
        with chromium() as browser, opened(browser, page_of([output], tmp_path)) as page:
            assert page.evaluate("document.images[0].naturalWidth") == 720
            assert page.is_visible("img") == is_shown


def test_the_examples_are_small_policies_from_the_analyzer():
    paths = sorted(FOLDER.glob("examples/*.json"))
    assert [storage.load(path).made_by.kernel[:2] for path in paths] == ["6.", "6."]
    assert all(path.stat().st_size < 2_500_000 for path in paths)


def test_an_example_can_be_derived_again(demo_kernel):
    script = runpy.run_path(FOLDER / "examples/regenerate.py")
    derived = script["analyze"](demo_kernel, script["EXAMPLES"]["before-nat.json"])
    shipped = bulkhead.load(FOLDER / "examples/before-nat.json")
    assert derived.table("compartments")["name"] == shipped.table("compartments")["name"]
    assert derived.why("nf_tables", "sk_buff.mark")


def test_the_example_in_the_api_page_runs(monkeypatch, capsys):
    monkeypatch.chdir(FOLDER.parent)
    exec(re.search(r"```python\n(.*?)```", Path("docs/api.md").read_text("utf-8"), re.S)[1], {})
    assert "Yes: nf_tables may write struct sk_buff.mark." in capsys.readouterr().out

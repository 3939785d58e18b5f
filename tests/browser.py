"""Drives a page with the compartment graph in the system's Chromium, as a person would."""

import shutil
import time
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

_PATIENCE_SECONDS = 120
#: The rows that Bokeh draws in one layer.
_ROWS = """name => {
    const { data } = Bokeh.documents[0].get_model_by_name(name);
    const row = (_, n) => Object.fromEntries(Object.keys(data).map(key => [key, data[key][n]]));
    return Object.values(data)[0].map(row);
}"""
_PIXEL = """([x, y]) => {
    const { frame } = Bokeh.index.roots[0];
    return { x: frame.x_scale.compute(x), y: frame.y_scale.compute(y) };
}"""


@contextmanager
def chromium():
    program = shutil.which("chromium")
    assert program, "chromium is not installed; `make test` installs it"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@contextmanager
def opened(browser, path, width=1400):
    """Yield the page of a file. It fails on a console error or warning, or on any other request."""
    page = browser.new_page(viewport={"width": width, "height": 1000})
    page.set_default_timeout(_PATIENCE_SECONDS * 1000)
    noise, address = [], path.resolve().as_uri()
    page.on("console", lambda m: m.type in ("error", "warning") and noise.append(m.text))
    page.on("pageerror", lambda error: noise.append(str(error)))
    page.on(
        "request",
        lambda request: request.url.partition("#")[0] != address and noise.append(request.url),
    )
    try:
        page.goto(address)
        yield page
        assert not any(frame.evaluate("window.injected") for frame in page.frames)
    finally:
        page.close()
        assert noise == []


def wait_until(page, script, argument=None):
    """Playwright's `wait_for_function` polls with `eval`, which the report forbids."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not page.evaluate(script, argument):
        assert time.monotonic() < deadline, f"never true: {script}"
        page.wait_for_timeout(50)


class Graph:
    """The graph in a page or a frame."""

    def __init__(self, frame):
        self.frame = frame
        frame.wait_for_selector("#explorer[data-ready]", state="attached")

    def drawn(self, layer):
        return self.frame.evaluate(_ROWS, layer)

    def tips(self, layer):
        return sorted(row["tip"] for row in self.drawn(layer))

    def status(self, awaited=""):
        return self.frame.locator("#status", has_text=awaited).inner_text()

    def search(self, text, awaited):
        """Take the first match, and wait for the status line to hold `awaited`."""
        self.frame.fill("#search", text)
        self.frame.press("#search", "Enter")
        self.status(awaited)

    def writers(self):
        """Return by what right each compartment can write the object that is shown."""
        rows = self.frame.locator("#writers tbody tr").all()
        return {r.locator("a").inner_text(): r.locator("td").nth(1).inner_text() for r in rows}

    def click(self, x, y):
        self.frame.locator("#ring").scroll_into_view_if_needed()
        self.frame.click("#ring", position=self.frame.evaluate(_PIXEL, [x, y]))

    def click_line(self, tip):
        """Click the middle of the line whose tip holds `tip`, and return the rows that it shows."""
        line = next(row for row in self.drawn("lines") if tip in row["tip"])
        self.click(*(line[axis][len(line[axis]) // 2] for axis in ("xs", "ys")))
        self.frame.wait_for_selector("#panel input")
        return self.rows()

    def rows(self):
        """Return the panel's rows as name, source line and description, by direction and title."""
        return self.frame.evaluate("""() => {
            const tables = {};
            let direction;
            for (const part of document.querySelectorAll("#panel h4, #panel > div > details")) {
                if (part.matches("h4")) direction = tables[part.textContent] = {};
                else direction[part.firstChild.textContent] = [...part.querySelectorAll("tbody tr")]
                    .map(row => [...row.cells[0].childNodes, row.cells[1]].map(n => n.textContent));
            }
            return tables;
        }""")

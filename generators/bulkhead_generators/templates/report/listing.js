// A table of any length as a view of its own, with a filter and pages.

const ROWS_ON_A_PAGE = 200;

// A cell is as report/pages.py packs it.
function cellOf(value) {
  if (value === null || typeof value === "number") {
    return element("td", { className: "number" }, value?.toLocaleString("en") ?? "unknown");
  }
  if (value.address) return element("td", {}, element("a", { href: value.address }, value.text));
  return element("td", {}, value.lines ? fold(value.text, value.lines) : value);
}

const textOf = (row) =>
  row
    .map((value) => value?.lines?.join(" ") ?? value?.text ?? value)
    .join(" ")
    .toLowerCase();

function list(title, meaning, header, rows) {
  const body = element("tbody", {});
  const count = element("span", { id: "count", role: "status" });
  const filter = element("input", {
    type: "search",
    value: here().filter ?? "",
    placeholder: "Filter the rows",
    ariaLabel: "Filter",
    oninput: () => turn(1),
  });
  const [previous, next] = ["Previous", "Next"].map((name) => element("button", {}, name));
  const texts = once(() => rows.map(textOf));

  function turn(wanted) {
    const typed = filter.value.trim().toLowerCase();
    const kept = typed ? rows.filter((_, n) => texts()[n].includes(typed)) : rows;
    const pages = Math.ceil(kept.length / ROWS_ON_A_PAGE) || 1;
    const page = Math.min(Math.max(1, Math.floor(wanted) || 1), pages);
    const first = (page - 1) * ROWS_ON_A_PAGE;
    const shown = kept.slice(first, first + ROWS_ON_A_PAGE);
    body.replaceChildren(...shown.map((row) => element("tr", {}, ...row.map(cellOf))));
    const span = [first + 1, first + shown.length].map((n) => n.toLocaleString("en")).join(" to ");
    count.textContent = `${pages > 1 ? `${span} of ` : ""}${counted(kept.length, "row")}`;
    previous.hidden = next.hidden = pages === 1;
    previous.onclick = () => turn(page > 1 ? page - 1 : pages);
    next.onclick = () => turn(page < pages ? page + 1 : 1);
    amend({ filter: filter.value || null, page: page > 1 ? page : null });
  }

  turn(Number(here().page));
  const titles = element("tr", {}, ...header.map((name) => element("th", {}, name)));
  const whole = element("table", {}, element("thead", {}, titles), body);
  byId("listing").replaceChildren(
    element("h2", { tabIndex: -1 }, title),
    element("p", { className: "note" }, meaning),
    element("div", { className: "controls" }, filter, previous, next, count),
    element("div", { className: "rows", tabIndex: 0, role: "region", ariaLabel: title }, whole),
  );
}

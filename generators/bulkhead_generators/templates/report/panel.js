// The panel beside the graph. Names reach the page only as text nodes, never as markup.

const ROWS_AT_FIRST = 100;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const link = (text, onclick, ...more) =>
  element("button", { className: "link", onclick }, text, ...more);

// `cells` makes the cells of one row, and runs only for the rows that are shown.
function table(header, rows, cells, isNumeric = false) {
  const body = element("tbody", {});
  const more = link("", () => extend(10 * ROWS_AT_FIRST));
  const cell = (tag) => (content, n) =>
    element(tag, { className: n && isNumeric ? "number" : "" }, ...[content].flat());
  function extend(count) {
    const next = rows.slice(body.rows.length, body.rows.length + count);
    body.append(...next.map((row) => element("tr", {}, ...cells(row).map(cell("td")))));
    more.textContent = `Show more (${counted(rows.length - body.rows.length, "row")} left)`;
    more.hidden = body.rows.length === rows.length;
  }
  extend(ROWS_AT_FIRST);
  const titles = header.map((title, n) =>
    element("th", { className: body.rows[0]?.cells[n].className ?? "" }, title),
  );
  return element(
    "div",
    {},
    element("table", {}, element("thead", {}, element("tr", {}, ...titles)), body),
    more,
  );
}

function fillPanel(...children) {
  byId("panel").replaceChildren(...children);
  byId("panel").scrollTop = 0;
}

const atLeast = (known) => (known ? `${known} or more` : "unknown");

function lineTable(shown, on) {
  const sum = (line, key) => line.edges.reduce((total, edge) => total + edge[key], 0);
  const cells = (line) => [
    link(lineName(line), () => on.line(line)),
    sum(line, "gates"),
    line.edges.some((edge) => edge.source.binary)
      ? atLeast(sum(line, "fields"))
      : sum(line, "fields"),
    sum(line, "checks"),
  ];
  return table(["Between", "Gates", "Fields", "Checks"], shown, cells, true);
}

function describe(node) {
  const others = node.spaces.filter((space) => space !== node.home);
  const visits =
    others.length > 8 ? counted(others.length, "other space") : `space ${others.join(", ")}`;
  return [
    node === core
      ? "Runs in every address space, under key 0."
      : `At home in address space ${node.home}, under key ${node.key}.`,
    others.length ? `Also runs in ${visits}.` : "",
    node.modules.some((name) => name !== node.name) ? `Modules: ${node.modules.join(", ")}.` : "",
    node.binary ? "Binary-only: what it writes is unknown, not none." : "",
    `Confined: ${node.confined.join(", ") || "nothing"}.`,
  ].join(" ");
}

function overlap(first, second) {
  const holds = (outer, inner) =>
    !outer || outer === inner || [".", "["].some((mark) => inner?.startsWith(outer + mark));
  return holds(first, second) || holds(second, first);
}

// Returns the tables of what `source` may do to `target`, as titles and rows.
async function edgeTables(source, target) {
  const [own, other] = await Promise.all([rowsOf(source), rowsOf(target)]);
  const used = Map.groupBy([...other.writes, ...other.reads], ([object]) => object);
  const isUsed = ([object, field]) => used.get(object)?.some((use) => overlap(field, use[1]));
  const writes = (wanted) => own.writes.filter(wanted).map((write) => write[3]);
  return [
    ["Gates", "Function", own.gates[target.index] ?? []],
    ["Checks", "Function", own.checks[target.index] ?? []],
    [`Writes to objects of ${target.name}`, "Field", writes((write) => write[2] === target.index)],
    [
      `Writes to other fields that ${target.name} uses`,
      "Field",
      writes((write) => write[2] !== target.index && isUsed(write)),
    ],
  ];
}

async function linePanel(line, first, filter, on) {
  const ends =
    line.edges.length === 2 && line.ends[1] === first ? line.ends.toReversed() : line.ends;
  const directions = await Promise.all(
    [ends, ends.toReversed()].map(async ([source, target]) => ({
      source,
      target,
      tables: await edgeTables(source, target),
    })),
  );
  const body = element("div", {});
  const input = element("input", {
    type: "search",
    value: filter,
    placeholder: "Filter the rows",
    ariaLabel: "Filter",
    oninput: show,
  });
  function section([title, subject, all]) {
    const rows = all.filter((row) =>
      row.join(" ").toLowerCase().includes(input.value.trim().toLowerCase()),
    );
    const cells = ([name, how, place]) => [[name, element("small", {}, place)], how];
    const summary = element("summary", {}, `${title} (${rows.length.toLocaleString("en")})`);
    // Long tables start closed, so that every heading is in sight.
    const details = element(
      "details",
      { open: rows.length <= 12 },
      summary,
      table([`${subject}, source line`, "How"], rows, cells),
    );
    return rows.length ? [details] : [];
  }
  function show() {
    body.replaceChildren(
      ...directions.flatMap(({ source, target, tables }) => {
        const sections = tables.flatMap(section);
        const title = element("h4", {}, `From ${source.name} to ${target.name}`);
        return [
          title,
          ...(sections.length ? sections : [element("p", { className: "note" }, "No rows.")]),
        ];
      }),
    );
    body.querySelector("details")?.setAttribute("open", "");
  }
  show();
  const names = ends.map((node) => link(node.name, () => on.node(node)));
  const note = [
    "",
    "Direct calls stay in the caller's address space. A callback may change it.",
    "A call between them may change address space.",
  ][line.cost];
  return [
    element("h3", {}, names[0], " and ", names[1]),
    element("p", { className: "note" }, note),
    input,
    body,
  ];
}

// The panel beside the graph. Names reach the page only as text nodes, never as markup.

const ROWS_AT_FIRST = 100;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const button = (text, onclick) => element("button", { className: "link", onclick }, text);
const link = (text, keys, ...more) => element("a", { href: addressOf(keys) }, text, ...more);
const moduleLink = (node) => link(node.name, { module: node.name });
const lineAddress = (line) => ({ ...here(), filter: null, from: line.ends[0].name, to: line.ends[1].name });

const FEW = 5;
const fold = (summary, lines) =>
  element("details", {}, element("summary", {}, summary), element("pre", {}, lines.join("\n")));
const folded = (names) =>
  names.length > FEW
    ? fold(`${names.slice(0, FEW).join(", ")} and ${names.length - FEW} more`, names)
    : names.join(", ");

// `cells` makes the cells of one row, and runs only for the rows that are shown.
function table(header, rows, cells, isNumeric = false) {
  const body = element("tbody", {});
  const more = button("", () => extend(10 * ROWS_AT_FIRST));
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

function lineTable(shown) {
  const sum = (line, key) => line.edges.reduce((total, edge) => total + edge[key], 0);
  const cells = (line) => [
    link(lineName(line), lineAddress(line)),
    sum(line, "gates"),
    line.edges.some((edge) => edge.source.binary)
      ? atLeast(sum(line, "fields"))
      : sum(line, "fields"),
    sum(line, "checks"),
  ];
  return table(["Between", "Gates", "Fields", "Checks"], shown, cells, true);
}

function describe(node) {
  const spaceLinks = (spaces) =>
    spaces.flatMap((space, n) => [n ? ", " : "", link(String(space), { space })]);
  const others = node.spaces.filter((space) => space !== node.home);
  return [
    ...(node === core
      ? ["Runs in every address space, under key 0."]
      : ["At home in address space ", ...spaceLinks([node.home]), `, under key ${node.key}.`]),
    ...(others.length ? [" Also runs in space ", ...spaceLinks(others), "."] : []),
    node.modules.some((name) => name !== node.name) ? ` Modules: ${node.modules.join(", ")}.` : "",
    node.binary ? " Binary-only: what it writes is unknown, not none." : "",
    ` Confined: ${node.confined.join(", ") || "nothing"}.`,
  ];
}

function writerTable(writers) {
  const cells = ({ node, by, whole, fields, through, place }) => [
    [moduleLink(node), element("small", {}, place)],
    [by, ...(through.length ? [element("small", {}, folded(through))] : [])],
    whole ? "all" : fields.length ? folded(fields) : "some bytes",
  ];
  return element("div", { id: "writers" }, table(["Writer", "By", "Fields"], writers, cells));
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

async function linePanel(line, first, filter) {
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
    oninput() {
      amend({ filter: input.value });
      fill();
    },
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
  function fill() {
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
  fill();
  const names = ends.map(moduleLink);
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

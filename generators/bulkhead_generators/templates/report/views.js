// Shows the view that an address names.

// Finding a view may have to unpack data. Each of these returns what then draws it at once.
const nothing = (what) => () => list(`This policy has no ${what}`, "Try the search.", [], []);

async function searchView(text) {
  const { found, note } = await find(text);
  const rows = found.map(({ name, keys, note }) => [{ text: name, address: addressOf(keys) }, note]);
  return () => list(`Names like ${text}`, note, ["Name", "Is"], rows);
}

async function tableView(name) {
  if (!Object.hasOwn(packed.tables, name)) return nothing(`table ${name}`);
  const [section, rows] = [byId(name), await unpack(packed.tables[name])];
  const header = [...section.querySelectorAll("th")].map((cell) => cell.textContent);
  const title = section.querySelector("h2").firstChild.textContent.trim();
  return () => list(title, section.querySelector("p").textContent, header, rows);
}

async function namedView({ name, object = name, function: called = name, file, of, field }) {
  const objects = (object ? await allObjects() : []).filter(
    (row) => row.name === object && (file ?? row.file) === row.file,
  );
  const functions = (called ? await allFunctions() : []).filter(
    (row) => row.name === called && (of ?? row.owner.name) === row.owner.name,
  );
  if (objects.length + functions.length !== 1) return searchView(object ?? called);
  if (functions[0]) return inGraph(() => draw.function(functions[0]));
  const writers = await writersOf(objects[0]);
  return inGraph(() => draw.object(objects[0], writers, field));
}

const inGraph = (paint) => Object.assign(paint, { isGraph: true });

function viewOf(keys) {
  if (keys.table) return tableView(keys.table);
  if (keys.search) return searchView(keys.search);
  if (keys.object || keys.function || keys.name) return namedView(keys);
  if (keys.module) {
    const node = nodeNamed.get(keys.module) ?? nodes.find((n) => n.modules.includes(keys.module));
    return node ? inGraph(() => draw.node(node)) : nothing(`module ${keys.module}`);
  }
  if (keys.space) {
    const isKnown = nodes.some((node) => node.spaces.includes(Number(keys.space)));
    return isKnown ? inGraph(() => draw.space(Number(keys.space))) : nothing(`space ${keys.space}`);
  }
  const focus = "graph" in keys ? undefined : nodes[packed.focus];
  return inGraph(() => (focus ? draw.node(focus) : draw.overview()));
}

let latest;

async function show(isStep) {
  const keys = (latest = here());
  const paint = await viewOf(keys);
  if (keys !== latest) return;
  closeMatches();
  const isFront = ["graph", "module", "space", "object", "function", "name", "from"].every(
    (key) => !(key in keys),
  );
  byId("listing").hidden = Boolean(paint.isGraph);
  byId("explorer").hidden = !paint.isGraph;
  byId("front").hidden = !(paint.isGraph && isFront);
  paint();
  const line = paint.isGraph && nodeNamed.get(keys.from)?.lines.get(nodeNamed.get(keys.to));
  if (line) {
    const panel = await linePanel(line, view.middle, keys.filter ?? view.filter);
    if (keys !== latest) return;
    ring.choose(line);
    const back = link("← All lines", withoutLine());
    fillPanel(element("p", {}, back), ...panel);
  }
  if (paint.isGraph) await drawn();
  if (isStep) {
    scrollTo(0, 0);
    const start = paint.isGraph ? byId("panel") : byId("listing").firstChild;
    (byId("front").hidden ? start : byId("search")).focus({ preventScroll: true });
  }
  document.body.dataset.shown = addressOf(keys);
}

// Bokeh measures its element, so it waits until that is first in sight.
const drawn = once(() => Bokeh.Plotting.show(ring.plot, byId("ring")));

await show(false);
byId("explorer").dataset.ready = "";

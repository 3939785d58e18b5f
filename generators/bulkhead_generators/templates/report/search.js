// One search for modules, functions, objects and fields.

const MOST_MATCHES = 12;
const plain = (name) =>
  name
    .toLowerCase()
    .replace(/^(struct|union) |\.ko$|\(\)$/g, "")
    .replaceAll("->", ".")
    .replaceAll("-", "_");

const entries = once(async () => {
  const entry = (name, note, keys, last) => ({ name, note, keys, key: plain(name), last });
  const objects = await allObjects();
  const where = ({ name, file }) => ({ object: name, file });
  return [
    ...nodes.flatMap((node) =>
      [...new Set([node.name, ...node.modules])].map((name) =>
        entry(name, name === node.name ? "compartment" : `module of ${node.name}`, {
          module: node.name,
        }),
      ),
    ),
    ...objects.map((row) =>
      entry(row.name, `object of ${row.owner.name} ${row.file}`.trim(), where(row)),
    ),
    ...(await allFunctions()).map(({ name, owner }) =>
      entry(name, `function of ${owner.name}`, { function: name, of: owner.name }),
    ),
    ...objects.flatMap((row) =>
      row.fields.map((field) =>
        entry(`${row.name}.${field}`, "field", { ...where(row), field }, plain(field)),
      ),
    ),
  ];
});

// The share of letter pairs that two names have in common.
function likeness(typed, name) {
  const pairs = Array.from(typed.slice(1), (_, n) => typed.slice(n, n + 2));
  return (2 * pairs.filter((pair) => name.includes(pair)).length) / (typed.length + name.length);
}

// Returns all that hold the text, exact names first; or else the closest, with a note.
async function find(text) {
  const [all, typed] = [await entries(), plain(text.trim())];
  const holding = typed ? all.filter(({ key }) => key.includes(typed)) : [];
  const ranks = Object.groupBy(holding, ({ key, last }) =>
    key === typed ? 0 : last === typed ? 1 : 2,
  );
  if (!typed || holding.length) return { found: Object.values(ranks).flat(), note: "" };
  const found = all
    .map((entry) => [likeness(typed, entry.key), entry])
    .filter(([score]) => score > 0.35)
    .sort((a, b) => b[0] - a[0])
    .slice(0, 5)
    .map(([, entry]) => entry);
  return { found, note: found.length ? "No such name; these are the closest." : "No such name." };
}

async function suggest() {
  const text = byId("search").value;
  const { found, note } = await find(text);
  if (text !== byId("search").value) return;
  const all = link(`All ${found.length.toLocaleString("en")} matches`, { search: text });
  byId("matches").replaceChildren(
    ...found
      .slice(0, MOST_MATCHES)
      .map(({ name, keys, note }) => link(name, keys, element("small", {}, ` ${note}`))),
    ...(found.length > MOST_MATCHES ? [all] : []),
    ...(note ? [element("p", { className: "note" }, note)] : []),
  );
}

const closeMatches = () => byId("matches").replaceChildren();

byId("search").oninput = byId("search").onclick = suggest;
document.querySelector(".search").onkeydown = async (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step) event.preventDefault();
  if (event.target === byId("search") && (step || event.key === "Enter")) await suggest();
  const stops = [byId("search"), ...byId("matches").querySelectorAll("a")];
  if (step) stops.at((stops.indexOf(event.target) + step) % stops.length).focus();
  else if (event.key === "Enter" && event.target === stops[0]) stops[1]?.click();
  else if (event.key === "Escape") {
    stops[0].focus();
    closeMatches();
  }
};
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input")) return;
  event.preventDefault();
  byId("search").focus();
  byId("search").select();
});
for (const kind of ["pointerdown", "focusin"]) {
  document.addEventListener(kind, ({ target }) => target.closest(".search") || closeMatches());
}

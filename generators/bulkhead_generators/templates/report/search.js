// Finds compartments by their own names or their modules', and functions and objects by theirs.

const MOST_MATCHES = 12;
const plain = (name) =>
  name
    .toLowerCase()
    .replace(/^(struct|union) |\.ko$/g, "")
    .replaceAll("-", "_");
let searchable;

async function entries(on) {
  const compartments = nodes.flatMap((node) =>
    [...new Set([node.name, ...node.modules])].map((name) => ({
      name,
      note: name === node.name ? "compartment" : `module of ${node.name}`,
      show: () => on.node(node),
    })),
  );
  const subjects = (await unpack(packed.subjects)).map(([name, kind, owner, users]) => ({
    name,
    note: `${kind} of ${nodes[owner].name}`,
    show: () =>
      on.subject(
        name,
        kind,
        nodes[owner],
        users.map((index) => nodes[index]),
      ),
  }));
  return [...compartments, ...subjects].map((entry) => ({ ...entry, key: plain(entry.name) }));
}

// The share of letter pairs that two names have in common.
function likeness(typed, name) {
  const pairs = Array.from(typed.slice(1), (_, n) => typed.slice(n, n + 2));
  return (2 * pairs.filter((pair) => name.includes(pair)).length) / (typed.length + name.length);
}

function choose(entry) {
  byId("matches").replaceChildren();
  entry.show();
}

async function search(on) {
  const all = await (searchable ??= entries(on));
  const typed = plain(byId("search").value.trim());
  const holding = typed ? all.filter(({ key }) => key.includes(typed)) : [];
  let found = [
    ...holding.filter(({ key }) => key === typed),
    ...holding.filter(({ key }) => key !== typed),
  ];
  let note =
    found.length > MOST_MATCHES
      ? `and ${(found.length - MOST_MATCHES).toLocaleString("en")} more`
      : "";
  if (typed && !found.length) {
    const scored = all
      .map((entry) => [likeness(typed, entry.key), entry])
      .filter(([score]) => score > 0.35);
    found = scored
      .sort((a, b) => b[0] - a[0])
      .slice(0, 5)
      .map(([, entry]) => entry);
    note = found.length ? "No such name; these are the closest." : "No such name.";
  }
  const choice = (entry) =>
    link(entry.name, () => choose(entry), element("small", {}, ` ${entry.note}`));
  byId("matches").replaceChildren(
    ...found.slice(0, MOST_MATCHES).map(choice),
    ...(note ? [element("p", { className: "note" }, note)] : []),
  );
}

function attachSearch(on) {
  byId("search").oninput = byId("search").onfocus = () => search(on);
  byId("search").onkeydown = async ({ key }) => {
    if (key !== "Enter") return;
    await search(on);
    byId("matches").querySelector("button")?.click();
  };
  document.addEventListener(
    "pointerdown",
    ({ target }) => target.closest(".search") || byId("matches").replaceChildren(),
  );
}

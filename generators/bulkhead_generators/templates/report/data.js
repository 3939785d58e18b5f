// Unpacks what report/explorer.py packed. The scripts of this folder run as one module.

const byId = (id) => document.getElementById(id);
const packed = JSON.parse(byId("data").textContent);
const unpacked = new Map();

function unpack(text) {
  if (!unpacked.has(text)) {
    const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
    const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"));
    unpacked.set(text, new Response(stream).json());
  }
  return unpacked.get(text);
}

const counted = (number, noun) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const heaviestFirst = (first, second) => second.weight - first.weight;

const { nodes, edges } = await unpack(packed.graph);
nodes.forEach((node, index) => Object.assign(node, { index, lines: new Map() }));
const core = nodes.find((node) => node.home === null);
const nodeNamed = new Map(nodes.map((node) => [node.name, node]));
const rowsOf = (node) => unpack(packed.rows[node.index]);

const once = (make) => {
  let made;
  return () => (made ??= make());
};
const allFunctions = once(async () =>
  (await unpack(packed.functions)).map(([name, owner, callers]) => ({
    name,
    owner: nodes[owner],
    callers,
  })),
);
const allObjects = once(async () =>
  (await unpack(packed.objects)).map(([name, file, owner, placement, fields], index) => ({
    name,
    file,
    owner: nodes[owner],
    placement,
    fields,
    index,
  })),
);

async function writersOf({ index }) {
  const batch = await unpack(packed.writers[Math.floor(index / packed.batch)]);
  const rows = batch[index % packed.batch].flatMap(([who, by, whole, fields, through, place]) =>
    who.map((number) => ({ node: nodes[number], by, whole, fields, through, place })),
  );
  return rows.sort((a, b) => b.whole - a.whole || (a.node.name < b.node.name ? -1 : 1));
}

// A line stands for the edges between two compartments, one in each direction at most.
const lines = [];
for (const [from, to, gates, fields, checks, cost] of edges) {
  const [source, target] = [nodes[from], nodes[to]];
  if (!source.lines.has(target)) {
    lines.push({ ends: [source, target], edges: [], weight: 0, cost: 0 });
    source.lines.set(target, lines.at(-1));
    target.lines.set(source, lines.at(-1));
  }
  const line = source.lines.get(target);
  line.edges.push({ source, target, gates, fields, checks });
  line.weight += gates + fields;
  line.cost = Math.max(line.cost, cost);
}
lines.sort(heaviestFirst);

const lineName = (line) => line.ends.map((node) => node.name).join(line.edges[1] ? " ↔ " : " → ");
const edgeSize = (edge) =>
  [
    counted(edge.gates, "gate"),
    edge.source.binary ? "unknown fields" : counted(edge.fields, "field"),
    counted(edge.checks, "check"),
  ].join(", ");

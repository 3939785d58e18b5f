// Chooses what the ring and the panel show.
//
// A view has a `middle` compartment, and `members` for the ring, the most important first. It has
// either `spokes`, the lines from the middle, or the lines among its members that it `wants`.

// More names than this do not fit around the ring, so larger views have pages.
const PAGE = 90;
// An overview of many pages starts with one more, of this many hubs.
const HUBS = 60;
let view, pageNumber;

// Splits members into pages, and keeps an address space together where they are in its order.
function paginate(members) {
  const pages = [[]];
  members.forEach((node, n) => {
    const isNewSpace = node.home !== members[n - 1]?.home;
    const isFull = pages.at(-1).length >= (isNewSpace && members.length > PAGE ? PAGE - 10 : PAGE);
    if (isFull) pages.push([]);
    pages.at(-1).push(node);
  });
  return pages;
}

function redraw() {
  const { middle, pages, hasSpokes, wants } = view;
  const members = pages[pageNumber].toSorted((first, second) => first.index - second.index);
  const present = new Set(members);
  const spokes = members.flatMap((node) => middle?.lines.get(node) ?? []).sort(heaviestFirst);
  const chords = hasSpokes
    ? []
    : lines.filter((line) => line.ends.every((node) => present.has(node)) && wants(line));
  const heaviest = chords.slice(0, Math.max(0, byId("most-lines").valueAsNumber || 0));
  const drawn = [...heaviest, ...(hasSpokes || byId("with-core").checked ? spokes : [])];
  ring.draw(middle, members, drawn);

  const elsewhere =
    pages[1] && !hasSpokes ? " Click a compartment for its lines to other pages." : "";
  const shown = hasSpokes
    ? "An arrow points at the one that is called or written."
    : `Showing ${heaviest.length < chords.length ? `the ${heaviest.length} heaviest of ` : ""}${counted(chords.length, "line")} between modules.`;
  const which = pages[pageNumber] === view.hubs ? ` These ${HUBS} have the most neighbours.` : "";
  byId("status").textContent = `${view.title}.${which} ${shown}${elsewhere}`;
  byId("core-option").hidden = byId("lines-option").hidden = Boolean(hasSpokes);
  byId("pager").hidden = pages.length === 1;
  Object.assign(byId("page"), { value: pageNumber + 1, max: pages.length });
  byId("pages").textContent = pages.length;
  const listed = hasSpokes ? pages.flat().flatMap((node) => middle.lines.get(node) ?? []) : chords;
  fillPanel(
    ...view.introduction(),
    ...(listed.length
      ? [element("h4", {}, "Lines, the heaviest first"), lineTable(listed)]
      : []),
  );
}

function open(members, chosen) {
  view = { pages: paginate(members), wants: () => true, filter: "", ...chosen };
  if (view.hubs) view.pages.unshift(view.hubs);
  const { page, lines: most, core: withCore } = here();
  pageNumber = view.pages[page - 1] ? page - 1 : 0;
  byId("most-lines").value = most ?? byId("most-lines").defaultValue;
  byId("with-core").checked = Boolean(withCore);
  redraw();
}

const heading = (title, ...text) => [element("h3", {}, title), element("p", {}, ...text)];
const byWeightTo = (middle, others) => {
  const weight = (node) => middle.lines.get(node)?.weight ?? 0;
  return others.toSorted((a, b) => weight(b) - weight(a));
};

const draw = {
  overview() {
    const modules = nodes.filter((node) => node !== core);
    const spaces = new Set(modules.map((node) => node.home));
    const hubs = modules.toSorted((a, b) => b.lines.size - a.lines.size).slice(0, HUBS);
    open(modules, {
      middle: core,
      hubs: modules.length > 2 * PAGE ? hubs : null,
      title: `${counted(nodes.length, "compartment")} in ${counted(spaces.size, "address space")}`,
      introduction: () => [byId("guide").content.cloneNode(true)],
    });
  },

  node(middle) {
    open(byWeightTo(middle, [...middle.lines.keys()]), {
      middle,
      hasSpokes: true,
      title: `${middle.name} and its ${counted(middle.lines.size, "neighbour")}`,
      introduction: () => heading(middle.name, ...describe(middle)),
    });
  },

  space(space) {
    const own = nodes.filter((node) => node.home === space);
    const visitors = nodes.filter((node) => node.home !== space && node.spaces.includes(space));
    const wants = (line) =>
      line.ends.some((node) => node.home === space) && !line.ends.includes(core);
    const names = (some) => some.map((node) => node.name).join(", ") || "none";
    open([...new Set([...own, ...visitors, ...lines.filter(wants).flatMap((line) => line.ends)])], {
      middle: core,
      wants,
      title: `Address space ${space} and its neighbours`,
      introduction: () =>
        heading(
          `Address space ${space}`,
          `At home here: ${names(own)}. Also mapped here: ${names(visitors)}.`,
        ),
    });
  },

  function({ name, owner, callers }) {
    const use = `may be called by ${counted(callers.length, "other compartment")}`;
    const members = callers.map((index) => nodes[index]);
    open(byWeightTo(owner, members), {
      middle: owner,
      hasSpokes: true,
      filter: name,
      title: `${name} of ${owner.name} ${use}`,
      introduction: () =>
        heading(name, `This function of ${owner.name} ${use}. A line has the rows that name it.`),
    });
  },

  object({ name, file, owner, placement, fields }, everyone, field) {
    // Only a row for other fields surely leaves this one alone.
    const mayWrite = (row) =>
      row.whole || row.through[0] || !row.fields[0] || row.fields.some((f) => overlap(f, field));
    const writers = field ? everyone.filter(mayWrite) : everyone;
    const others = writers.map((row) => row.node).filter((node) => node !== owner);
    const whole = field ? `${name}.${field}` : name;
    const fieldLink = (each) => [link(each, { object: name, file, field: each })];
    open(byWeightTo(owner, others), {
      middle: owner,
      hasSpokes: true,
      filter: whole,
      title: `${whole} of ${owner.name} can be written by ${counted(others.length, "other compartment")}`,
      introduction: () => [
        ...heading(whole, file && `In ${file}. `, `Its mode is ${placement}.`),
        writerTable(writers),
        ...(field ? [element("p", {}, link(`All of ${name}`, { object: name, file }))] : []),
        ...(fields[0] && !field
          ? [
              element(
                "details",
                {},
                element("summary", {}, `Fields (${fields.length})`),
                table(["Field"], fields, fieldLink),
              ),
            ]
          : []),
      ],
    });
  },
};

const withoutLine = () => ({ ...here(), from: null, to: null, filter: null });

function adjust(changes) {
  amend({ ...withoutLine(), ...changes });
  redraw();
}

function turnPage(step) {
  pageNumber = (pageNumber + step + view.pages.length) % view.pages.length;
  adjust({ page: pageNumber ? pageNumber + 1 : null });
}

Bokeh.set_log_level("warn");
const ring = new Ring({
  node: (node) => go(addressOf({ module: node.name })),
  space: (space) => go(addressOf({ space })),
  line: (line) => go(addressOf(lineAddress(line))),
});
byId("with-core").onchange = ({ target }) => adjust({ core: target.checked ? "shown" : null });
byId("most-lines").oninput = ({ target }) => adjust({ lines: target.value });
byId("previous").onclick = () => turnPage(-1);
byId("next").onclick = () => turnPage(1);
byId("page").onchange = ({ target }) =>
  turnPage(target.checkValidity() && target.value ? target.valueAsNumber - 1 - pageNumber : 0);

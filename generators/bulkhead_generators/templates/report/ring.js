// Draws compartments on a ring, around one in the middle. Lines stay inside the ring and names
// outside it, so neither hides the other, and the same policy always gives the same picture.

const RADIUS = 0.57;
const BAND = [0.595, 0.645];
const LONGEST_LABEL = 20;
const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
const polar = (radius, angle) => [radius * Math.cos(angle), radius * Math.sin(angle)];
const shorten = (name) =>
  name.length > LONGEST_LABEL ? `${name.slice(0, LONGEST_LABEL - 1)}…` : name;

function kindOf(line) {
  if (line.ends.includes(core)) return "core";
  if (line.edges.every((edge) => !edge.gates)) return "data";
  return ["near", "back", "far"][line.cost];
}

// Returns each member's angle, clockwise from the top, and the arc of each home space.
function arrange(members) {
  const homes = [...new Set(members.map((node) => node.home))];
  const gap = 0.6;
  const step = (2 * Math.PI) / (members.length + gap * homes.length);
  const angles = new Map(
    members.map((node, n) => [
      node,
      Math.PI / 2 - step * (n + 0.5 + gap * (homes.indexOf(node.home) + 0.5)),
    ]),
  );
  const arcs = homes.map((home) => {
    const own = members.filter((node) => node.home === home).map((node) => angles.get(node));
    const margin = Math.min(step / 2, 0.15);
    return { home, start: own.at(-1) - margin, end: own[0] + margin };
  });
  return { angles, arcs };
}

// A spoke is straight. A chord bows towards the middle, the more the further apart its ends are.
function path(from, to) {
  const isSpoke = [from, to].some(([x, y]) => x === 0 && y === 0);
  const apart = Math.hypot(from[0] - to[0], from[1] - to[1]) / (2 * RADIUS);
  const pull = isSpoke ? 1 : 0.8 - 0.55 * Math.sqrt(apart);
  const along = (axis) =>
    Array.from({ length: 25 }, (_, n) => {
      const [t, bend] = [n / 24, (pull * (from[axis] + to[axis])) / 2];
      return (1 - t) ** 2 * from[axis] + 2 * t * (1 - t) * bend + t ** 2 * to[axis];
    });
  return { xs: along(0), ys: along(1) };
}

function distance({ xs, ys }, x, y) {
  const toSegment = (n) => {
    const [dx, dy] = [xs[n + 1] - xs[n], ys[n + 1] - ys[n]];
    const t = Math.max(0, Math.min(1, ((x - xs[n]) * dx + (y - ys[n]) * dy) / (dx * dx + dy * dy)));
    return Math.hypot(x - xs[n] - t * dx, y - ys[n] - t * dy);
  };
  return Math.min(...xs.slice(1).map((_, n) => toSegment(n)));
}

class Ring {
  #layers = {};
  #scene = { lines: [], dots: [], bands: [] };

  // `on` has what to do when a node, a space or a line is clicked.
  constructor(on) {
    const range = () => new Bokeh.Range1d({ start: -1, end: 1 });
    const plot = Bokeh.Plotting.figure({
      sizing_mode: "stretch_both",
      x_range: range(),
      y_range: range(),
      x_axis_type: null,
      y_axis_type: null,
      min_border: 0,
      outline_line_color: null,
      tools: "pan,wheel_zoom,reset,save",
      toolbar_inner: true,
    });
    plot.toolbar.logo = null;
    // The toolbar runs down the whole side, and would hide the ends of names.
    plot.toolbar.stylesheets = [":host { background: none !important; }"];
    this.plot = plot;
    const font = { text_font: { value: "sans-serif" }, text_baseline: "middle" };
    const stroke = ["xs", "ys", "line_width", "line_color", "line_alpha"];
    this.#add("lines", "multi_line", stroke);
    this.#add("chosen", "multi_line", ["xs", "ys", "line_width"], { line_color: colour("ink") });
    this.#add("arrows", "scatter", ["x", "y", "angle", "size", "fill_color"], {
      marker: "triangle",
      line_color: "white",
    });
    this.#add("bands", "annular_wedge", ["start_angle", "end_angle"], {
      x: 0,
      y: 0,
      inner_radius: BAND[0],
      outer_radius: BAND[1],
      fill_color: "#dde5ee",
      line_color: null,
    });
    this.#add("dots", "scatter", ["x", "y", "size", "fill_color"], { line_color: colour("ink") });
    this.#add(
      "labels",
      "text",
      [
        "x",
        "y",
        "text",
        "angle",
        "text_align",
        "text_font_size",
        "text_font_style",
        "background_fill_alpha",
      ],
      {
        ...font,
        text_color: colour("ink"),
        background_fill_color: "white",
      },
    );
    let last = { sx: NaN, sy: NaN };
    const tap = (event) => {
      const found = this.#find(event.x, event.y);
      if (found?.node) on.node(found.node);
      else if (found?.line) on.line(found.line);
      else if (found) on.space(found.home);
      last = event;
    };
    plot.on_event("tap", tap);
    // To Bokeh any two quick clicks are a double one, even if they are far apart.
    plot.on_event(
      "doubletap",
      (event) => Math.hypot(event.sx - last.sx, event.sy - last.sy) < 5 || tap(event),
    );
    plot.on_event("mousemove", ({ x, y }) => {
      const found = this.#find(x, y);
      byId("ring").title = found?.tip ?? "";
      byId("ring").style.cursor = found ? "pointer" : "";
      this.#highlight(found);
    });
    plot.on_event("mouseleave", () => this.#highlight());
  }

  #add(name, glyph, columns, fixed = {}) {
    const source = new Bokeh.ColumnDataSource({ name });
    this.#layers[name] = { source, columns };
    this.#fill(name, []);
    const fields = Object.fromEntries(columns.map((field) => [field, { field }]));
    this.plot[glyph]({ ...fields, ...fixed, source });
  }

  #fill(name, rows) {
    const { source, columns } = this.#layers[name];
    source.data = Object.fromEntries(
      [...columns, "tip"].map((key) => [key, rows.map((row) => row[key])]),
    );
  }

  // Bokeh's own hit test takes every line under the pointer, and asks for two pixels' aim.
  #find(x, y) {
    const reach =
      (7 * (this.plot.x_range.end - this.plot.x_range.start)) / byId("ring").clientWidth;
    const nearest = (rows, measure, most) =>
      rows
        .map((row) => [measure(row), row])
        .filter(([far]) => far <= most)
        .sort((a, b) => a[0] - b[0])[0]?.[1];
    const { lines, dots, bands } = this.#scene;
    const [radius, angle] = [Math.hypot(x, y), Math.atan2(y, x)];
    const turn = (from) => Math.abs(Math.atan2(Math.sin(angle - from), Math.cos(angle - from)));
    if (radius > BAND[1])
      return nearest(
        dots.filter((dot) => dot.x || dot.y),
        (dot) => radius * turn(dot.angle),
        1.5 * reach,
      );
    const dot = nearest(
      dots,
      (row) => Math.hypot(row.x - x, row.y - y) - (reach * row.size) / 14,
      reach / 3,
    );
    if (dot || radius < BAND[0]) return dot ?? nearest(lines, (row) => distance(row, x, y), reach);
    return bands.find((band) => turn(band.middle) <= band.end_angle - band.middle);
  }

  #highlight(found) {
    const isLit = ({ line }) =>
      line === this.chosen ||
      line === found?.line ||
      (found?.node !== this.middle && line.ends.includes(found?.node));
    this.#fill("chosen", this.#scene.lines.filter(isLit));
  }

  choose(line) {
    this.chosen = line;
    this.#highlight();
  }

  draw(middle, members, drawn) {
    const { angles, arcs } = arrange(members);
    const at = (node) => (node === middle ? [0, 0] : polar(RADIUS, angles.get(node)));
    const heaviest = Math.log(1 + Math.max(20, ...drawn.map((line) => line.weight)));
    const lines = drawn.toReversed().map((line) => {
      const share = (Math.log(1 + line.weight) / heaviest) ** 2;
      return {
        line,
        ...path(...line.ends.map(at)),
        line_width: 0.8 + 5 * share,
        line_alpha: 0.45 + 0.4 * share,
        line_color: colour(kindOf(line)),
        tip: line.edges
          .map((edge) => `${edge.source.name} → ${edge.target.name}: ${edgeSize(edge)}`)
          .join("\n"),
      };
    });
    const arrows = lines.flatMap(({ line, line_width, line_color }) =>
      line.edges
        .filter(() => line.ends.includes(middle))
        .map(({ source, target }) => {
          const isOut = source === middle;
          const angle = angles.get(isOut ? target : source);
          const [x, y] = polar(RADIUS * (isOut ? 0.88 : 0.66), angle);
          return {
            x,
            y,
            angle: angle + (isOut ? -0.5 : 0.5) * Math.PI,
            size: 9 + 1.5 * line_width,
            fill_color: line_color,
          };
        }),
    );
    const dots = [...members, ...(middle ? [middle] : [])].map((node) => ({
      node,
      x: at(node)[0],
      y: at(node)[1],
      angle: angles.get(node),
      size:
        node === middle
          ? 20
          : Math.min(16, 5 + 0.3 * Math.sqrt(node.lines.get(core)?.weight ?? 300)),
      fill_color: node.binary ? "white" : colour(node === core ? "core" : "ink"),
      tip: node.name,
    }));
    const bands = arcs
      .filter(({ home }) => home !== null)
      .map(({ home, start, end }) => ({
        home,
        start_angle: start,
        end_angle: end,
        middle: (start + end) / 2,
        tip: `address space ${home}`,
      }));
    const label = (text, [x, y], size, rest) => ({
      text,
      x,
      y,
      angle: 0,
      text_align: "center",
      text_font_size: `${size}px`,
      text_font_style: "normal",
      background_fill_alpha: 0,
      ...rest,
    });
    // The longest name has to fit between the band and the edge. A letter is about 0.6 em wide.
    const room = ((1 - BAND[1]) * byId("ring").clientWidth) / 2 - 8;
    const longest = Math.max(...members.map((node) => shorten(node.name).length));
    const fontSize = Math.max(9, Math.min(members.length > 40 ? 12 : 14, room / (0.6 * longest)));
    const labels = members.map((node) => {
      const angle = angles.get(node);
      const isLeft = Math.cos(angle) < 0;
      return label(shorten(node.name), polar(BAND[1] + 0.015, angle), fontSize, {
        angle: isLeft ? angle + Math.PI : angle,
        text_align: isLeft ? "right" : "left",
      });
    });
    for (const { home, middle: angle } of bands) {
      // Three digits are wider than the band of a single compartment.
      const turned = home < 100 ? 0 : Math.atan(Math.tan(angle));
      const size = turned ? 9 : 11;
      labels.push(
        label(`${home}`, polar((BAND[0] + BAND[1]) / 2, angle), size, {
          angle: turned,
          text_font_style: "bold",
        }),
      );
    }
    if (middle)
      labels.push(
        label(shorten(middle.name), [0, -0.06], 14, {
          text_font_style: "bold",
          background_fill_alpha: 0.85,
        }),
      );
    this.middle = middle;
    this.#scene = { lines, dots, bands };
    for (const [name, rows] of Object.entries({ lines, arrows, bands, dots, labels }))
      this.#fill(name, rows);
    for (const range of [this.plot.x_range, this.plot.y_range]) range.setv({ start: -1, end: 1 });
    this.choose(null);
  }
}

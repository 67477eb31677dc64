// The style that all panels share, and how a panel is put on the page.
//
// A panel is a function from the reader's choices to { traces, layout, note }. With no traces
// only the note is shown, and null hides the panel. Plotly reads tags in any text it is given, so
// names pass through `plain`, and are never categories of an axis.

const NOTHING = { note: "There are no results for this choice." };
const LONGEST_LABEL = 28;
const GRID = "#edf0f3";
const COLORSCALE = data.colors.quantity.map((color, i, all) => [i / (all.length - 1), color]);

function plain(text) {
  return text.replace(/[&<>$%]/g, (symbol) => `&#${symbol.charCodeAt(0)};`);
}

function label(name) {
  const letters = [...name];
  return plain(letters.length > LONGEST_LABEL ? `${letters.slice(0, LONGEST_LABEL - 1).join("")}…` : name);
}

function number(value) {
  return value.toLocaleString("en-US", { maximumSignificantDigits: value < 1000 ? 3 : 9, signDisplay: "negative" });
}

function colorOf(name) {
  return methods.get(name)?.color ?? data.colors.accent;
}

function axis(title, more = {}) {
  const text = { text: title, standoff: 8 };
  return { title: text, automargin: true, zeroline: false, gridcolor: GRID, ...more };
}

// The closest round numbers of which at most seven are in range, or else Plotly's own ticks.
function logAxis(title, values, more = {}) {
  const [low, high] = extent(values);
  const decades = Array.from({ length: 25 }, (_, i) => 10 ** (i - 12));
  const tickvals = [[1, 1.5, 2, 3, 5, 7], [1, 2, 5], [1, 3], [1]]
    .map((steps) => decades.flatMap((decade) => steps.map((step) => step * decade)))
    .map((ticks) => ticks.filter((tick) => low / 1.1 <= tick && tick <= high * 1.1))
    .find((ticks) => ticks.length <= 7);
  return axis(title, { type: "log", ...(tickvals?.length > 1 && { tickvals, ticktext: tickvals.map(number) }), ...more });
}

function namedAxis(labels, more = {}) {
  const ticks = { tickvals: labels.map((_, i) => i), ticktext: labels, ticklabelstandoff: 4 };
  return axis("", { ...ticks, range: [labels.length - 0.5, -0.5], fixedrange: true, ...more });
}

function bareAxis(title) {
  return axis(title, { showticklabels: false, showgrid: false, showline: true, mirror: true, linecolor: data.colors.absent });
}

function colorbar(title, more = {}) {
  return { title: { text: title, side: "right" }, thickness: 10, len: 0.7, outlinewidth: 0, ...more };
}

function upright(x) {
  return { type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, layer: "below", line: { color: "#9aa5b1", width: 1 } };
}

function points(x, y, marker = {}, text = undefined) {
  return { type: "scatter", mode: "markers", x, y, marker, text, hoverinfo: text ? "text" : "skip" };
}

function methodLabel(name, { first, second }) {
  return name === first || name === second ? `<b>${label(name)}</b>` : label(name);
}

// One line for each of { name, x, y }, with the two chosen methods dark and on top.
function methodLines(curves, { first, second }, more = {}) {
  const rank = ({ name }) => (name === first ? 2 : name === second ? 1 : 0);
  return [...curves].sort((a, b) => rank(a) - rank(b)).map((curve) => {
    const { name, x, y } = curve;
    const color = rank(curve) ? data.colors.ink : colorOf(name);
    return {
      ...points(x, y, { color, size: rank(curve) || x.length === 1 ? 6 : 3 }, y.map((value) => `${plain(name)}: ${number(value)}`)),
      mode: "lines+markers",
      name: label(name),
      opacity: rank(curve) ? 1 : 0.5,
      line: { color, width: rank(curve) ? 2.2 : 1.2, dash: rank(curve) === 1 ? "dot" : "solid" },
      ...more,
    };
  });
}

// A bar for each of { name, value }, lowest first.
function methodBars(entries, state, title, more = {}) {
  const sorted = having(entries, "value").sort((a, b) => a.value - b.value);
  if (!sorted.length) return NOTHING;
  const [names, values] = [pluck(sorted, "name"), pluck(sorted, "value")];
  const bars = {
    type: "bar",
    orientation: "h",
    x: values,
    y: names.map((_, i) => i),
    marker: { color: names.map(colorOf) },
    text: values.map((value) => value.toFixed(2)),
    textposition: "outside",
    hovertext: names.map(plain),
    hoverinfo: "text",
  };
  const yaxis = namedAxis(names.map((name) => methodLabel(name, state)), { showgrid: false });
  const [low, high] = extent([0, ...values]);
  const room = 0.16 * (high - low) || 1;
  const xaxis = axis(title, { range: [low < 0 ? low - room : 0, high + room] });
  return { traces: [bars], layout: { height: 70 + 20 * names.length, xaxis, yaxis, ...more } };
}

function draw(figure, panel) {
  const [plot, note] = [".plot", ".note"].map((part) => figure.querySelector(part));
  figure.hidden = panel === null;
  plot.hidden = !panel?.traces;
  note.textContent = panel?.note ?? "";
  if (plot.hidden) return Plotly.purge(plot);
  const { fontFamily, color } = getComputedStyle(plot);
  const { height = 330, heading, ...rest } = panel.layout;
  plot.style.height = `${height}px`;
  const layout = {
    font: { family: fontFamily, color, size: 12 },
    margin: { l: 30, r: 20, t: heading ? 26 : 8, b: 30 },
    title: { text: heading ? `<b>${label(heading)}</b>` : "", font: { size: 12 }, x: 0, xref: "paper" },
    hovermode: "closest",
    showlegend: false,
    height,
    ...rest,
  };
  return Plotly.react(plot, panel.traces, layout, { responsive: true, displayModeBar: false });
}

// The panels on the cells of one data set's first replicate.

const FEWEST_RELIABLE = 2;

// Make a panel of a function that needs the detail for the reader's choices.
function withDetail(panel) {
  return (state) => {
    const detail = data.cells.find(({ benchmark, dataset }) => benchmark === state.benchmark && dataset === state.cellsOf);
    const dims = state.dims ?? chosenRows({ ...state, dataset: state.cellsOf })[0]?.dims;
    const choice = detail?.choices.find((one) => one.k === state.k && one.dims === dims && one.setting === state.setting);
    return choice?.methods.length ? panel(state, choice, detail) : NOTHING;
  };
}

function curvesPanel(part, title) {
  return withDetail((state, choice) => {
    if (!choice[part]) return NOTHING;
    const { x, y } = choice[part];
    const curves = decodeMatrix(y, choice.methods.length).map((means, i) => ({ name: choice.methods[i], x, y: means }));
    const yaxis = axis(`Overlap, of ${state.k}`, { rangemode: "tozero" });
    return { traces: methodLines(curves, state), layout: { xaxis: logAxis(title, x), yaxis } };
  });
}

function mapPanel(which) {
  return withDetail((state, choice, detail) => {
    const overlapOf = (name) => (choice.methods.includes(name) ? decode(choice.overlap[choice.methods.indexOf(name)]) : []);
    const values = overlapOf(state[which]);
    const [x = [], y = []] = detail.embedding.map(decode);
    if (!y.some(Number.isFinite)) return { note: "This data set has no map." };
    if (!values.some(Number.isFinite)) return { note: `${state[which]} has no result for this choice.` };
    const [, cmax] = extent([1, ...overlapOf(state.first), ...overlapOf(state.second)]);
    const only = (isScored) => (all) => all.filter((_, cell) => Number.isFinite(values[cell]) === isScored);
    const [scoredX, scoredY, color] = [x, y, values].map(only(true));
    const marker = { size: 6, color, cmin: 0, cmax, colorscale: COLORSCALE, colorbar: colorbar(`Overlap, of ${state.k}`) };
    return {
      traces: [
        points(...[x, y].map(only(false)), { size: 5, color: data.colors.absent }),
        points(scoredX, scoredY, marker, color.map(number)),
      ],
      layout: { height: 400, heading: state[which], xaxis: bareAxis("UMAP 1"), yaxis: bareAxis("UMAP 2") },
      note: x.length < detail.nCells ? `A random ${number(x.length)} of ${number(detail.nCells)} cells.` : "",
    };
  });
}

const agreementPanel = withDetail((state, choice) => {
  const matrix = decodeMatrix(choice.agreement, choice.methods.length);
  const entries = choice.methods.map((name, index) => ({ name, index, family: methods.get(name)?.family }));
  const sorted = [...groupBy(entries, "family").values()].flat();
  const z = sorted.map((row) => sorted.map((column) => matrix[row.index][column.index]));
  if (sorted.length < 2 || !z.flat().some(Number.isFinite)) return { note: "There are no two methods to compare." };
  const text = sorted.map((row, i) => sorted.map((column, j) => `${plain(row.name)} and ${plain(column.name)}: ${number(z[i][j])}`));
  const labels = sorted.map(({ name }) => `<span style="color:${colorOf(name)}">●</span> ${methodLabel(name, state)}`);
  const scale = { zmin: 0, zmax: state.k, colorscale: COLORSCALE, colorbar: colorbar(`Shared, of ${state.k}`) };
  return {
    traces: [{ type: "heatmap", z, text, hoverinfo: "text", hoverongaps: false, xgap: 1, ygap: 1, ...scale }],
    layout: {
      height: 220 + 18 * sorted.length,
      xaxis: namedAxis(labels, { range: [-0.5, labels.length - 0.5], tickangle: -90, showgrid: false }),
      yaxis: namedAxis(labels, { showgrid: false }),
    },
  };
});

const reliableHistogram = withDetail((state, { reliable }) => {
  if (!reliable.length) return NOTHING;
  const color = reliable.map((_, n) => (n < FEWEST_RELIABLE ? data.colors.absent : data.colors.accent));
  const average = meanOf(chosenRows({ ...state, dataset: state.cellsOf }), "n_reliable");
  return {
    traces: [{ type: "bar", y: reliable, marker: { color }, hoverinfo: "x+y" }],
    layout: { height: 260, xaxis: axis(`Reliable neighbours, of ${state.k}`), yaxis: axis("Cells") },
    note: average >= 0 ? `Over all replicates a scored cell has ${number(average)} on average, the highest overlap possible.` : "",
  };
});

function reliablePanel(state) {
  return state.benchmark === "downsampling" ? reliableHistogram(state) : null;
}

// The panels on depth dependence, variances and a marker.

function diagnosedMethods({ diagnosed }) {
  return data.diagnostics.find(({ dataset }) => dataset === diagnosed).methods;
}

// Make a panel of a function that needs the chosen method's diagnostics.
function withDiagnosis(panel) {
  return (state) => {
    const found = diagnosedMethods(state).find(({ name }) => name === state.first);
    return found ? panel(found) : { note: `${state.first} has no diagnostics on this data set.` };
  };
}

function dependencePanel(state) {
  const entries = diagnosedMethods(state).map(({ name, correlation }) => ({ name, value: correlation }));
  return methodBars(entries, state, "Canonical correlation with size factor");
}

const componentsPanel = withDiagnosis(({ name, components, logSizeFactors }) => {
  const color = decode(logSizeFactors);
  const [low, high] = extent(color);
  const tickvals = [low, (low + high) / 2, high];
  const ticktext = tickvals.map((tick) => number(10 ** tick));
  const marker = { size: 5, color, colorscale: COLORSCALE, colorbar: colorbar("Size factor", { tickvals, ticktext }) };
  return {
    traces: [points(...components.map(decode), marker)],
    layout: { height: 300, heading: name, xaxis: bareAxis("Component 1"), yaxis: bareAxis("Component 2") },
  };
});

const variancesPanel = withDiagnosis(({ name, logMoments }) => {
  if (!logMoments) return { note: `${name} gives no values for genes.` };
  const [x, y] = logMoments.map((packed) => decode(packed).map((value) => 10 ** value));
  const [low, high] = extent(y);
  if (low > high) return { note: "No gene varies." };
  // Room for a power of ten, so that nearly equal variances look so.
  const limits = [low / 3.2, high * 3.2];
  const yaxis = logAxis("Variance once transformed", limits, { range: limits.map(Math.log10) });
  return {
    traces: [points(x, y, { size: 4, color: data.colors.accent, opacity: 0.5 })],
    layout: { height: 260, heading: name, xaxis: logAxis("Mean count", x), yaxis },
  };
});

const markerHistogram = withDiagnosis(({ name, marker, histogram }) => {
  if (!histogram) return { note: `${name} gives no values for the marker.` };
  const [edges, absent, detected] = histogram;
  const x = absent.map((_, bin) => (edges[bin] + edges[bin + 1]) / 2);
  const bars = (y, color) => ({ type: "bar", x, y, marker: { color }, hoverinfo: "y" });
  const xaxis = axis(`${label(marker)}, transformed`);
  return {
    traces: [bars(detected, data.colors.accent), bars(absent, data.colors.absent)],
    layout: { height: 230, heading: name, barmode: "stack", bargap: 0.05, xaxis, yaxis: axis("Cells") },
  };
});

function markerPanel(state) {
  return diagnosedMethods(state).some(({ histogram }) => histogram) ? markerHistogram(state) : null;
}

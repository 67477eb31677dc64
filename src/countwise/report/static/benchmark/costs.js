// The panels on time: against quality, and against the number of cells.

const timed = table.filter((row) => row.benchmark === "scaling" && row.n_cells > 0 && row.cpu_seconds > 0);

function costPanel(state) {
  const entries = rankMethods(state)
    .map((entry) => ({ ...entry, seconds: meanOf(entry.rows, "cpu_seconds"), memory: meanOf(entry.rows, "peak_mb") }))
    .filter(({ seconds }) => seconds > 0)
    .sort((a, b) => a.seconds - b.seconds);
  if (!entries.length) return { note: "No times were recorded for this choice." };
  const unbeaten = entries.filter(({ value }, i) => entries.slice(0, i).every((faster) => faster.value < value));
  const describe = ({ name, value, seconds, memory }) =>
    `${plain(name)}: ${number(value)} in ${number(seconds)} s` + (memory >= 0 ? ` and ${number(memory)} MB` : "");
  const seconds = pluck(entries, "seconds");
  const front = points(pluck(unbeaten, "seconds"), pluck(unbeaten, "value"));
  const marker = { color: pluck(entries, "color"), size: 10, line: { color: "white", width: 1 } };
  const annotations = entries
    .filter(({ name }) => name === state.first || name === state.second)
    .sort((a, b) => b.value - a.value)
    .map(({ name, seconds, value }, i) => ({
      text: label(name),
      x: Math.log10(seconds),
      y: value,
      ax: 14,
      ay: i ? 22 : -22,
      xanchor: "left",
      arrowhead: 0,
      arrowwidth: 1,
      bgcolor: "#ffffffcc",
    }));
  return {
    traces: [
      { ...front, mode: "lines", line: { color: "#9aa5b1", width: 1, shape: "hv" } },
      points(seconds, pluck(entries, "value"), marker, entries.map(describe)),
    ],
    layout: { height: 360, xaxis: logAxis("Mean CPU seconds", seconds), yaxis: axis(SCORES[state.score]), annotations },
  };
}

// Times may have been taken in fewer settings than scores were.
function fitTimes({ setting }) {
  const settings = distinct(timed, "setting");
  const shown = [setting, data.main, ...settings].find((wanted) => settings.includes(wanted));
  const byMethod = groupBy(timed.filter((row) => inSetting(row, shown)), "method");
  return Array.from(byMethod, ([name, rows]) => {
    const [x, y] = ["n_cells", "cpu_seconds"].map((column) => pluck(rows, column).map(Math.log));
    return { name, rows, line: new Set(x).size > 1 ? leastSquares(x, y) : null };
  });
}

function timesPanel(state) {
  const fits = fitTimes(state);
  const rows = fits.flatMap((fit) => fit.rows);
  if (!rows.length) return NOTHING;
  const curves = fits.filter(({ line }) => line).map(({ name, rows, line }) => {
    const x = extent(pluck(rows, "n_cells"));
    return { name, x, y: x.map((cells) => Math.exp(line.at(Math.log(cells)))) };
  });
  const [cells, seconds] = [pluck(rows, "n_cells"), pluck(rows, "cpu_seconds")];
  const texts = rows.map((row) => `${plain(row.method)}: ${number(row.cpu_seconds)} s on ${number(row.n_cells)} cells`);
  return {
    traces: [
      points(cells, seconds, { color: pluck(rows, "method").map(colorOf), size: 6, opacity: 0.7 }, texts),
      ...methodLines(curves, state, { mode: "lines", hoverinfo: "skip" }),
    ],
    layout: { height: Math.max(330, 70 + 20 * fits.length), xaxis: logAxis("Cells", cells), yaxis: logAxis("CPU seconds", seconds) },
  };
}

function slopesPanel(state) {
  const slopes = fitTimes(state).filter(({ line }) => line).map(({ name, line }) => ({ name, value: line.slope }));
  if (!slopes.length) return { note: "A slope needs times for two numbers of cells." };
  return methodBars(slopes, state, "Slope of log time on log cells", { shapes: [upright(1)] });
}

// The panels on scores: the ranking, paired differences and the effect of dimension.

// Each method's rows and mean, by family and with the best first.
function rankMethods(state) {
  const groups = groupBy(having(chosenRows(state), state.score), "method");
  const entries = Array.from(groups, ([name, rows]) => ({ ...methods.get(name), rows, value: meanOf(rows, state.score) }));
  entries.sort((a, b) => b.value - a.value);
  return [...groupBy(entries, "family").values()].flat();
}

function rankingPanel(state) {
  const ranked = rankMethods(state);
  if (!ranked.length) return NOTHING;
  const most = Math.max(...ranked.map(({ rows }) => rows.length));
  const singles = ranked.flatMap(({ rows }, i) =>
    rows.map((row, j) => ({ ...row, y: i + 0.5 * ((j + 0.5) / rows.length - 0.5) })),
  );
  const describe = (row) => `${plain(row.dataset)}, replicate ${row.replicate}: ${number(row[state.score])}`;
  const faint = { color: pluck(singles, "method").map(colorOf), size: 5, opacity: 0.4 };
  const bold = { color: pluck(ranked, "color"), size: 11, line: { color: data.colors.ink, width: 1 } };
  const summaries = ranked.map(({ name, family, value }) => `${plain(name)} (${plain(family)}): ${number(value)}`);
  const labels = ranked.map(({ name, rows }) => methodLabel(name, state) + (rows.length < most ? " *" : ""));
  const absent = distinct(scored.filter((row) => row.benchmark === state.benchmark), "method").filter(
    (name) => !ranked.some((entry) => entry.name === name),
  );
  const notes = [
    ranked.some(({ rows }) => rows.length < most) ? "* Lacks some replicates or data sets, so its mean is not like for like." : "",
    absent.length ? `No result for this choice: ${absent.join(", ")}.` : "",
  ];
  return {
    traces: [
      points(pluck(singles, state.score), pluck(singles, "y"), faint, singles.map(describe)),
      points(pluck(ranked, "value"), ranked.map((_, i) => i), bold, summaries),
    ],
    layout: {
      height: 70 + 25 * ranked.length,
      xaxis: axis(SCORES[state.score]),
      yaxis: namedAxis(labels),
      shapes: state.score === "relative_overlap" ? [upright(1)] : [],
    },
    note: notes.join(" "),
  };
}

function pairedDifferences(rows, { first, second, score }) {
  const against = new Map(rows.filter((row) => row.method === second).map((row) => [row.replicate, row[score]]));
  return rows
    .filter((row) => row.method === first)
    .map((row) => row[score] - against.get(row.replicate))
    .filter(Number.isFinite);
}

function pairedPanel(state) {
  if (state.first === state.second) return { note: "Choose two different methods." };
  const entries = Array.from(groupBy(chosenRows(state), "dataset"), ([name, rows]) => ({
    name: label(name),
    values: pairedDifferences(rows, state),
  })).filter(({ values }) => values.length);
  if (!entries.length) return { note: "These two methods have no replicate in common for this choice." };
  if (entries.length > 1) entries.push({ name: "<b>All data sets</b>", values: entries.map(({ values }) => mean(values)) });
  const intervals = entries.map(({ values }) => interval(values));
  const [centres, margins] = [pluck(intervals, "centre"), pluck(intervals, "margin")];
  const texts = intervals.map(({ centre, margin }) => number(centre) + (margin >= 0 ? ` ± ${number(margin)}` : ""));
  const color = data.colors.ink;
  return {
    traces: [
      points(
        entries.flatMap(({ values }) => values),
        entries.flatMap(({ values }, i) => values.map(() => i + 0.22)),
        { color: data.colors.accent, size: 5, opacity: 0.5 },
      ),
      {
        ...points(centres, entries.map((_, i) => i), { color, size: 8 }, texts),
        error_x: { array: margins, color, thickness: 1.5, width: 0 },
      },
    ],
    layout: {
      height: 70 + 32 * entries.length,
      xaxis: axis(`${SCORES[state.score]}: ${label(state.first)} − ${label(state.second)}`, { rangemode: "tozero" }),
      yaxis: namedAxis(pluck(entries, "name")),
      shapes: [upright(0)],
    },
    note: margins.some(Number.isNaN) ? "A single replicate gives no interval." : "",
  };
}

// Data sets are not averaged, because each may have been run at other dimensions.
function dimensionsPanel(state) {
  const rows = having(rowsAtAnyDims(state), "dims");
  if (distinct(rows, "dims").length < 2) return { note: "Only one number of dimensions was tried." };
  const datasets = [...groupBy(rows, "dataset")];
  const columns = Math.min(datasets.length, window.innerWidth < 700 ? 2 : 5);
  const grid = { columns, rows: Math.ceil(datasets.length / columns), pattern: "independent", ygap: 0.35 };
  const layout = { grid, height: 320 * grid.rows };
  const traces = datasets.flatMap(([dataset, ofDataset], i) => {
    const suffix = i ? i + 1 : "";
    const tickvals = distinct(ofDataset, "dims");
    layout[`xaxis${suffix}`] = axis(`Dimensions<br><b>${label(dataset)}</b>`, { type: "log", tickvals });
    layout[`yaxis${suffix}`] = axis(i % columns ? "" : `Overlap, of ${state.k}`, { rangemode: "tozero" });
    const curves = Array.from(groupBy(ofDataset, "method"), ([name, ofMethod]) => {
      const byDims = groupBy(ofMethod, "dims");
      const x = ascending(byDims.keys());
      return { name, x, y: x.map((dims) => meanOf(byDims.get(dims), "overlap")) };
    });
    return methodLines(curves, state, { xaxis: `x${suffix}`, yaxis: `y${suffix}` });
  });
  return { traces, layout };
}

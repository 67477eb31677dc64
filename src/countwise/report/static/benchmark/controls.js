// The menus, and which panels each of them redraws.

const state = {};

const named = (values) => values.map((value) => [value, String(value)]);
const ofBenchmark = () => scored.filter((row) => row.benchmark === state.benchmark);
const ofDataset = () => ofBenchmark().filter((row) => state.dataset === EACH || row.dataset === state.dataset);

// Each menu's [value, label] pairs, which depend only on the menus before it.
const MENUS = {
  benchmark: () => named(distinct(scored, "benchmark")),
  dataset: () => (scored.length ? [[EACH, "All"], ...named(distinct(ofBenchmark(), "dataset"))] : []),
  k: () => named(ascending(distinct(ofDataset(), "k"))),
  dims: () => [
    ...(ofDataset().some((row) => row.main_dims === 1) ? [[EACH, "Main of each set"]] : []),
    ...named(ascending(distinct(having(ofDataset(), "dims"), "dims"))),
  ],
  setting: () => {
    // A run may lack the main setting, but for its methods with no overdispersion.
    const settings = distinct(ofDataset().filter((row) => methods.get(row.method).hasSettings), "setting");
    return named(settings.length || !scored.length ? settings : [data.main]);
  },
  score: () => Object.entries(SCORES).filter(([score]) => ofDataset().some((row) => Number.isFinite(row[score]))),
  first: () => named([...methods.keys()]),
  second: () => named([...methods.keys()]),
  cellsOf: () => {
    const datasets = distinct(data.cells.filter(({ benchmark }) => benchmark === state.benchmark), "dataset");
    return named(datasets.filter((name) => state.dataset === EACH || name === state.dataset));
  },
  diagnosed: () => named(pluck(data.diagnostics, "dataset")),
};

const ROWS = ["benchmark", "dataset", "k", "dims", "setting"];
const PAIR = ["first", "second"];
const CELLS = ["benchmark", "cellsOf", "k", "dims", "setting"];

// Each figure's panel, and the menus that it depends on.
const PANELS = {
  ranking: [rankingPanel, ...ROWS, "score", ...PAIR],
  paired: [pairedPanel, ...ROWS, "score", ...PAIR],
  cost: [costPanel, ...ROWS, "score", ...PAIR],
  dimensions: [dimensionsPanel, "benchmark", "dataset", "k", "setting", ...PAIR],
  depth: [curvesPanel("byDepth", "Counts in the cell"), ...CELLS, ...PAIR],
  "cluster-size": [curvesPanel("byClusterSize", "Cells in the cluster"), ...CELLS, ...PAIR],
  "map-first": [mapPanel("first"), ...CELLS, ...PAIR],
  "map-second": [mapPanel("second"), ...CELLS, ...PAIR],
  agreement: [agreementPanel, ...CELLS, ...PAIR],
  reliable: [reliablePanel, ...CELLS],
  times: [timesPanel, "setting", ...PAIR],
  slopes: [slopesPanel, "setting", ...PAIR],
  dependence: [dependencePanel, "diagnosed", ...PAIR],
  components: [componentsPanel, "diagnosed", "first"],
  variances: [variancesPanel, "diagnosed", "first"],
  marker: [markerPanel, "diagnosed", "first"],
};

// What the reader last picked, which returns whenever it is on offer again.
const wanted = { k: 50, setting: data.main, second: data.methods[1]?.name };
const drawnFor = new Map();
let isDrawing = false;

function fillMenus() {
  for (const [name, list] of Object.entries(MENUS)) {
    const menu = document.getElementById(name);
    if (!menu) continue;
    const options = list();
    const index = Math.max(0, options.findIndex(([value]) => value === wanted[name]));
    state[name] = options[index]?.[0];
    menu.replaceChildren(...options.map(([, text]) => new Option(text)));
    menu.selectedIndex = index;
    menu.parentElement.hidden = !options.length;
    menu.onchange = () => {
      wanted[name] = options[menu.selectedIndex][0];
      update();
    };
  }
  for (const text of document.querySelectorAll("[data-benchmark]")) {
    text.hidden = text.dataset.benchmark !== state.benchmark;
  }
}

function stalePanels() {
  return Object.entries(PANELS)
    .map(([id, [panel, ...menus]]) => ({
      figure: document.getElementById(id),
      choices: JSON.stringify(menus.map((name) => state[name])),
      panel,
    }))
    .filter(({ figure, choices }) => figure && drawnFor.get(figure) !== choices);
}

function isInView({ figure }) {
  const { top, bottom } = figure.getBoundingClientRect();
  return bottom > 0 && top < window.innerHeight;
}

// Panels are drawn one at a time, those in view first, so that the menus stay responsive.
async function update() {
  fillMenus();
  if (isDrawing) return;
  document.body.ariaBusy = isDrawing = true;
  for (let stale = stalePanels(); stale.length; stale = stalePanels()) {
    const { figure, choices, panel } = stale.find(isInView) ?? stale[0];
    drawnFor.set(figure, choices);
    try {
      await draw(figure, panel(state));
    } catch (error) {
      draw(figure, { note: "This figure could not be drawn." });
      reportError(error);
    }
    await new Promise((resume) => setTimeout(resume));
  }
  document.body.ariaBusy = isDrawing = false;
}

document.body.classList.add("live");
update();

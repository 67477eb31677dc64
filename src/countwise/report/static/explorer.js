// The interactive map of cells, drawn from the data that explorer.py packs into the page.
//
// Plotly reads tags and templates in any text it is given. So it draws only the points and the
// escaped cluster labels, and the tooltip and key are plain elements filled with text nodes.

(() => {
  "use strict";

  const MAX_SVG_POINTS = 5000;

  const [map, menu, key, note, tooltip] = ["map", "color-by", "map-key", "map-note", "tooltip"].map(
    (id) => document.getElementById(id),
  );
  const data = JSON.parse(document.getElementById("explorer-data").textContent);
  const geneButtons = document.querySelectorAll("button.gene");

  const webgl = hasWebGL();
  const nShown = webgl ? data.names.length : Math.min(data.names.length, MAX_SVG_POINTS);
  const cells = Array.from({ length: nShown }, (_, cell) => cell);
  const [x, y, depths] = [data.x, data.y, data.depths].map((text) => unpack(text, Float32Array));
  for (const annotation of data.annotations) annotation.codes = unpack(annotation.codes, Int16Array);
  const [clusters] = data.annotations;
  const samples = data.annotations.find((annotation) => annotation.name === data.sample);

  let current;

  // Helpers

  function hasWebGL() {
    return Boolean(document.createElement("canvas").getContext("webgl"));
  }

  function unpack(text, ArrayType = Uint8Array) {
    return new ArrayType(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);
  }

  function element(tag, properties, ...children) {
    const node = Object.assign(document.createElement(tag), properties);
    node.append(...children);
    return node;
  }

  function number(value) {
    return value.toLocaleString("en-US", { maximumFractionDigits: 1 });
  }

  function extent(values) {
    return [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
  }

  function gradient(colors, cmin, cmax) {
    const colorscale = colors.map((color, i) => [i / (colors.length - 1), color]);
    return { colorscale, cmin, cmax };
  }

  // Colourings. Each gives the cells to colour in drawing order (the rest are grey), their
  // colours, the elements of its key, and a line for the tooltip.

  function byAnnotation(annotation, chosen = null) {
    const { categories, codes, colors } = annotation;
    const colored = cells.filter((cell) => (chosen === null ? codes[cell] >= 0 : codes[cell] === chosen));
    const entry = (category, code) => {
      const swatch = element("span", { className: "swatch", style: `background: ${colors[code]}` });
      const onclick = () => show(byAnnotation(annotation, code === chosen ? null : code));
      const button = element("button", { title: "Show only these cells", onclick }, swatch, category);
      button.setAttribute("aria-pressed", code === chosen);
      return button;
    };
    return {
      colored,
      marker: { color: colored.map((cell) => colors[codes[cell]]) },
      key: categories.map(entry),
      describe: (cell) => describeAnnotation(annotation, cell),
    };
  }

  function byDepth() {
    const [low, high] = extent(depths).map(Math.log);
    const span = high - low || 1;
    const ticks = data.depthTicks.map((tick) => [(Math.log(tick) - low) / span, number(tick)]);
    return {
      colored: cells,
      marker: {
        color: cells.map((cell) => Math.log(depths[cell])),
        ...gradient(data.colors.depth, low, low + span),
      },
      key: ["Counts per cell", ramp(data.colors.depth, ticks)],
      describe: describeDepth,
    };
  }

  function byDoubletScore() {
    const scores = Array.from(unpack(data.doublets), (percent) => percent / 100);
    const colored = [...cells].sort((a, b) => scores[a] - scores[b]);
    const ticks = [0, 0.5, 1].map((share) => [share, number(share)]);
    return {
      colored,
      marker: { color: colored.map((cell) => scores[cell]), ...gradient(data.colors.expression, 0, 1) },
      key: ["Doublet score", ramp(data.colors.expression, ticks)],
      describe: (cell) => `doublet score: ${scores[cell].toFixed(2)}`,
    };
  }

  function byGene(gene) {
    const [detected, levels] = [unpack(gene.detected), unpack(gene.levels)];
    let next = 0;
    const values = cells.map((cell) =>
      (detected[cell >> 3] >> (cell & 7)) & 1 ? (levels[next++] / 255) * gene.highest : 0,
    );
    const colored = cells.filter((cell) => values[cell] > 0).sort((a, b) => values[a] - values[b]);
    const ticks = [0, 0.5, 1].map((share) => [share, number(share * gene.highest)]);
    return {
      gene: gene.id,
      colored,
      marker: {
        color: colored.map((cell) => values[cell]),
        ...gradient(data.colors.expression, 0, gene.highest),
      },
      key: [`Log expression of ${gene.symbol}; grey where not detected`, ramp(data.colors.expression, ticks)],
      describe: (cell) => `${gene.symbol}: ${values[cell] ? values[cell].toFixed(1) : "not detected"}`,
    };
  }

  function ramp(colors, ticks) {
    const labels = ticks.map(([share, text]) => element("span", { style: `left: ${100 * share}%` }, text));
    const style = `background: linear-gradient(to right, ${colors.join()})`;
    return element("div", { className: "ramp", style }, ...labels);
  }

  function describeAnnotation({ name, categories, codes }, cell) {
    return `${name}: ${categories[codes[cell]] ?? "missing"}`;
  }

  function describeDepth(cell) {
    return `depth: ${number(depths[cell])} counts`;
  }

  // Drawing

  function trace(members, marker) {
    return {
      type: webgl ? "scattergl" : "scatter",
      mode: "markers",
      x: Float32Array.from(members, (cell) => x[cell]),
      y: Float32Array.from(members, (cell) => y[cell]),
      customdata: members,
      hoverinfo: "none",
      marker: { size: Math.min(10, Math.max(3, 240 / Math.sqrt(nShown))), ...marker },
    };
  }

  function axis(values, index) {
    const [low, high] = extent(values);
    const margin = 0.07 * (high - low) || 1;
    return {
      title: { text: escapeForPlotly(`${data.axis} ${index}`), standoff: 4 },
      range: [low - margin, high + margin],
      showticklabels: false,
      showgrid: false,
      zeroline: false,
      showline: true,
      mirror: true,
      linecolor: data.colors.absent,
    };
  }

  function escapeForPlotly(text) {
    return text.replace(/[&<>$%]/g, (symbol) => `&#${symbol.charCodeAt(0)};`);
  }

  // Plotly keeps the zoom in this object, so that it lasts from one colouring to the next.
  const layout = {
    xaxis: axis(x, data.components[0]),
    yaxis: axis(y, data.components[1]),
    margin: { l: 26, r: 2, t: 2, b: 26 },
    font: { family: getComputedStyle(map).fontFamily, color: getComputedStyle(map).color },
    hovermode: "closest",
    showlegend: false,
    annotations: data.labels.map(({ name, ...position }) => ({
      ...position,
      text: `<b>${escapeForPlotly(name)}</b>`,
      showarrow: false,
    })),
  };
  const config = {
    responsive: true,
    displaylogo: false,
    doubleClick: "reset",
    modeBarButtons: [["zoom2d", "pan2d", "resetScale2d"]],
  };

  function show(coloring) {
    current = coloring;
    key.replaceChildren(...coloring.key);
    for (const button of geneButtons) {
      button.setAttribute("aria-pressed", button.dataset.gene === coloring.gene);
    }
    const colored = new Set(coloring.colored);
    const grey = cells.filter((cell) => !colored.has(cell));
    const traces = [trace(grey, { color: data.colors.absent }), trace(coloring.colored, coloring.marker)];
    return Plotly.react(map, traces, layout, config);
  }

  function showTooltip({ points, event }) {
    const cell = points[0].customdata;
    const lines = new Set([
      describeAnnotation(clusters, cell),
      ...(samples ? [describeAnnotation(samples, cell)] : []),
      describeDepth(cell),
      current.describe(cell),
    ]);
    tooltip.replaceChildren(
      element("strong", {}, data.names[cell]),
      ...Array.from(lines, (line) => element("div", {}, line)),
    );
    tooltip.hidden = false;
    const { clientWidth, clientHeight } = document.documentElement;
    tooltip.style.left = 0;
    tooltip.style.left = `${Math.min(event.clientX + 14, clientWidth - tooltip.offsetWidth - 4)}px`;
    tooltip.style.top = `${Math.min(event.clientY + 14, clientHeight - tooltip.offsetHeight - 4)}px`;
  }

  // Controls

  function option(label, coloring) {
    return element("option", { coloring }, label);
  }

  function annotationOption(annotation) {
    const isSample = annotation === samples && annotation.name.toLowerCase() !== "sample";
    const label = isSample ? `sample (${annotation.name})` : annotation.name;
    return option(label, () => byAnnotation(annotation));
  }

  const geneOptions = new Map(
    [...data.genes]
      .sort((a, b) => a.symbol.localeCompare(b.symbol))
      .map((gene) => [gene.id, option(gene.symbol, () => byGene(gene))]),
  );
  const [clusterOption, ...otherOptions] = data.annotations.map(annotationOption);
  menu.append(clusterOption, option("depth", byDepth), ...otherOptions);
  if (data.doublets) menu.append(option("doublet score", byDoubletScore));
  if (geneOptions.size) menu.append(element("optgroup", { label: "Marker genes" }, ...geneOptions.values()));
  menu.onchange = () => show(menu.selectedOptions[0].coloring());

  for (const button of geneButtons) {
    button.onclick = () => {
      geneOptions.get(button.dataset.gene).selected = true;
      menu.onchange();
      map.parentElement.scrollIntoView({ block: "nearest", behavior: "smooth" });
    };
  }

  const nCells = Number(note.dataset.cells);
  if (nShown < nCells) {
    const reason = nShown < data.names.length ? ", because this browser has no WebGL" : "";
    note.textContent =
      `The map shows a random ${number(nShown)} of ${number(nCells)} cells${reason}. ` +
      "All numbers and other figures use every cell.";
  }

  document.body.classList.add("live");
  show(byAnnotation(clusters)).then(() => {
    map.on("plotly_hover", showTooltip);
    map.on("plotly_unhover", () => (tooltip.hidden = true));
  });
})();

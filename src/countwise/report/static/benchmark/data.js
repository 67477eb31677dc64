// Unpack what report/benchmark/ put into the page, and pick rows from it.

const data = JSON.parse(document.getElementById("benchmark-data").textContent);
const methods = new Map(data.methods.map((method) => [method.name, method]));
const UNSIGNED = { 1: Uint8Array, 2: Uint16Array, 4: Uint32Array };

// Stands for all data sets, and for each data set's main dimension. No name can equal it.
const EACH = null;

const SCORES = {
  relative_overlap: "Relative overlap",
  overlap: "Overlap",
  same_label: "Share with same label",
  ari: "Clusters: ARI",
  ami: "Clusters: AMI",
};

function unpack(text, ArrayType) {
  return new ArrayType(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);
}

function decode([position, bytes, low, step]) {
  const codes = unpack(data.arrays[position], UNSIGNED[bytes]);
  return Array.from(codes, (code) => (code === 256 ** bytes - 1 ? NaN : low + code * step));
}

function decodeMatrix(packed, nRows) {
  const values = decode(packed);
  const width = values.length / nRows;
  return Array.from({ length: nRows }, (_, row) => values.slice(row * width, (row + 1) * width));
}

const table = Array.from({ length: data.table.length }, () => ({}));
for (const [name, { values, codes, bytes }] of Object.entries(data.table.columns)) {
  const known = Array.isArray(values) ? values : unpack(values, Float32Array);
  unpack(codes, UNSIGNED[bytes]).forEach((code, row) => (table[row][name] = known[code]));
}
const scored = having(table, "overlap");

function having(rows, column) {
  return rows.filter((row) => Number.isFinite(row[column]));
}

function pluck(rows, column) {
  return rows.map((row) => row[column]);
}

function distinct(rows, column) {
  return [...new Set(pluck(rows, column))];
}

function ascending(numbers) {
  return [...numbers].sort((a, b) => a - b);
}

function groupBy(rows, column) {
  const groups = new Map(distinct(rows, column).map((key) => [key, []]));
  for (const row of rows) groups.get(row[column]).push(row);
  return groups;
}

// A method with no overdispersion was run once, and stands in every setting.
function inSetting(row, setting) {
  return row.setting === (methods.get(row.method).hasSettings ? setting : data.main);
}

function rowsAtAnyDims({ benchmark, dataset, k, setting }) {
  return scored.filter(
    (row) =>
      row.benchmark === benchmark &&
      row.k === k &&
      (dataset === EACH || row.dataset === dataset) &&
      inSetting(row, setting),
  );
}

function chosenRows(state) {
  return rowsAtAnyDims(state).filter((row) => (state.dims === EACH ? row.main_dims === 1 : row.dims === state.dims));
}

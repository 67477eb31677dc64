// Means, t intervals and straight lines.

function mean(values) {
  return values.reduce((sum, value) => sum + value, 0) / values.length;
}

function meanOf(rows, column) {
  return mean(pluck(having(rows, column), column));
}

function extent(values) {
  const finite = values.filter(Number.isFinite);
  return [finite.reduce((a, b) => Math.min(a, b), Infinity), finite.reduce((a, b) => Math.max(a, b), -Infinity)];
}

// The mean, and half the width of its 95% interval, which is NaN for a single value.
function interval(values) {
  const [n, centre] = [values.length, mean(values)];
  const squaredError = mean(values.map((value) => (value - centre) ** 2)) / (n - 1);
  return { centre, margin: data.tQuantiles[n - 2] * Math.sqrt(squaredError) };
}

function leastSquares(x, y) {
  const [xMean, yMean] = [mean(x), mean(y)];
  const covariance = mean(x.map((value, i) => (value - xMean) * (y[i] - yMean)));
  const slope = covariance / mean(x.map((value) => (value - xMean) ** 2));
  return { slope, at: (value) => yMean + slope * (value - xMean) };
}

// A tensor's histogram on a logarithmic scale, above the range that each method would choose.

const CHART = { left: 104, right: 130, top: 8, height: 150, rowHeight: 17 };

function roundTicks(low, high) {
  const power = 10 ** Math.floor(Math.log10((high - low) / 6));
  const step = power * [1, 2, 5, 10].find((factor) => (high - low) / (factor * power) <= 8);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
}

function drawCounts({ bins, counts }, x, width) {
  const decades = Math.log10(1 + Math.max(1, ...counts));
  const y = (count) => CHART.top + CHART.height * (1 - Math.log10(1 + count) / decades);
  // A constant tensor's bins have no width of their own.
  const right = (index) => Math.max(x(bins[index + 1]), x(bins[0]) + index / 100);
  const outline = counts.map((count, index) => `V${y(count)}H${right(index)}`).join("");
  const marks = [];
  for (let decade = 1; decade <= decades; decade += Math.ceil(decades / 5)) {
    const level = y(10 ** decade);
    const label = (10 ** decade).toLocaleString("en", { notation: "compact" });
    marks.push(
      svg("line", { class: "grid", x1: CHART.left, x2: CHART.left + width, y1: level, y2: level }),
      svg("text", { x: CHART.left - 8, y: level + 4, "text-anchor": "end" }, label),
    );
  }
  return [...marks, svg("path", { class: "bins", d: `M${x(bins[0] ?? 0)},${y(0)}${outline}V${y(0)}Z` })];
}

// `ranges` is a list of [method, [low, high]].
function drawHistogram(histogram, ranges) {
  const ends = [histogram.min ?? 0, histogram.max ?? 0, ...ranges.flatMap(([, range]) => range)];
  const low = Math.min(0, ...ends);
  const high = Math.max(0, ...ends) > low ? Math.max(0, ...ends) : 1;
  const fullWidth = Math.max($("histogram").clientWidth, 520);
  const width = fullWidth - CHART.left - CHART.right;
  const x = (value) => CHART.left + (width * (value - low)) / (high - low);
  const axis = CHART.top + CHART.height + 16;

  const ticks = roundTicks(low, high).map((value) =>
    svg("text", { x: x(value), y: axis, "text-anchor": "middle" }, short(value)));
  const bars = ranges.map(([method, [from, to]], index) => {
    const y = axis + 20 + index * CHART.rowHeight;
    return svg("g", { class: "range" },
      svg("text", { x: CHART.left - 8, y, "text-anchor": "end" }, method),
      ...[from, to].map((end) => svg("line", { x1: x(end), x2: x(end), y1: CHART.top, y2: y - 7 })),
      svg("rect", { x: x(from), y: y - 7, width: Math.max(x(to) - x(from), 1), height: 6, rx: 3 }),
      svg("text", { x: CHART.left + width + 12, y }, `${short(from)} to ${short(to)}`));
  });
  $("histogram").setAttribute("viewBox", `0 0 ${fullWidth} ${axis + 12 + ranges.length * CHART.rowHeight}`);
  $("histogram").replaceChildren(...drawCounts(histogram, x, width), ...ticks, ...bars);
}

// Drawing. Names come from models, so they only ever become text nodes, never markup.

const TITLE_LETTERS = 80;

const $ = (id) => document.getElementById(id);

function html(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function svg(tag, attributes, ...children) {
  const element = document.createElementNS($("histogram").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const short = (value) => String(Number(value.toPrecision(3)));
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const decibels = (value) => `${value.toFixed(1)} dB`;
const bytes = (count) => (count < 1e6 ? `${short(count / 1e3)} kB` : `${short(count / 1e6)} MB`);
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function worstOutput({ check }, figure) {
  const values = Object.values(check?.outputs ?? {}).map((output) => output[figure]);
  return values.filter(Number.isFinite).sort((a, b) => a - b)[0];
}

// The figure of the check's own metric, which depends on the model's task.
const metric = (name, metrics, show, best = Math.max) => ({
  name,
  of: ({ check }) => (metrics.includes(check?.metric) ? check.score : null),
  show,
  best,
});

const latency = (name, timing) => ({
  name,
  of: (r) => timing(r)?.quantized_ms,
  float: (r) => timing(r)?.float_ms,
  show: (value) => `${short(value)} ms`,
});

// `best` marks the result that leads a row. `float` gives the original's figure.
const FIGURES = [
  metric("Top-1 agreement", ["top1"], percent),
  metric("Detection agreement", ["threshold_agreement", "row_agreement"], percent),
  metric("Order agreement", ["rank_agreement"], percent),
  metric("Transcript agreement", ["transcript_agreement"], percent),
  metric("Embedding cosine", ["cosine", "pooled_cosine"], (value) => value.toFixed(5)),
  metric("Spectral SQNR", ["spectral"], decibels),
  metric("KL divergence", ["kl"], short, Math.min),
  {
    name: "Perplexity",
    of: (r) => worstOutput(r, "perplexity"),
    float: (r) => worstOutput(r, "reference_perplexity"),
    show: (value) => value.toFixed(2),
    best: Math.min,
  },
  { name: "Size", of: (r) => r.size_bytes, float: (r) => r.float_size_bytes, show: bytes, best: Math.min },
  { name: "Output SQNR", of: (r) => r.check?.sqnr_db, show: decibels, best: Math.max },
  { name: "Cosine", of: (r) => worstOutput(r, "cosine"), show: (value) => value.toFixed(5), best: Math.max },
  latency("Latency", (r) => r.check?.latency),
  latency("Latency of a cached token", (r) => r.check?.latency?.decode),
  { name: "Integer multiply-adds", of: (r) => r.integer_kernel_share, show: percent },
];

const row = (name, ...cells) => html("tr", {}, html("th", { scope: "row" }, name), ...cells);

function figureRow(figure, results) {
  const values = results.map(figure.of);
  const known = values.filter(Number.isFinite);
  if (!known.length) return "";
  const text = (value) => (Number.isFinite(value) ? figure.show(value) : "–");
  const best = new Set(known.map(text)).size > 1 ? figure.best?.(...known) : null;
  return row(
    figure.name,
    html("td", {}, text(results.map(figure.float ?? (() => null)).find(Number.isFinite))),
    ...values.map((value) => html("td", { className: value === best ? "best" : "" }, text(value))),
  );
}

// A recipe that spells out every layer is cut short.
function recipeTitle(job) {
  const fromForm = "datasets" in job.result;
  const { method = "auto", ...rest } = (fromForm ? job.request.recipe : job.request) ?? {};
  const letters = [...(Object.keys(rest).length ? `${method} ${JSON.stringify(rest)}` : method)];
  return letters.length > TITLE_LETTERS ? `${letters.slice(0, TITLE_LETTERS).join("")}…` : letters.join("");
}

function warningList(warnings = []) {
  if (!warnings.length) return "none";
  const details = warnings.map((warning) => html("p", {}, warning.detail));
  return html("details", {}, html("summary", {}, plural(warnings.length, "warning")), ...details);
}

// `actions` maps a button's label to a function of the job.
function drawComparison(jobs, actions) {
  const results = jobs.map((job) => job.result);
  const each = (name, content) =>
    row(name, html("td"), ...jobs.map((job) => html("td", {}, ...content(job))));
  const buttons = (group) => (job) =>
    Object.entries(group).map(([label, act]) => html("button", { onclick: () => act(job) }, label));
  const titles = ["float", ...jobs.map(recipeTitle)];
  $("comparison").hidden = !jobs.length;
  $("comparison").replaceChildren(
    html("tr", {}, html("td"), ...titles.map((title) => html("th", { scope: "col" }, title))),
    ...FIGURES.map((figure) => figureRow(figure, results)),
    each("Warnings", (job) => [warningList(job.result.warnings)]),
    ...Object.entries(actions).map(([name, group]) => each(name, buttons(group))),
  );
}

function drawLosses(job, sensitivity) {
  const layers = sensitivity.filter((layer) => Number.isFinite(layer.sqnr_db)).slice(0, 8);
  const noise = (layer) => 10 ** ((layers[0].sqnr_db - layer.sqnr_db) / 10);
  $("losses-note").textContent = layers.length
    ? `${recipeTitle(job)}: output SQNR with only that layer quantized. Bars compare the noise.`
    : `${recipeTitle(job)}: no layer adds any error.`;
  $("layers").replaceChildren(
    ...layers.map((layer) => {
      const bar = html("div", { className: "bar" });
      bar.style.width = percent(noise(layer));
      return row(layer.node, html("td", {}, bar), html("td", {}, decibels(layer.sqnr_db)));
    }),
  );
  $("losses").hidden = false;
}

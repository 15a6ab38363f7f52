// What the page does. The open calibration's id is in the address, so a reload or a link finds it.

const CHARTED_METHODS = ["minmax", "mean_minmax", "percentile", "entropy", "mse", "sqnr"];
const METHODS = ["auto", ...CHARTED_METHODS, "histogram", "ema", "absmax"];
const SENSITIVITY_SAMPLES = 16;
const OTHER_WEIGHTS = /\.(safetensors|h5|msgpack|gguf|ot)$|^pytorch_model/;

let current = null; // {id, model, path, tensors, ranges: [[method, {tensor: range}]]}
let running = null; // the AbortController of the work that the progress bar shows
const uploads = new Map(); // by label: {files, id}

function showProblem(error) {
  if (error.name === "AbortError") return;
  if (error.status === 404) uploads.clear(); // one of them may have expired
  const needsToken = error.status === 401;
  $("login").hidden &&= !needsToken;
  $("problem").hidden = needsToken && !storedToken();
  $("problem").textContent = error.message;
}

function showProgress(stage, done, total) {
  $("stage").textContent = stage;
  if (total) $("progress").value = done / total;
  else $("progress").removeAttribute("value");
}

function setRunning(controller) {
  running = controller;
  $("activity").hidden = !running;
  for (const id of ["start", "preview", "again", "calibrations", "rename", "delete"]) $(id).disabled = Boolean(running);
}

// Runs one piece of work at a time, under the progress bar.
async function perform(work) {
  if (running) return;
  $("problem").hidden = true;
  showProgress("Starting");
  setRunning(new AbortController());
  await work().catch(showProblem);
  setRunning(null);
}

async function runJob(label, path, body) {
  const job = await request("POST", path, { body });
  return finishJob(job, running.signal, (stage, done, total) =>
    showProgress(`${label}: ${stage}`, done, total));
}

// The same choice of files is sent only once.
async function upload(label, path, files) {
  const isSame = (sent) => sent?.files.length === files.length && files.every((file, at) => file === sent.files[at]);
  if (!isSame(uploads.get(label))) {
    const onUpload = (done, total) => showProgress(`Uploading ${label}`, done, total);
    const { id } = await request("POST", path, { body: asOneUpload(files), signal: running.signal, onUpload });
    uploads.set(label, { files, id });
  }
  return uploads.get(label).id;
}

// The files that were dropped, or else those of the folder, less the hidden ones and `unwanted`.
function chosenFiles(kind, unwanted) {
  const [dropped, inFolder] = ["files", "folder"].map((input) => [...$(`${kind}-${input}`).files]);
  const isWanted = (file) => !pathOf(file).includes("/.") && !unwanted?.test(file.name);
  return dropped.length ? dropped : inFolder.filter(isWanted);
}

async function uploadChosen() {
  const [models, data] = [chosenFiles("model", OTHER_WEIGHTS), chosenFiles("data")];
  if (!models.length && !(current && data.length)) throw new Problem({ detail: "Choose a model first." });
  return {
    model: models.length ? await upload("the model", "v1/models", models) : null,
    dataset: data.length ? await upload("the data", "v1/datasets", data) : null,
    name: models.length ? [...pathOf(models[0]).split("/")[0]].slice(0, 50).join("") : null,
  };
}

const randomSeed = () => Math.floor(Math.random() * 1e9);

// An example is large, so its job is not kept.
async function evaluateWithExample(label, body) {
  const job = await runJob(label, "v1/evaluations", { ...body, example: true });
  await request("DELETE", `v1/jobs/${job.id}`);
  return job.result;
}

async function showPrepared() {
  const fit = { ...chosenFit(), num_samples: 1, seed: randomSeed() };
  const { model, dataset } = await uploadChosen();
  if (!dataset) throw new Problem({ detail: "Choose some data first." });
  const { example } = await evaluateWithExample("Preparing", { model: model ?? current.model, dataset, fit });
  $("prepared").replaceChildren(...drawInputs(example));
}

async function calibrate() {
  const fit = chosenFit();
  const { model, dataset, name } = await uploadChosen();
  const { id } = model ? await request("POST", "v1/calibrations", { body: { model, name } }) : current;
  try {
    if (dataset) await runJob("Calibrating", `v1/calibrations/${id}/partial_fit`, { ...fit, dataset });
  } catch (error) {
    if (model) await request("DELETE", `v1/calibrations/${id}`);
    throw error;
  }
  for (const input of $("upload").querySelectorAll("input[type=file]")) {
    input.value = "";
    input.onchange?.();
  }
  await open(id);
  if (dataset) await quantize();
}

async function heldOut() {
  const files = chosenFiles("held");
  if (!files.length) throw new Problem({ detail: "Choose held-out data under Evaluation first." });
  return given({ dataset: await upload("the held-out data", "v1/datasets", files), labels: $("labels").value.trim() });
}

// Without held-out data, it shows another sample of the newest fit each time.
async function evaluate(job) {
  const fit = chosenFiles("held").length ? null : await replayableFit();
  const data = fit ? { dataset: fit.dataset, fit: { ...fit.options, num_samples: 1, seed: randomSeed() } } : await heldOut();
  drawEvaluation(job, await evaluateWithExample("Evaluating", { job: job.id, ...data }), !fit);
  $("evaluation").scrollIntoView({ block: "nearest" });
}

async function quantize(recipe) {
  const job = await runJob("Quantizing", `${current.path}/quantize`, recipe ?? (await chosenRecipe(heldOut)));
  await loadResults();
  if (await replayableFit()) await findLosses(job);
}

async function rename() {
  const name = prompt("The calibration's new name", current.name ?? "");
  if (name === null) return;
  current.name = (await request("PATCH", current.path, { body: { name: name || null } })).name;
  await listCalibrations();
}

async function deleteCalibration() {
  if (!confirm(`Delete ${current.name ?? current.id} with its statistics?`)) return;
  await request("DELETE", current.path);
  await open("");
}

async function deleteResult(job) {
  if (!confirm(`Delete the result of ${recipeTitle(job)}?`)) return;
  await request("DELETE", `v1/jobs/${job.id}`);
  await loadResults();
}

async function replayableFit() {
  const { items } = await request("GET", `${current.path}/fits?limit=1000`);
  return items.findLast((fit) => fit.dataset);
}

async function findLosses(job) {
  const fit = await replayableFit();
  if (!fit) throw new Problem({ detail: "Measuring layers needs data. Add some first." });
  const { result } = await runJob("Measuring layers", "v1/evaluations", {
    job: job.id,
    dataset: fit.dataset,
    fit: { ...fit.options, num_samples: SENSITIVITY_SAMPLES },
    metric: "sqnr",
    sensitivity: true,
  });
  drawLosses(job, result.sensitivity);
}

// A link cannot carry the token, so files are fetched first.
async function download(job, file, name) {
  showProgress("Downloading");
  const blob = await request("GET", `v1/jobs/${job.id}/${file}`, { as: "blob", signal: running.signal });
  const link = html("a", { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}

async function loadResults() {
  const query = `calibration=${current.id}&kind=quantize&state=succeeded&limit=8`;
  const { items } = await request("GET", `v1/jobs?${query}`);
  const saver = (file, name) => (job) => perform(() => download(job, file, name));
  drawComparison(items.reverse(), {
    Inspect: { layers: (job) => perform(() => findLosses(job)), evaluate: (job) => perform(() => evaluate(job)) },
    Download: {
      model: saver("model", "model.quantized.onnx"),
      report: saver("report", "report.json"),
      bundle: saver("bundle", "bundle.tar"),
    },
    Remove: { delete: (job) => perform(() => deleteResult(job)) },
  });
  $("results").hidden = $("evaluation").hidden = !current.model;
  await loadFrontier(items);
}

// A job's result lists the points, and only its report has their recipes.
async function loadFrontier(jobs) {
  const job = jobs.findLast(({ result }) => result.frontier);
  const report = job && (await request("GET", `v1/jobs/${job.id}/report`));
  drawFrontier(report?.frontier ?? [], (point) => perform(() => quantize(point.recipe)));
}

// Names in one model mostly differ at their ends, so a long one loses its middle.
function shorten(name) {
  const letters = [...name];
  return letters.length <= 36 ? name : `${letters.slice(0, 8).join("")}…${letters.slice(-27).join("")}`;
}

function listTensors() {
  const text = $("filter").value.toLowerCase();
  const chosen = $("tensor").value;
  const names = current.tensors.filter((name) => name.toLowerCase().includes(text));
  $("tensor").replaceChildren(...names.map((name) => html("option", { value: name, title: name }, shorten(name))));
  $("tensor").selectedIndex = Math.max(names.indexOf(chosen), 0);
  return names.length ? showTensor() : Promise.resolve();
}

async function showTensor() {
  const name = $("tensor").value;
  const histogram = await request("GET", `${current.path}/histogram?tensor=${encodeURIComponent(name)}`);
  if (name !== $("tensor").value) return;
  const ranges = current.ranges
    .filter(([, byTensor]) => Object.hasOwn(byTensor, name))
    .map(([method, byTensor]) => [method, byTensor[name]]);
  const left = histogram.nans + histogram.infinities;
  $("caption").textContent = [
    `${name}: ${plural(histogram.count, "value")}, ${percent(histogram.zeros / histogram.count || 0)} zeros.`,
    left ? `${plural(left, "NaN or infinite value")} left out.` : "",
    ranges.length ? "Below, the range that each method would choose." : "It is not quantized.",
  ].join(" ");
  drawHistogram(histogram, ranges);
}

async function loadTensors() {
  showProgress("Computing ranges");
  for (const method of CHARTED_METHODS) {
    const { ranges } = await request("POST", `${current.path}/compute_ranges`, { body: { method } });
    current.ranges.push([method, ranges]);
  }
  const { tensors } = await request("GET", `${current.path}/histogram`);
  const isQuantized = (name) => Object.hasOwn(current.ranges[0][1], name);
  current.tensors = tensors.sort((a, b) => isQuantized(b) - isQuantized(a));
  $("tensors").hidden = false;
  await listTensors();
}

async function listCalibrations() {
  const { items } = await request("GET", "v1/calibrations");
  const option = ({ id, name, samples }) =>
    html("option", { value: id }, `${name ?? id} (${plural(samples, "sample")})`);
  $("calibrations").replaceChildren(html("option", { value: "" }, "new"), ...items.map(option));
  $("calibrations").value = current?.id ?? "";
}

async function open(id) {
  for (const section of ["results", "losses", "evaluation", "frontier", "tensors"]) $(section).hidden = true;
  for (const part of ["prepared", "scores", "evaluation-warnings", "example"]) $(part).replaceChildren();
  history.replaceState(null, "", id ? `#${id}` : location.pathname);
  current = null;
  const path = `v1/calibrations/${encodeURIComponent(id)}`;
  try {
    if (id) current = { ...(await request("GET", path)), path, tensors: [], ranges: [] };
  } finally {
    $("manage").hidden = !current;
    await listCalibrations();
  }
  if (current) await loadResults();
  if (current?.fits) await loadTensors();
}

function onSubmit(id, work) {
  $(id).onsubmit = (event) => {
    event.preventDefault();
    perform(work);
  };
}

for (const zone of document.querySelectorAll(".drop")) {
  const [input, label] = [zone.querySelector("input"), zone.querySelector("span")];
  const hint = label.textContent;
  input.onchange = () => {
    const files = [...input.files];
    const size = bytes(files.reduce((sum, file) => sum + file.size, 0));
    const name = files.length === 1 ? files[0].name : plural(files.length, "file");
    label.textContent = files.length ? `${name}, ${size}` : hint;
    zone.classList.toggle("chosen", files.length > 0);
  };
}

const openFromAddress = () => open(location.hash.slice(1));

onSubmit("upload", calibrate);
onSubmit("recipe", quantize);
onSubmit("login", () => {
  sessionStorage.setItem("token", $("token").value.trim());
  $("login").hidden = true;
  return openFromAddress();
});
$("method").append(...METHODS.map((method) => html("option", {}, method)));
$("preview").onclick = () => perform(showPrepared);
$("rename").onclick = () => perform(rename);
$("delete").onclick = () => perform(deleteCalibration);
$("cancel").onclick = () => running?.abort();
$("calibrations").onchange = () => perform(() => open($("calibrations").value));
$("filter").oninput = () => listTensors().catch(showProblem);
$("tensor").onchange = () => showTensor().catch(showProblem);
window.onhashchange = () => perform(openFromAddress);
perform(openFromAddress);

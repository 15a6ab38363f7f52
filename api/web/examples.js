// A sample as the model gets it, and the float and quantized outputs side by side.

const SAMPLING_RATES = [8000, 16000, 22050, 24000, 44100, 48000];

const decodeBase64 = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));

function drawPicture({ width, rgb }) {
  const bytes = decodeBase64(rgb);
  const canvas = html("canvas", { width, height: bytes.length / 3 / width, className: "picture" });
  const rgba = Uint8ClampedArray.from({ length: (bytes.length / 3) * 4 }, (_, at) =>
    at % 4 === 3 ? 255 : bytes[at - (at >> 2)]);
  canvas.getContext("2d").putImageData(new ImageData(rgba, width), 0, 0);
  return canvas;
}

// An ONNX model does not state its sampling rate, so the listener chooses it.
function drawSound(sound) {
  const wave = Float32Array.from(new Int16Array(decodeBase64(sound).buffer), (value) => value / 32768);
  const canvas = html("canvas", { width: 256, height: 64 });
  const pen = Object.assign(canvas.getContext("2d"), { fillStyle: "#7f93bd" });
  wave.forEach((value, at) => pen.fillRect(Math.floor((256 * at) / wave.length), 32, 1, -32 * value));
  const rate = html("select", { ariaLabel: "Sampling rate" },
    ...SAMPLING_RATES.map((value) => html("option", { value, selected: value === 16000 }, `${value} Hz`)));
  const play = () => {
    const audio = new AudioContext();
    const buffer = audio.createBuffer(1, wave.length, Number(rate.value));
    buffer.copyToChannel(wave, 0);
    const source = new AudioBufferSourceNode(audio, { buffer });
    source.onended = () => audio.close();
    source.connect(audio.destination);
    source.start();
  };
  return html("div", {}, canvas, html("div", {}, rate, " ", html("button", { type: "button", onclick: play }, "Play")));
}

// Tokens that are not where the reference has them are marked.
function drawTokens(tokens, reference = tokens) {
  const spell = (token) => token.replaceAll(/[Ġ▁]/g, " ").replaceAll("Ċ", "↵");
  return html("p", { className: "tokens" },
    ...tokens.map((token, at) => html(token === reference[at] ? "span" : "mark", {}, spell(token))));
}

const drawClasses = (classes) =>
  html("table", {}, ...classes.map((each) => row(`class ${each.class}`, html("td", {}, short(each.score ?? NaN)))));

function drawView(title, view, reference) {
  const range = `${short(view.min ?? NaN)} to ${short(view.max ?? NaN)}`;
  return html("figure", {},
    html("figcaption", { className: "note" }, `${title} ${view.name} [${view.shape.join(", ")}], ${range}`),
    view.picture ? drawPicture(view.picture) : "",
    view.sound ? drawSound(view.sound) : "",
    view.tokens ? drawTokens(view.tokens, reference?.tokens) : "",
    view.classes ? drawClasses(view.classes) : "");
}

const drawInputs = ({ inputs }) => inputs.map((view) => drawView("Input", view));

function drawEvaluation(job, result, heldOut) {
  const figure = (value) => (Number.isFinite(value) ? String(Number(value.toPrecision(5))) : "–");
  $("scores").textContent =
    `${recipeTitle(job)}, on ${plural(result.samples, heldOut ? "held-out sample" : "sample")}: ` +
    `${result.metric} is ${figure(result.score)}, and ${figure(result.reference_score)} for float. ` +
    `The output SQNR is ${decibels(result.sqnr_db)}.`;
  $("evaluation-warnings").replaceChildren(result.warnings.length ? warningList(result.warnings) : "");
  const { example } = result;
  const pairs = example.reference_outputs.map((reference) => {
    const own = example.outputs.find(({ name }) => name === reference.name);
    return html("div", { className: "views" }, drawView("Float", reference), own ? drawView("Quantized", own, reference) : "");
  });
  $("example").replaceChildren(html("div", { className: "views" }, ...drawInputs(example)), ...pairs);
}

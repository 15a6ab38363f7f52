// What the fields of the page's forms say, as JSON for the API.

function jsonField(id, what) {
  try {
    const value = JSON.parse($(id).value.trim() || "{}");
    if (value?.constructor === Object) return value;
  } catch {
    // Reported below, like any other value that is not an object.
  }
  throw new Problem({ detail: `${what} must be a JSON object, such as ${$(id).placeholder}.` });
}

// One number or several, or undefined for an empty field. "1/255" is a number too.
function numbersField(id) {
  const numbers = $(id).value.split(/[\s,x×[\]]+/).filter(Boolean)
    .map((word) => word.split("/").map(Number).reduce((a, b) => a / b));
  if (!numbers.every(Number.isFinite)) {
    const name = $(id).labels[0].firstChild.textContent.trim();
    throw new Problem({ detail: `${name} must be numbers, such as ${$(id).placeholder}.` });
  }
  return numbers.length > 1 ? numbers : numbers[0];
}

// Without the fields that are not given, and undefined if none is.
function given(object) {
  const entries = Object.entries(object).filter(([, value]) => value !== undefined && value !== "");
  return entries.length ? Object.fromEntries(entries) : undefined;
}

function chosenFit() {
  const numbers = ["resize", "crop", "letterbox", "scale", "mean", "std"].map((id) => [id, numbersField(id)]);
  const choices = ["interpolation", "channel_order"].map((id) => [id, $(id).value]);
  const preprocess = given(Object.fromEntries([...numbers, ...choices]));
  return { ...given({ preprocess }), ...jsonField("fit", "The fit options") };
}

// `heldOut` gives the data set and the labels that an accuracy budget is scored on.
async function chosenRecipe(heldOut) {
  const number = (id, unit = 1) => ($(id).value ? Number($(id).value) / unit : undefined);
  const more = jsonField("more", "The recipe");
  const maxDrop = number("max-drop");
  const fields = given({
    method: $("method").value === "auto" ? undefined : $("method").value,
    frontier: $("trade-offs").checked || undefined,
    size: given({ max_ratio: number("max-size", 100) }),
    speed: given({ min_speedup: number("min-speedup") }),
    accuracy: maxDrop === undefined ? undefined : { ...(await heldOut()), max_drop: maxDrop },
  });
  return { ...fields, ...more };
}

// Requests. The scripts of this folder are joined into one module, in the order of api/handlers/site.c.

class Problem extends Error {
  constructor({ code, detail, status }) {
    super(detail);
    Object.assign(this, { code, status });
  }
}

const storedToken = () => sessionStorage.getItem("token");

// XMLHttpRequest, because fetch cannot report an upload's progress. Paths are relative, so that
// the page also works behind a proxy's prefix.
function request(method, path, { body, as = "json", signal, onUpload } = {}) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const call = new XMLHttpRequest();
    call.open(method, path);
    call.responseType = "blob";
    if (storedToken()) call.setRequestHeader("Authorization", `Bearer ${storedToken()}`);
    if (onUpload) call.upload.onprogress = (event) => onUpload(event.loaded, event.total);
    signal?.addEventListener("abort", () => call.abort());
    call.onabort = () => reject(signal.reason);
    call.onerror = () => reject(new Problem({ detail: "The daemon does not answer." }));
    call.onload = () => resolve(readAnswer(call, as));
    call.send(body === undefined || body instanceof Blob ? body : JSON.stringify(body));
  });
}

async function readAnswer({ status, response }, as) {
  if (status === 204) return null;
  if (status < 300) return as === "blob" ? response : JSON.parse(await response.text());
  const isProblem = response.type === "application/problem+json";
  throw new Problem(isProblem ? JSON.parse(await response.text()) : { detail: `HTTP ${status}` });
}

// Resolves once the job has succeeded. Aborting the signal cancels the job.
async function finishJob(job, signal, onProgress) {
  const path = `v1/jobs/${job.id}`;
  while (job.state === "queued" || job.state === "running") {
    onProgress(job.progress.stage || job.state, job.progress.done, job.progress.total);
    job = signal.aborted
      ? await request("POST", `${path}/cancel`)
      : await request("GET", `${path}?wait=0.25`);
  }
  signal.throwIfAborted();
  if (job.state !== "succeeded") throw new Problem(job.error ?? { detail: "The job was cancelled." });
  return job;
}

function tarHeader(name, size, type) {
  const header = new Uint8Array(512);
  const put = (offset, text) => header.set(new TextEncoder().encode(text).slice(0, 100), offset);
  put(0, name);
  put(100, "0000644");
  put(124, size.toString(8).padStart(11, "0"));
  put(136, "00000000000");
  put(148, " ".repeat(8) + type);
  put(257, "ustar  ");
  put(148, `${header.reduce((sum, byte) => sum + byte).toString(8).padStart(6, "0")}\0`);
  return header;
}

const pathOf = (file) => file.webkitRelativePath || file.name;

// One file as it is, unless only its name tells its format. Several as a GNU tar, in which an "L"
// entry gives the next one's full name.
function asOneUpload(files) {
  if (files.length === 1 && !/\.(csv|tsv|bin|raw)$/i.test(files[0].name)) return files[0];
  const entry = (name, blob, type) =>
    [tarHeader(name, blob.size, type), blob, new Uint8Array(-blob.size & 511)];
  const parts = files.flatMap((file) => [
    ...entry("././@LongLink", new Blob([pathOf(file), "\0"]), "L"),
    ...entry(pathOf(file), file, "0"),
  ]);
  return new Blob([...parts, new Uint8Array(1024)]);
}

"""The daemon's routes as methods."""

import io
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Literal

from calibd._data_files import FileChoice, files_of, is_path
from calibd._errors import CalibdError, Json, relay_warnings
from calibd._files import npz_of
from calibd._http import Transport, with_query
from calibd._models import is_folder, is_torch_module, model_files, pack_files, pack_model
from calibd._program import PrivateDaemon, find_program
from calibd._results import Evaluation, Quantized, Ranges
from calibd._samples import Binder, Series, Transform, is_whole, pack_whole, to_array

DEFAULT_URL = "http://127.0.0.1:8417"


class Client:
    """A daemon. `url` and `token` default to CALIBD_URL and CALIBD_TOKEN."""

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        ca_file: str | None = None,
        progress: bool = True,
    ) -> None:
        url = url or os.environ.get("CALIBD_URL") or DEFAULT_URL
        self._transport = Transport(url, token or os.environ.get("CALIBD_TOKEN"), ca_file, progress)

    def request(
        self, method: str, path: str, body: Mapping[str, Any] | IO[bytes] | None = None
    ) -> Json:
        """Calls any route that answers with JSON."""
        return self._transport.call(method, path, body)

    def upload_model(
        self, model: Any, *, example_inputs: Any = None, file_name: str | None = None
    ) -> str:
        """Takes what `pack_model` takes, and returns the model's id."""
        return self._upload_model(model, example_inputs, file_name)[0]

    def _upload_model(
        self, model: Any, example_inputs: Any, file_name: str | None
    ) -> tuple[str, list[Path]]:
        """Also returns the files that were read."""
        path = with_query("/v1/models", file_name=None if is_folder(model) else file_name)
        files = model_files(model, file_name)
        with pack_files(files) if files else pack_model(model, example_inputs) as upload:
            return str(self.request("POST", path, upload)["id"]), list(files.values())

    def upload_dataset(self, data: Any) -> str:
        """Takes paths, a table, texts, an array or a dict of arrays, and returns the id."""
        return self._upload_dataset(data, FileChoice())

    def _upload_dataset(self, data: Any, choice: FileChoice) -> str:
        with pack_whole(data, Binder({}), choice) as upload:
            return str(self.request("POST", "/v1/datasets", upload)["id"])

    def _inputs_of(self, model_id: str | None) -> list[Json]:
        return list(self.request("GET", f"/v1/models/{model_id}")["inputs"]) if model_id else []

    def create_calibration(
        self,
        model: Any = None,
        *,
        example_inputs: Any = None,
        file_name: str | None = None,
        **fields: Any,
    ) -> "Calibration":
        """Uploads the model, if any. `fields` are name, labels, max_batches and so on."""
        files: list[Path] = []
        if model is not None:
            fields["model"], files = self._upload_model(model, example_inputs, file_name)
        return Calibration(self, self.request("POST", "/v1/calibrations", fields), files)

    def calibration(self, calibration_id: str) -> "Calibration":
        """Takes up a calibration that exists."""
        return Calibration(self, self.request("GET", f"/v1/calibrations/{calibration_id}"))

    def evaluate(
        self, candidate: Any, data: Any, *, reference: Any = None, **fields: Any
    ) -> Evaluation:
        """Scores a `Quantized` or a model against `reference`, by default the job's float model.

        `data` is what `upload_dataset` takes. `fields` are labels, metric, sensitivity and so on.
        """
        if isinstance(candidate, Quantized):
            fields["job"] = candidate.job
        else:
            fields["model"] = self.upload_model(candidate)
        if reference is not None:
            fields["reference"] = self.upload_model(reference)
        model_id = fields.get("model") or self.request("GET", f"/v1/jobs/{candidate.job}")["model"]
        patterns = (fields.get("fit") or {}).get("files") or ()
        inputs = self._inputs_of(fields.get("reference", model_id))
        fields["dataset"] = self._upload_dataset(
            data, FileChoice(inputs, patterns, self._transport.is_private)
        )
        job = self.wait(self.request("POST", "/v1/evaluations", fields))
        result = Evaluation.of(self._transport, job)
        relay_warnings(result)
        return result

    def wait(self, job: Json) -> Json:
        """Returns the job once it has succeeded, or raises its error. Ctrl-C cancels it."""
        path = f"/v1/jobs/{job['id']}"
        try:
            with self._transport.bar("queued") as bar:
                while job["state"] in ("queued", "running"):
                    progress = job["progress"]
                    bar.set_description(progress.get("stage") or job["state"], refresh=False)
                    bar.total = progress["total"] or None
                    bar.update(progress["done"] - bar.n)
                    job = self.request("GET", f"{path}?wait=0.25")
        except KeyboardInterrupt:
            with suppress(CalibdError):
                self.request("POST", f"{path}/cancel")
            raise
        if job["state"] != "succeeded":
            error = job["error"] or {"code": "cancelled", "detail": "the job was cancelled"}
            raise CalibdError(error["code"], error["detail"], error.get("status"), job["id"])
        return job


class Calibration:
    """Statistics on the daemon, which grow with each `partial_fit`, `observe` or `merge`."""

    def __init__(self, client: Client, resource: Json, files: Sequence[Path] = ()) -> None:
        self._files = [path.absolute() for path in files]  # that it read, and no result may replace
        self.id: str = resource["id"]
        self.model_id: str | None = resource["model"]
        self._client = client
        self._transport = client._transport
        self._path = f"/v1/calibrations/{self.id}"

    def __repr__(self) -> str:
        return f"Calibration(id={self.id!r})"

    def info(self) -> Json:
        """The daemon's present view: samples, batches, revision and more."""
        return self._client.request("GET", self._path)

    def update(self, **fields: Any) -> Json:
        """Sets enabled, max_batches, name, labels or pinned."""
        return self._client.request("PATCH", self._path, fields)

    def delete(self) -> None:
        self._client.request("DELETE", self._path)

    def partial_fit(
        self,
        data: Any,
        *,
        num_samples: int | None = None,
        seed: int | None = None,
        transform_fn: Transform | None = None,
        preprocess: Transform | Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Json:
        """Adds data, waits, and returns the job's result.

        `data` is a path, an array, a dict of arrays, a DataFrame, a list of texts or of paths, or
        any iterable of samples or batches, such as a DataLoader or a Hugging Face data set.
        `transform_fn` turns one item into the model's inputs. `preprocess` is the same if it is a
        function, and otherwise the daemon's option for images.
        `options` are the other fit options, such as batch_size.
        """
        if callable(preprocess):
            if transform_fn:
                raise ValueError("give one function, as either preprocess or transform_fn")
            transform_fn, preprocess = preprocess, None
        if num_samples is not None and num_samples < 1:
            raise ValueError(f"num_samples must be at least 1, not {num_samples}")
        inputs = self._client._inputs_of(self.model_id)
        binder = Binder.of(inputs, options)
        choice = FileChoice(
            inputs, options.get("files") or (), self._transport.is_private, in_order=True
        )
        self._files += (path.absolute() for path in files_of(data))
        verbatim = options.get("layout") == "feeds"
        options |= {"preprocess": preprocess}
        series = Series(binder, transform_fn, num_samples, seed, verbatim)
        if series.goes_whole(data) or verbatim:
            options |= {"num_samples": num_samples, "seed": seed}
        with self._pack(data, series, choice) as upload:
            options["dataset"] = self._client.request("POST", "/v1/datasets", upload)["id"]
        body = {name: value for name, value in options.items() if value is not None}
        job = self._client.wait(self._client.request("POST", f"{self._path}/partial_fit", body))
        result: Json = job["result"]
        relay_warnings(result)
        return result

    def _pack(self, data: Any, series: Series, choice: FileChoice) -> IO[bytes]:
        if is_path(data) and series.transform:
            raise ValueError("a function cannot preprocess a path; pass the loaded items instead")
        if series.goes_whole(data):
            return pack_whole(
                series.transform(data) if series.transform else data, series.binder, choice
            )
        samples = series.samples(data)
        with self._transport.bar("reading", iterable=samples, total=series.num_samples) as counted:
            return series.pack(counted)

    def fit(self, data: Any, recipe: Mapping[str, Any] | None = None, **options: Any) -> Ranges:
        """`partial_fit(data, **options)`, then `compute_ranges(**recipe)`."""
        self.partial_fit(data, **options)
        return self.compute_ranges(**(recipe or {}))

    def compute_ranges(self, **recipe: Any) -> Ranges:
        """Chooses ranges from the statistics so far, with no inference."""
        return Ranges.from_json(
            self._client.request("POST", f"{self._path}/compute_ranges", recipe)
        )

    def export_ranges(self, file_format: Literal["tensorrt", "aimet"], **recipe: Any) -> str:
        """The ranges as a TensorRT calibration cache or AIMET encodings, for `prepared_model()`."""
        text = io.BytesIO()
        path = with_query(f"{self._path}/compute_ranges", format=file_format)
        self._transport.transfer("POST", path, recipe, text)
        return text.getvalue().decode()

    def prepared_model(self) -> bytes:
        """The float ONNX model whose tensors the ranges name. Over 2 GiB, a tar with its data."""
        if self.model_id is None:
            raise ValueError("this calibration has no model")
        return self._transport.read(f"/v1/models/{self.model_id}/prepared")

    def quantize(self, **recipe: Any) -> Quantized:
        """Waits for the quantized model. `ranges` may be what `compute_ranges` returned."""
        if isinstance(recipe.get("ranges"), Ranges):
            recipe["ranges"] = recipe["ranges"].ranges
        job = self._client.wait(self._client.request("POST", f"{self._path}/quantize", recipe))
        relay_warnings(job["result"])
        return Quantized(self._transport, job, self._files)

    def observe(self, activations: Mapping[str, Any]) -> Json:
        """Adds one batch of named activations that were captured elsewhere."""
        with npz_of({name: to_array(value) for name, value in activations.items()}) as upload:
            addition = self._client.request("POST", f"{self._path}/observe", upload)
        relay_warnings(addition)
        return addition

    def export_statistics(self) -> bytes:
        return self._transport.read(f"{self._path}/statistics")

    def merge(self, statistics: bytes) -> Json:
        """Adds what `export_statistics` or `calibd fit` made for the same model."""
        addition = self._client.request("POST", f"{self._path}/statistics", io.BytesIO(statistics))
        relay_warnings(addition)
        return addition


def _default_client() -> Client:
    """The daemon that CALIBD_URL names, else a private one. Anyone could be on the usual port."""
    if os.environ.get("CALIBD_URL"):
        return Client()
    program = find_program()
    if not program:
        detail = (
            "there is no calibd program to start; install the wheel, or start `calibd serve` and "
            "name it with CALIBD_URL or client="
        )
        raise CalibdError("unreachable", detail)
    daemon = PrivateDaemon.shared(program)
    client = Client(daemon.url, token=daemon.token)
    client._transport.is_private = True
    return client


def _example_from(module: Any, data: Any, transform: Any) -> Any:
    """A first batch, where looking at one neither uses it up nor needs a guess at its axes."""
    from calibd._torch import inputs_of_batch  # torch is optional

    is_loader = getattr(data, "batch_sampler", None) is not None
    if not is_loader and not is_whole(data):
        return None
    batch = next(iter(data)) if is_loader else data
    inputs = inputs_of_batch(module, transform(batch) if callable(transform) else batch)
    return {name: tensor[:2] if tensor.dim() else tensor for name, tensor in inputs.items()}


def quantize(
    model: Any,
    data: Any = None,
    recipe: Mapping[str, Any] | None = None,
    *,
    client: Client | None = None,
    example_inputs: Any = None,
    file_name: str | None = None,
    **options: Any,
) -> Quantized:
    """All the steps in one call. `options` go to `Calibration.partial_fit`."""
    if data is None and options:
        raise ValueError(f"{', '.join(options)} would say how to read data, but there is none")
    if is_torch_module(model) and example_inputs is None:
        transform = options.get("transform_fn") or options.get("preprocess")
        example_inputs = _example_from(model, data, transform)
    client = client or _default_client()
    calibration = client.create_calibration(
        model, example_inputs=example_inputs, file_name=file_name
    )
    if data is not None:
        calibration.partial_fit(data, **options)
    return calibration.quantize(**(recipe or {}))


def evaluate(
    candidate: Any, data: Any, *, reference: Any = None, client: Client | None = None, **fields: Any
) -> Evaluation:
    """`Client.evaluate`, by default on the daemon that made `candidate` or that `quantize` uses."""
    if client is None and isinstance(candidate, Quantized):
        client = Client(candidate._transport.url)
        client._transport = candidate._transport
    return (client or _default_client()).evaluate(candidate, data, reference=reference, **fields)

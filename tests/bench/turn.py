"""Times a turn of a chat, each model in the runtime that it is made for, on one thread."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import decoders
import numpy as np
import psutil

READ_TOKENS, WRITTEN_TOKENS = 1000, 100
ROUNDS, STEPS = 3, 8
COLUMNS = ["Model", "Quantizer", "KL", "Prefill", "Decode", "Turn, s", "Memory, MB"]
COLUMNS += ["Turn ratio", "Decode ratio", "Memory ratio"]


class InOnnxRuntime:
    def __init__(self, path: Path) -> None:
        self.decoder = decoders.Decoder(path)
        self.past = self.decoder.no_past

    def forget(self) -> None:
        self.past = self.decoder.no_past

    def next_logits(self, tokens: np.ndarray) -> np.ndarray:
        logits, self.past = self.decoder.step(tokens, self.past)
        return logits[-1]


class InGenai:
    def __init__(self, folder: Path) -> None:
        import onnxruntime_genai as genai

        config = genai.Config(str(folder))
        one_thread = {"session_options": {"intra_op_num_threads": 1}}
        config.overlay(json.dumps({"model": {"decoder": one_thread}}))
        self.genai, self.model = genai, genai.Model(config)
        self.forget()

    def forget(self) -> None:
        params = self.genai.GeneratorParams(self.model)
        params.set_search_options(max_length=READ_TOKENS + STEPS + 1)
        self.generator = self.genai.Generator(self.model, params)

    def next_logits(self, tokens: np.ndarray) -> np.ndarray:
        self.generator.append_tokens(tokens.astype(np.int32))
        return self.generator.get_logits().reshape(-1)


Chat = InOnnxRuntime | InGenai


def open_chat(path: Path) -> Chat:
    return InGenai(path) if path.is_dir() else InOnnxRuntime(path)


def build_rival(hub_name: str, folder: Path) -> None:
    """The four-bit model of onnxruntime-genai's own builder."""
    command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", hub_name]
    command += ["-o", str(folder), "-c", str(folder.parent / "cache"), "-p", "int4", "-e", "cpu"]
    subprocess.run([*command, "--extra_options", "hf_token=false"], check=True, stdout=sys.stderr)


def cpu_seconds(work: Callable[[np.ndarray], object], tokens: np.ndarray) -> float:
    start = time.process_time()
    work(tokens)
    return time.process_time() - start


def time_in_turns(chats: list[Chat]) -> list[tuple[float, float]]:
    """The median seconds of the prompt, and of each token after it."""
    prompt = np.arange(READ_TOKENS) * 7 + 100
    reads: list[list[float]] = [[] for _ in chats]
    writes: list[list[float]] = [[] for _ in chats]
    for _ in range(ROUNDS):
        for chat, times in zip(chats, reads, strict=True):
            chat.forget()
            times.append(cpu_seconds(chat.next_logits, prompt))
        for step in range(STEPS):
            for chat, times in zip(chats, writes, strict=True):
                times.append(cpu_seconds(chat.next_logits, prompt[step : step + 1]))
    pairs = zip(reads, writes, strict=True)
    return [(statistics.median(read), statistics.median(write)) for read, write in pairs]


def divergence(chat: Chat, passages: list[np.ndarray], truths: list[np.ndarray]) -> float:
    """The first half of each passage is the prompt, and the rest is decoded token by token."""
    scores = []
    for tokens, truth in zip(passages, truths, strict=True):
        chat.forget()
        half = len(tokens) // 2
        pieces = [tokens[:half], *tokens[half:, None]]
        guess = decoders.log_probabilities(np.array([chat.next_logits(piece) for piece in pieces]))
        expected = truth[half - 1 :]
        scores.append((np.exp(expected) * (expected - guess)).sum(-1).mean())
    return float(np.mean(scores))


def memory_mb(path: Path) -> float:
    return float(subprocess.check_output([sys.executable, __file__, path]))


def rows(
    paths: dict[str, Path], passages: list[np.ndarray], truths: list[np.ndarray]
) -> list[list[str]]:
    """A row for each model, without its first column. The ratios are to the first model."""
    chats = [open_chat(path) for path in paths.values()]
    figures = np.array(
        [
            [1 / read * READ_TOKENS, 1 / write, read + WRITTEN_TOKENS * write, memory_mb(path)]
            for (read, write), path in zip(time_in_turns(chats), paths.values(), strict=True)
        ]
    )
    return [
        [title, f"{divergence(chat, passages, truths):.4f}"]
        + [f"{figure:.3g}" if figure < 100 else f"{figure:.0f}" for figure in own]
        + [f"{ratio:.2f}" for ratio in (own / figures[0])[[2, 1, 3]]]
        for title, chat, own in zip(paths, chats, figures, strict=True)
    ]


if __name__ == "__main__":
    import onnxruntime_genai  # noqa: F401  (its libraries are not the model's memory)

    before = psutil.Process().memory_info().rss
    held = open_chat(Path(sys.argv[1]))
    held.next_logits(np.arange(64) + 100)
    print((psutil.Process().memory_info().rss - before) / 1e6)

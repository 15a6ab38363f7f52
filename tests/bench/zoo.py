"""Exports the benchmark models, each with its data, in the layout that cases.py describes."""

import argparse
import importlib.util
import json
import shutil
from pathlib import Path

import packaged
import samples
import timm
import torch
import transformers
from cases import DEFAULT_FOLDER, Split
from huggingface_hub import hf_hub_download


class Outputs(torch.nn.Module):
    """A transformers model with positional inputs and a tuple of outputs, as the exporter needs."""

    def __init__(self, model, inputs, outputs):
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *arrays):
        result = self.model(**dict(zip(self.inputs, arrays, strict=True)))
        return tuple(result[name] for name in self.outputs)


def export(module, splits, outputs, path):
    example = splits["calibration"].take(slice(2)).arrays
    torch.onnx.export(
        module.eval(),
        tuple(torch.from_numpy(array) for array in example.values()),
        path,
        input_names=list(example),
        output_names=outputs,
        dynamic_axes={name: {0: "batch"} for name in [*example, *outputs]},
        opset_version=17,
        dynamo=False,
    )
    return splits


def pretrained(kind, name):
    return kind.from_pretrained(name, attn_implementation="eager")


def export_transformer(model, splits, outputs, path):
    inputs = list(splits["calibration"].arrays)
    return export(Outputs(model, inputs, outputs), splits, outputs, path)


def resnet(depth):
    def build(data, path):
        model = timm.create_model(f"resnet{depth}.a1_in1k", pretrained=True)
        return export(model, samples.photographs(data, "input"), ["logits"], path)

    return build


def mobilenetv2(data, path):
    """Random weights, for timing. BatchNorm sees real photographs, so activations stay alive."""
    splits = samples.photographs(data, "input")
    model = timm.create_model("mobilenetv2_100", pretrained=False).train()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model(torch.from_numpy(splits["calibration"].arrays["input"][:32]))
    unlabelled = {name: Split(split.arrays) for name, split in splits.items()}
    return export(model, unlabelled, ["logits"], path)


def enlarge(pixels):
    images = torch.from_numpy(pixels).unsqueeze(1) / 127.5 - 1
    return torch.nn.functional.interpolate(images, size=64, mode="bilinear")


def train(model, pixels, labels, epochs, batch=128):
    steps = len(labels) // batch
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.02, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=epochs * steps)
    model.to(memory_format=torch.channels_last).train()
    for _ in range(epochs):
        for rows in torch.randperm(len(labels))[: steps * batch].view(steps, batch).numpy():
            logits = model(enlarge(pixels[rows]))
            loss = torch.nn.functional.cross_entropy(logits, torch.from_numpy(labels[rows]))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()


def mobilenetv3(_data, path):
    pixels, labels = samples.fashion_mnist("train")
    test_pixels, test_labels = samples.fashion_mnist("t10k")
    model = timm.create_model("mobilenetv3_small_100", in_chans=1, num_classes=10)
    train(model, pixels[2000:], labels[2000:], epochs=2)
    splits = {
        "calibration": Split({"input": enlarge(pixels[:300]).numpy()}, labels[:300]),
        "tuning": Split({"input": enlarge(pixels[300:2000]).numpy()}, labels[300:2000]),
        "heldout": Split({"input": enlarge(test_pixels[:5000]).numpy()}, test_labels[:5000]),
    }
    return export(model, splits, ["logits"], path)


def minilm(data, path):
    name = "Xenova/all-MiniLM-L6-v2"
    shutil.copyfile(hf_hub_download(name, "onnx/model.onnx"), path)
    published = hf_hub_download(name, "onnx/model_quantized.onnx")
    shutil.copyfile(published, path.with_name("published.onnx"))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=hf_hub_download(name, "tokenizer.json"), pad_token="[PAD]"
    )
    inputs = ["input_ids", "attention_mask", "token_type_ids"]
    return samples.sentences(data, tokenizer, inputs, 128, labelled=False)


def distilbert(data, path):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    splits = samples.sentences(data, tokenizer, ["input_ids", "attention_mask"], 64, labelled=True)
    model = pretrained(transformers.AutoModelForSequenceClassification, name)
    return export_transformer(model, splits, ["logits"], path)


def vit(data, path):
    splits = samples.photographs(data, "pixel_values", mean=0.5, std=0.5)
    model = pretrained(transformers.AutoModelForImageClassification, "google/vit-base-patch16-224")
    return export_transformer(model, splits, ["logits"], path)


def detr(data, path):
    splits = samples.photographs(data, "pixel_values", side=448, count=96)
    splits = {name: Split(split.arrays) for name, split in splits.items()}
    model = pretrained(transformers.AutoModelForObjectDetection, "facebook/detr-resnet-50")
    return export_transformer(model, splits, ["logits", "pred_boxes"], path)


def whisper(data, path):
    name = "openai/whisper-tiny"
    splits = samples.speech(data, transformers.AutoFeatureExtractor.from_pretrained(name), 48)
    encoder = pretrained(transformers.WhisperModel, name).encoder
    return export_transformer(encoder, splits, ["last_hidden_state"], path)


def magika(_data, path):
    package = Path(importlib.util.find_spec("magika").origin).parent
    shutil.copyfile(max(package.glob("models/standard_*/model.onnx")), path)
    return samples.installed_files(500)


# name: (builder, title, task, whether it is a transformer)
MODELS = {
    "resnet18": (resnet(18), "ResNet-18", "classify", False),
    "minilm": (minilm, "MiniLM", "embed", True),
    "resnet50": (resnet(50), "ResNet-50", "classify", False),
    "mobilenetv2": (mobilenetv2, "MobileNetV2 (random weights)", "classify", False),
    "distilbert": (distilbert, "DistilBERT SST-2", "classify", True),
    "vit": (vit, "ViT-B/16", "classify", True),
    "detr": (detr, "DETR", "detect", True),
    "whisper": (whisper, "whisper-tiny encoder", "encode", True),
    "magika": (magika, "Magika (tf2onnx)", "classify", False),
    "mobilenetv3": (mobilenetv3, "MobileNetV3 (Fashion-MNIST)", "classify", False),
    "yolov8n": (packaged.yolov8n, "YOLOv8n", "boxes", False),
    "ocr_cls": (packaged.ocr_cls, "PaddleOCR direction", "classify", False),
    "ocr_rec": (packaged.ocr_rec, "PaddleOCR reader", "read", False),
    "captcha_lstm": (packaged.captcha_lstm, "Captcha LSTM", "read", False),
    "silero_vad": (packaged.silero_vad, "Silero VAD", "trigger", False),
    "piper_vits": (packaged.piper_vits, "Piper VITS", "speak", False),
}
FITS = {
    "silero_vad": {"constants": {"sr": 16000}, "carry": {"state": "stateN"}},
    "piper_vits": {"constants": {"scales": [0.667, 1, 0.8]}},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(MODELS)} (default: all)")
    parser.add_argument("--data", type=Path, required=True, help="holds imagenet/ and sst2/")
    parser.add_argument("--folder", type=Path, default=DEFAULT_FOLDER, help="where models go")
    args = parser.parse_args()
    if unknown := set(args.models) - set(MODELS):
        parser.error(f"unknown models {sorted(unknown)}; choose from {', '.join(MODELS)}")
    for name in args.models or MODELS:
        folder = args.folder / name
        if (folder / "about.json").exists():
            continue
        folder.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        build, title, task, transformer = MODELS[name]
        for split_name, split in build(args.data, folder / "model.onnx").items():
            split.save(folder, split_name)
        about = {
            "title": title,
            "task": task,
            "transformer": transformer,
            "fit": FITS.get(name, {}),
        }
        (folder / "about.json").write_text(json.dumps(about))
        print(f"exported {folder}", flush=True)


if __name__ == "__main__":
    main()

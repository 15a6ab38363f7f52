"""A generated decoder with all that today's exports have: shared heads, rotary embedding, a mask
for padding, and PyTorch's guard against NaN."""

import json

import numpy as np
from builders import archive
from llama import HEAD, Llama
from onnx import TensorProto

CONFIG = {"eos_token_id": [2, 7], "bos_token_id": 1, "max_position_embeddings": 64}


def ints(*values):
    return np.array(values)


class ChatModel(Llama):
    """A query sees `window` keys, and `ahead` more after its own. With `stretches`, all the
    rotary angles of a run depend on its last position."""

    def __init__(self, shared_heads=2, window=10**6, ahead=0, stretches=False, **sizes):
        super().__init__(**sizes)
        self.shared_heads = shared_heads
        mask = self.input("attention_mask", ["N", "seen"], np.int64)
        positions = self.input("position_ids", ["N", "tokens"], np.int64)
        # A query's place follows from the cache's length, as it does in transformers.
        past = self.size("past_key_values.0.key", 2)
        seen = self.op("Add", past, self.size("input_ids", 1))
        queries = self.op("Unsqueeze", self.op("Range", past, seen, np.array(1)), ints(1))
        distance = self.op("Sub", queries, self.op("Range", np.array(0), seen, np.array(1)))
        earlier = self.op("GreaterOrEqual", distance, np.array(-ahead))
        near = self.op("And", earlier, self.op("Less", distance, np.array(window)))
        real = self.op("Unsqueeze", self.op("Cast", mask, to=TensorProto.BOOL), ints(1, 2))
        self.visible = self.op("And", near, real)

        places = self.op("Unsqueeze", self.op("Cast", positions, to=TensorProto.FLOAT), ints(2))
        if stretches:
            last = self.op("Cast", self.op("ReduceMax", positions), to=TensorProto.FLOAT)
            places = self.op("Div", places, self.op("Max", last, 1.0))
        angles = self.op("Mul", places, 1e4 ** -np.linspace(0, 1, HEAD // 2))
        angles = self.op("Concat", angles, angles, axis=-1)
        self.cos, self.sin = (
            self.op("Unsqueeze", self.op(wave, angles), ints(1)) for wave in ("Cos", "Sin")
        )

    def heads(self, x, name, count=None):
        product = self.project(x, self.width, count * HEAD if count else self.width, name)
        return self.op("Transpose", self.reshape(product, x, -1, HEAD), perm=[0, 2, 1, 3])

    def turn(self, x):
        low, high = (
            self.op("Slice", x, ints(start), ints(start + HEAD // 2), ints(3))
            for start in (0, HEAD // 2)
        )
        turned = self.op("Concat", self.op("Neg", high), low, axis=-1)
        return self.op("Add", self.op("Mul", x, self.cos), self.op("Mul", turned, self.sin))

    def cached(self, x, block, part):
        past = self.input(f"past_key_values.{block}.{part}", ["N", self.shared_heads, "past", HEAD])
        new = self.heads(x, f"{part}{block}", self.shared_heads)
        new = self.turn(new) if part == "key" else new
        present = self.op("Concat", past, new, axis=2, out=f"present.{block}.{part}")
        heads = self.width // HEAD
        copies = self.op("Unsqueeze", present, ints(2))
        copies = self.op("Expand", copies, ints(1, 1, heads // self.shared_heads, 1, 1))
        return self.op("Reshape", copies, ints(0, heads, -1, HEAD))

    def attend(self, x, block):
        keys, values = self.cached(x, block, "key"), self.cached(x, block, "value")
        keys = self.op("Mul", self.op("Transpose", keys, perm=[0, 1, 3, 2]), HEAD**-0.25)
        queries = self.op("Mul", self.turn(self.heads(x, f"query{block}")), HEAD**-0.25)
        hiding = self.op("Where", self.visible, 0.0, -np.inf)
        weights = self.op("Softmax", self.op("Add", self.op("MatMul", queries, keys), hiding))
        weights = self.op("Where", self.op("IsNaN", weights), 0.0, weights)
        mixed = self.op("MatMul", weights, values, name=f"mix{block}")
        merged = self.reshape(self.op("Transpose", mixed, perm=[0, 2, 1, 3]), x, -1)
        return self.project(merged, self.width, self.width, f"out{block}")

    def build(self):
        model = super().build()
        for output in model.graph.output[1:]:
            output.type.tensor_type.shape.dim[1].dim_value = self.shared_heads
        return model


def folder(model, config=CONFIG):
    return archive({"model.onnx": model.SerializeToString(), "config.json": json.dumps(config)})

"""Preparation keeps what a model computes. ONNX Runtime on the original is the oracle."""

import json
import subprocess
from collections import Counter

import numpy as np
import onnx
import pytest
from builders import Graph, conv_net, info, run, samples, transformer
from harness import BINARY
from onnx import TensorProto, helper, numpy_helper

IMAGE = [2, 4, 6, 6]


def walk(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from walk(attribute.g)


class Prepared:
    def __init__(self, model, result):
        self.model, self.folded, self.info = model, result["folded"], result["info"]
        self.nodes = [node for graph in walk(model.graph) for node in graph.node]
        self.types = Counter(node.op_type for node in self.nodes)


@pytest.fixture
def attempt(tmp_path):
    def attempt(model, opset=0):
        onnx.save(model, tmp_path / "model.onnx")
        command = [BINARY.parent / "tests/tools/prepare", tmp_path / "model.onnx", tmp_path, opset]
        done = subprocess.run(list(map(str, command)), capture_output=True, check=False)
        assert done.returncode in (0, 1), done.stderr
        return json.loads(done.stdout)

    return attempt


@pytest.fixture
def prepare(attempt):
    """Prepares a model, and asserts the promises of prepared.h and that its outputs are kept."""

    def prepare(model, opset=0, feeds=None, tolerance=1e-4, oracle=None):
        result = attempt(model, opset)
        assert "error" not in result, result["error"]
        prepared = Prepared(onnx.load(result["files"]["prepared.onnx"]), result)
        onnx.checker.check_model(prepared.model, full_check=True)
        assert prepared.model.opset_import[0].version >= max(opset, 13)
        assert len({node.name for node in prepared.nodes} - {""}) == len(prepared.nodes)
        outputs = [name for node in prepared.nodes for name in node.output if name]
        assert len(set(outputs)) == len(outputs)
        assert not prepared.model.functions
        for feed in feeds or [samples(model, 2)]:
            expected, actual = run(oracle or model, feed), run(prepared.model, feed)
            assert list(actual) == list(expected)
            for name, values in expected.items():
                assert (actual[name].dtype, actual[name].shape) == (values.dtype, values.shape)
                np.testing.assert_allclose(actual[name], values, rtol=tolerance, atol=tolerance)
        return prepared

    return prepare


def around(build, opset=13, shape=IMAGE, dtype=np.float32):
    """A model of build(g, x), whose outputs' types are left to preparation."""
    g = Graph(opset=opset, dtype=dtype)
    outputs = build(g, g.input("x", shape))
    model = g.model({})
    names = [outputs] if isinstance(outputs, str) else outputs
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in names)
    return model


def single(op_type, *inputs, **attributes):
    return lambda g, x: g.op(op_type, x, *inputs, **attributes)


def batch_norm_per_activation(g, x):
    statistics = g.rng.uniform(0.5, 1.5, (4, *IMAGE[1:]))
    return g.op("BatchNormalization", x, *statistics, spatial=0)


def old_scatter(g, x):
    return g.op("Scatter", x, np.ones((2, 4, 6, 1), np.int64), np.ones((2, 4, 6, 1)), axis=3)


def softmax_of_unknown_rank(g, x):
    return g.op(
        "Reshape",
        g.op("Softmax", g.op("Squeeze", g.op("Compress", x, [True, True], axis=0)), axis=2),
        [-1],
    )


def typed(op_type, *inputs, **attributes):
    """For operators whose result's type ONNX Runtime does not infer."""
    return lambda g, x: g.op("Reshape", g.op(op_type, x, *inputs, **attributes), [-1])


def resize_like_tensorflow(**rounding):
    mode = {"coordinate_transformation_mode": "tf_half_pixel_for_nn"}
    return single("Resize", np.zeros(0), [1.0, 1.0, 0.5, 2.0], **mode, **rounding)


def pool(**attributes):
    window = {"kernel_shape": [3, 4], "strides": [2, 3], "count_include_pad": 1}
    return single("AveragePool", **window | attributes)


REDUCTIONS = ["L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare"]
GRID = np.random.default_rng(0).uniform(-1, 1, (2, 3, 3, 2))
ADAPTERS = {
    "batch-norm": (7, lambda g, x: g.batch_norm(x, 4, spatial=1)),
    "batch-norm-per-activation": (7, batch_norm_per_activation),
    "upsample-7": (7, single("Upsample", scales=[1.0, 1.0, 1.5, 2.5])),
    "upsample-9": (9, single("Upsample", [1.0, 1.0, 2.0, 3.0], mode="linear")),
    "resize-grow": (10, single("Resize", [1.0, 1.0, 1.7, 2.0])),
    "resize-both-ways": (10, single("Resize", [1.0, 1.0, 0.7, 1.6])),
    "resize-linear": (10, single("Resize", [1.0, 1.0, 0.7, 1.6], mode="linear")),
    "resize-sizes": (11, single("Resize", np.zeros(0), np.zeros(0), [2, 4, 9, 9])),
    "affine": (7, single("Affine", alpha=2.0, beta=-1.0)),
    "image-scaler": (7, single("ImageScaler", scale=0.5, bias=[1.0, 2.0, 3.0, 4.0])),
    "crop": (9, single("Crop", border=[1, 2, 0, 1])),
    "crop-to-size": (9, single("Crop", border=[1, 2, 0, 0], scale=[3, 2])),
    "dynamic-slice": (9, typed("DynamicSlice", [1], [-1], [2])),
    "scale": (9, single("Scale", scale=3.0)),
    "scaled-tanh": (9, single("ScaledTanh", alpha=2.0, beta=0.5)),
    "parametric-softplus": (9, single("ParametricSoftplus", alpha=2.0, beta=0.5)),
    "mean-variance-1": (7, typed("MeanVarianceNormalization", across_channels=1)),
    "mean-alone": (7, typed("MeanVarianceNormalization", normalize_variance=0)),
    "resize-tensorflow": (11, resize_like_tensorflow(nearest_mode="floor")),
    "resize-tensorflow-rounded": (11, resize_like_tensorflow()),
    "pool-same-upper": (13, pool(auto_pad="SAME_UPPER")),
    "pool-same-lower": (13, pool(auto_pad="SAME_LOWER")),
    "pool-uneven": (10, pool(pads=[0, 1, 2, 0])),
    "slice": (9, single("Slice", starts=[1, -4], ends=[3, 99], axes=[1, 3])),
    "top-k": (9, single("TopK", k=2, axis=1, out=["values", "indices"])),
    "clip": (10, single("Clip", min=-0.5, max=0.25)),
    "clip-one-side": (10, single("Clip", max=0.25)),
    "pad": (10, single("Pad", pads=[0, 0, 1, 2, 0, 0, 3, 0], value=1.5)),
    "pad-reflect": (10, single("Pad", pads=[0, 0, 1, 2, 0, 0, 3, 0], mode="reflect")),
    "scatter": (9, old_scatter),
    "dropout": (10, single("Dropout", ratio=0.3)),
    "softmax": (11, single("Softmax")),
    "softmax-last": (11, single("Softmax", axis=3)),
    "softmax-unknown-rank": (11, softmax_of_unknown_rank),
    "log-softmax": (11, single("LogSoftmax", axis=-2)),
    "hardmax": (11, single("Hardmax", axis=2)),
    "mean-variance": (9, lambda g, x: g.op("Reshape", g.op("MeanVarianceNormalization", x), IMAGE)),
    "squeeze": (11, lambda g, x: g.op("Squeeze", g.op("Unsqueeze", x, axes=[0, 3]), axes=[3])),
    "reduce-sum": (11, single("ReduceSum", axes=[1, 2], keepdims=0)),
    "reduce-all": (11, single("ReduceMean")),
    "reduce-log-sum": (13, lambda g, x: g.op("ReduceLogSum", g.op("Abs", x), axes=[1])),
    "reductions": (13, lambda g, x: [g.op(f"Reduce{kind}", x, axes=[-1]) for kind in REDUCTIONS]),
    "split-sizes": (11, single("Split", axis=1, split=[1, 3], out=["a", "b"])),
    "split-evenly": (11, single("Split", axis=2, out=["a", "b", "c"])),
    "roi-align": (10, single("RoiAlign", [[0.5, 1.0, 4.0, 5.0]], [1], output_height=2)),
    "dft": (17, lambda g, x: g.op("DFT", g.op("Reshape", x, [2, 8, 18, 1]))),
    "grid-sample": (16, single("GridSample", GRID, mode="bilinear")),
    "grid-sample-cubic": (16, single("GridSample", GRID, mode="bicubic")),
}


@pytest.mark.parametrize("name", ADAPTERS)
def test_adapter_keeps_outputs(prepare, name):
    opset, build = ADAPTERS[name]
    assert b"tf_half" not in prepare(around(build, opset), 21).model.SerializeToString()


def test_a_new_operand_takes_the_type_of_the_input(prepare):
    def build(g, x):
        return g.op("Pad", g.op("Cast", x, to=TensorProto.DOUBLE), pads=[0, 1] * 4, value=2.0)

    prepare(around(build, 10))


def test_group_norm_gets_a_scale_for_each_channel(attempt):
    gain, shift = np.array([2.0, 3.0]), np.array([0.5, -1.0])
    model = around(single("GroupNormalization", gain, shift, num_groups=2), 18)
    result = attempt(model, 21)
    x = samples(model, 2)["x"]
    groups = x.reshape(2, 2, -1)
    unit = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    (actual,) = run(result["files"]["prepared.onnx"], {"x": x}).values()
    expected = (unit * gain[:, None] + shift[:, None]).reshape(IMAGE)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("opset", [13, 19, 25])
@pytest.mark.parametrize("build", [conv_net, transformer])
def test_whole_models_are_raised(prepare, build, opset):
    assert prepare(build(opset=11), opset).model.opset_import[0].version == opset


def test_softmax_after_a_computed_reshape_is_not_wrapped(prepare):
    def build(g, x):
        batch = g.op("Unsqueeze", g.op("Gather", g.op("Shape", x), 0), axes=[0])
        return g.op("Softmax", g.op("Reshape", x, g.op("Concat", batch, [-1, 12], axis=0)), axis=2)

    assert prepare(around(build, 11, ["N", 4, 6, 6])).types["Flatten"] == 0


def test_an_opset_that_is_too_old_is_named(attempt):
    result = attempt(around(single("Relu"), 6))
    assert "opset 6" in result["error"]["detail"]


def test_every_tensor_gets_a_type_and_keeps_dimension_names(prepare):
    model = prepare(conv_net()).model
    declared = {value.name: value.type.tensor_type for value in model.graph.value_info}
    assert set(declared) == {node.output[0] for node in model.graph.node} - {"logits"}
    dims = declared["maxpool1_out"].shape.dim
    assert [dim.dim_param or dim.dim_value for dim in dims] == ["N", 8, 8, 8]


# Folding into layers


def per_channel(g, *shape):
    return g.rng.uniform(0.5, 1.5, shape)


def arithmetic(g, x, *shape):
    x = g.op("Add", per_channel(g, *shape), g.op("Mul", x, per_channel(g, *shape)))
    return g.op("Sub", 0.5, g.op("Div", g.op("Sub", x, per_channel(g, *shape)), 3.0))


def transposed(g, x):
    return g.op("ConvTranspose", x, g.weight(4, 3, 2, 2), group=2)


def shared(g, x):
    weight, bias = g.weight(4, 4, 1, 1), g.weight(4)
    return [g.batch_norm(g.op("Conv", x, weight, bias), 4) for _ in range(2)]


def scaled_gemm(g, x):
    return g.op("Gemm", x, g.weight(5, 3), g.weight(1, 3), alpha=0.5, beta=-2.0)


FOLDS = {
    "conv": (
        IMAGE,
        lambda g, x: arithmetic(g, g.batch_norm(g.conv(x, 4, 6), 6), 6, 1, 1),
        {"Conv": 1},
    ),
    "depthwise": (
        IMAGE,
        lambda g, x: g.batch_norm(g.conv(x, 4, 4, group=4, bias=False), 4),
        {"Conv": 1},
    ),
    "transposed": (IMAGE, lambda g, x: g.batch_norm(transposed(g, x), 6), {"ConvTranspose": 1}),
    "shared": (IMAGE, shared, {"Conv": 2}),
    "gemm": ([2, 5], lambda g, x: arithmetic(g, g.batch_norm(g.dense(x, 5, 3), 3), 3), {"Gemm": 1}),
    "gemm-factors": ([2, 5], lambda g, x: g.batch_norm(scaled_gemm(g, x), 3), {"Gemm": 1}),
    "linear": (IMAGE, lambda g, x: arithmetic(g, g.linear(x, 6, 3), 3), {"MatMul": 1, "Add": 1}),
    "matmul-scaled-first": (
        IMAGE,
        lambda g, x: arithmetic(g, g.op("MatMul", x, g.weight(6, 3)), 3),
        {"MatMul": 1, "Add": 1},
    ),
    "matmul-batch-norm": (
        [2, 5],
        lambda g, x: g.batch_norm(g.op("MatMul", x, g.weight(5, 3)), 3),
        {"MatMul": 1, "Add": 1},
    ),
    "pad": (
        IMAGE,
        lambda g, x: g.conv(g.op("Pad", x, [0, 0, 1, 0, 0, 0, 2, 3]), 4, 2),
        {"Conv": 1},
    ),
}

# Each looks like one of the above, and the operator named must stay.
TRAPS = {
    "along-width": ("Mul", lambda g, x: g.op("Mul", g.conv(x, 4, 6), per_channel(g, 6))),
    "adds-an-axis": (
        "Mul",
        lambda g, x: g.op("Mul", g.conv(x, 4, 6), per_channel(g, 1, 1, 6, 1, 1)),
    ),
    "divides-by-it": ("Div", lambda g, x: g.op("Div", 1e-3, g.conv(x, 4, 6))),
    "mask": ("Add", lambda g, x: g.op("Add", g.conv(x, 4, 2), [[[0.0]], [[-1e9]]])),
    "also-an-output": (
        "BatchNormalization",
        lambda g, x: [y := g.conv(x, 4, 6), g.batch_norm(y, 6)],
    ),
    "other-axis": ("BatchNormalization", lambda g, x: g.batch_norm(g.linear(x, 6, 4), 4)),
    "pad-with-ones": ("Pad", lambda g, x: g.conv(g.op("Pad", x, [0, 0, 1, 1] * 2, 1.0), 4, 2)),
    "pad-channels": ("Pad", lambda g, x: g.conv(g.op("Pad", x, [0, 1, 0, 0] * 2), 6, 2)),
    "pad-edge": ("Pad", lambda g, x: g.conv(g.op("Pad", x, [0, 0, 1, 1] * 2, mode="edge"), 4, 2)),
}


@pytest.mark.parametrize("name", FOLDS)
def test_arithmetic_folds_into_its_layer(prepare, name):
    shape, build, left = FOLDS[name]
    prepared = prepare(around(build, shape=shape))
    assert prepared.types == left
    assert not {"alpha", "beta"} & {a.name for node in prepared.nodes for a in node.attribute}


@pytest.mark.parametrize("name", TRAPS)
def test_what_only_looks_foldable_stays(prepare, name):
    op_type, build = TRAPS[name]
    assert prepare(around(build)).types[op_type] == 1


def test_a_layer_keeps_its_name_and_takes_the_last_output(prepare):
    prepared = prepare(conv_net())
    assert prepared.folded["batchnormalization1"] == {
        "type": "BatchNormalization",
        "into": "conv1",
        "tensors": ["batchnormalization1_out", "conv1_out"],
    }
    assert (prepared.nodes[0].name, prepared.nodes[0].output) == (
        "conv1",
        ["batchnormalization1_out"],
    )


# Constants


def test_weights_behind_casts_and_transposes_become_initializers(prepare):
    def build(g, x):
        stored = numpy_helper.from_array(g.rng.standard_normal((600, 6)).astype(np.float16))
        weight = g.op(
            "Cast", g.op("Identity", g.op("Constant", value=stored)), to=TensorProto.FLOAT
        )
        product = g.op("MatMul", g.op("Dropout", x), g.op("Transpose", weight))
        return g.op("Reshape", product, g.op("Constant", value_ints=[2, -1]))

    assert prepare(around(build)).types == {"MatMul": 1, "Reshape": 1}


def test_a_weight_cast_like_an_activation_becomes_an_initializer(prepare):
    def build(g, x):
        weight = g.op("CastLike", g.rng.integers(-3, 3, (3, 6)), x)
        return g.op("MatMul", x, g.op("Transpose", weight))

    assert prepare(around(build, 18)).types == {"MatMul": 1}


def test_constants_that_blow_up_or_are_outputs_stay_nodes(prepare):
    def build(g, x):
        wide = g.op("Expand", g.op("Neg", per_channel(g, 6, 1)), [6, 100_000])
        return [g.op("ReduceMax", g.op("MatMul", x, wide)), g.op("Constant", value_float=2.0)]

    assert prepare(around(build)).types == {"Expand": 1, "MatMul": 1, "ReduceMax": 1, "Identity": 1}


def test_random_operators_are_not_folded(prepare):
    def build(g, x):
        return g.op("Add", x, g.op("RandomUniform", shape=[6], high=1e-6))

    assert prepare(around(build)).types["RandomUniform"] == 1


def with_sparse_weight():
    model = around(
        lambda g, x: g.op("Add", g.op("MatMul", x, "sparse"), g.op("Cast", "small", to=1))
    )
    values = helper.make_tensor("sparse", TensorProto.FLOAT, [2], [1.5, -2.0])
    indices = helper.make_tensor("", TensorProto.INT64, [2, 2], [0, 1, 5, 2])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [6, 3]))
    model.graph.initializer.append(helper.make_tensor("small", TensorProto.INT8, [3], [-1, 2, 3]))
    return model


def test_sparse_initializers_and_typed_fields_are_read(prepare):
    assert prepare(with_sparse_weight()).types == {"MatMul": 1, "Add": 1}


def test_ir_3_initializers_stop_being_inputs(prepare):
    model = conv_net(opset=7)
    model.ir_version = 3
    model.graph.input.extend(info(t.name, t.dims) for t in model.graph.initializer)
    assert [port.name for port in prepare(model).model.graph.input] == ["input"]


@pytest.mark.parametrize("build", [conv_net, transformer])
def test_float16_is_computed_in_float32(prepare, build):
    model = prepare(build(dtype=np.float16, opset=17), tolerance=3e-2).model
    assert TensorProto.FLOAT16 not in {tensor.data_type for tensor in model.graph.initializer}
    assert TensorProto.FLOAT16 not in {v.type.tensor_type.elem_type for v in model.graph.value_info}


# Nested graphs, functions and names


def branching(then, otherwise):
    def build(g, x):
        bodies = {}
        for key, body in {"then_branch": then, "else_branch": otherwise}.items():
            inner = Graph(opset=g.opset)  # so both branches use the same names
            inner.counts["const"] = 100
            bodies[key] = inner.graph({body(inner, x): IMAGE})
        return g.op("If", g.op("Greater", g.op("ReduceMax", x, keepdims=0), 0.0), **bodies)

    return build


def test_branches_are_prepared_too(prepare):
    def branch(g, x):
        return g.op("Softmax", g.batch_norm(g.conv(x, 4, 4), 4))

    model = around(branching(branch, branch), 11)
    x = np.abs(samples(model, 2)["x"])
    prepared = prepare(model, feeds=[{"x": x}, {"x": -x}])
    assert (prepared.types["Conv"], prepared.types["BatchNormalization"]) == (2, 0)
    assert all(graph.value_info for graph in walk(prepared.model.graph))


def test_a_constant_that_fails_in_an_untaken_branch_is_left(attempt):
    def broken(g, x):
        return g.op("Add", g.op("Mul", x, g.op("Neg", 2.0)), g.op("Gather", [1.0], g.op("Abs", 5)))

    result = attempt(around(branching(single("Relu"), broken)))
    assert sorted(entry["type"] for entry in result["folded"].values()) == ["Abs", "Neg"]


def test_sequences_pass_through(prepare):
    def build(g, x):
        parts = g.op("Identity", g.op("SplitToSequence", x, axis=1))
        return g.op("Relu", g.op("SequenceAt", parts, 2))

    model = around(build, 16)
    model.graph.output[0].CopyFrom(info("relu1_out", [2, 1, 6, 6]))
    assert prepare(model).types["SplitToSequence"] == 1


def with_functions():
    imports = [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)]
    leaky = helper.make_node("LeakyRelu", ["a"], ["t"], "leak")
    leaky.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    leaky.attribute[0].ref_attr_name = "slope"

    def function(name, nodes, **fields):
        return helper.make_function("local", name, ["a"], ["b"], nodes, imports, **fields)

    def build(g, x):
        x = g.op("Act", g.op("Act", x, domain="local", slope=0.9), domain="local")
        x = g.op("Act", x, domain="local", overload="other")
        return g.op("Outer", x, domain="local", name="outer")

    model = around(build, 18)
    model.ir_version = 10
    model.opset_import.append(imports[1])
    default = [helper.make_attribute("slope", 0.3)]
    model.functions.extend(
        [
            function(
                "Act", [leaky, helper.make_node("Neg", ["t"], ["b"])], attribute_protos=default
            ),
            function("Act", [helper.make_node("Sin", ["a"], ["b"], "wave")], overload="other"),
            function(
                "Outer",
                [helper.make_node("Act", ["a"], ["b"], "inner", domain="local", slope=0.5)],
            ),
        ]
    )
    return model


def test_functions_are_inlined_with_defaults_and_overloads(prepare):
    def spelled_out(g, x):
        def act(x, slope, **options):
            return g.op("Neg", g.op("LeakyRelu", x, alpha=slope), **options)

        return act(g.op("Sin", act(act(x, 0.9), 0.3)), 0.5, out="outer_out")

    # The runtime does not tell overloads apart, so it runs the calls spelled out.
    prepared = prepare(with_functions(), oracle=around(spelled_out, 18))
    assert prepared.types == {"LeakyRelu": 3, "Neg": 3, "Sin": 1}
    assert [entry.domain for entry in prepared.model.opset_import] == [""]
    assert prepared.nodes[-2].name == "outer/inner/leak"


def test_a_recursive_function_is_refused(attempt):
    model = around(single("Self", domain="local"))
    model.opset_import.append(helper.make_opsetid("local", 1))
    call = helper.make_node("Self", ["a"], ["b"], domain="local")
    model.functions.append(helper.make_function("local", "Self", ["a"], ["b"], [call], []))
    assert "call themselves" in attempt(model)["error"]["detail"]


def test_unnamed_duplicate_and_unordered_nodes(attempt):
    model = conv_net()
    expected = run(model, feed := samples(model, 2))
    for number, node in enumerate(model.graph.node):
        node.name = "same" if number % 2 else ""
    model.graph.node.reverse()
    prepared = onnx.load(attempt(model)["files"]["prepared.onnx"])
    onnx.checker.check_model(prepared, full_check=True)
    np.testing.assert_allclose(run(prepared, feed)["logits"], expected["logits"], atol=1e-4)


def test_contrib_operators_and_metadata_pass_through(prepare):
    model = around(lambda g, x: g.op("Gelu", g.linear(x, 6, 3), domain="com.microsoft"))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    helper.set_model_props(model, {"labels": "cat,dog"})
    prepared = prepare(model)
    assert prepared.types["Gelu"] == 1
    assert prepared.model.metadata_props == model.metadata_props


def test_the_fingerprint_follows_the_weights(attempt):
    first, again, other = (attempt(conv_net(seed))["info"]["fingerprint"] for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize("hidden", [0, -1e4, -np.inf])
def test_a_model_with_an_additive_mask_is_verified(daemon, hidden):
    """Folding the Mul changes last bits, which the Sin magnifies."""
    g = Graph()
    rows = g.op("Gather", g.weight(50, 64), g.input("input_ids", ["N", 8], np.int64))
    g.input("attention_mask", ["N", 8])
    large = g.op("Mul", g.op("MatMul", rows, g.weight(64, 64, scale=1e7)), g.weight(64))
    model = g.model({g.op("Sin", large): ["N", 8, 64]})
    mask = np.float32([[0] * 7 + [hidden]])
    data = {"input_ids": np.arange(8)[None], "attention_mask": mask}
    problem = daemon.failure(daemon.start_fit(daemon.calibrate(model), data))
    assert problem["code"] == "preparation_mismatch"

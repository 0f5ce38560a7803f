"""Every format through every kernel, against the `gguf` package's dequantisation."""

import platform

import gguf
import numpy as np
import pytest
from support.blocks import assert_close, normal, random_weights

import crosswave as cw
from crosswave import llm
from crosswave.kernels.quantised import FORMATS

SHARERS = ["sim:gfx90a", "sim:gfx942", "sim:gfx950", "sim:gfx1100", "sim:gfx1201", "cpu"]
X86 = platform.machine() == "x86_64"


def share(cases, device, turn=0):
    """Compiling takes the time, so the CPU and the simulated chips divide the cases. A real GPU takes all."""
    if device.name not in SHARERS:
        return cases
    return cases[(SHARERS.index(device.name) + turn) % len(SHARERS) :: len(SHARERS)]


def test_the_table_of_formats_agrees_with_gguf():
    for name, format in FORMATS.items():
        kind = gguf.GGMLQuantizationType[name]
        assert (format.number, format.block_values, format.block_bytes) == (
            kind,
            *gguf.GGML_QUANT_SIZES[kind],
        )


def test_dequantize_is_exact(device):
    """The CPU alone decodes one value in each lane, so it takes every format."""
    for format in llm.FORMATS if device == "cpu" else share(llm.FORMATS, device):
        weights, values = random_weights(format, (2, 19, 512), device)
        assert (llm.dequantize(weights).numpy() == values).all(), format


@pytest.mark.parametrize(("turn", "tokens", "depth"), [(1, 1, 2048), (2, 21, 512)])
@pytest.mark.alternating
def test_linear(device, turn, tokens, depth):
    x = normal(tokens, depth)
    for format in share(llm.FORMATS, device, turn):
        weights, values = random_weights(format, (37, depth), device)
        assert_close(llm.linear(cw.array(x, device=device), weights), x @ values.T)


def long_rows_and_many_of_them(device, format="Q4_K"):
    """The last step along a row is partly empty. A real GPU gets the schedule for a full chip."""
    rows, depth = 61 if device.simulated or device == "cpu" else 4501, 2048 + 768
    weights, values = random_weights(format, (2, rows, depth), device)
    x, ids = normal(depth), np.int32([1, 2, 0])
    result = llm.linear(cw.array(x, device=device), weights, select=cw.array(ids, device=device))
    assert_close(result, np.stack([values[1] @ x, np.zeros(rows), values[0] @ x]))
    value, index = llm.linear_argmax(cw.array(x, device=device), weights[1])
    assert index.item() == (values[1] @ x).argmax()
    assert_close(value, (values[1] @ x).max())


def half_activations_use_their_own_matrix_instructions(device):
    # Hopper takes its warpgroup loop only for a product that fills it.
    tokens, rows = (500, 4200) if device.target.backend == "nvptx" else (40, 70)
    weights, values = random_weights("Q4_K", (rows, 1024), device)
    x = normal(tokens, 1024).astype(cw.bfloat16)
    result = llm.linear(cw.array(x, device=device), weights)
    assert result.dtype == cw.bfloat16
    assert_close(result, x.astype(np.float64) @ values.T, 3e-2)


def plain_weights_may_have_any_shape_and_strides(device):
    x, weights = normal(3, 37), normal(37, 11).astype(np.float16)
    on_device = cw.array(x, device=device), cw.array(weights, device=device).T
    assert_close(llm.linear(*on_device), x.astype(np.float64) @ weights)


def argmax_of_several_tokens_ranks_as_numpy_does(device):
    weights, values = random_weights("Q8_0", (70, 64), device)
    x, bias = normal(5, 64), normal(5, 70)
    x[1], bias[1] = 0, np.where(np.arange(70) % 2, 0.0, -0.0)
    bias[2], bias[3, [41, 66]] = -np.inf, np.nan
    scores = x @ values.T + bias
    value, index = llm.linear_argmax(cw.array(x, device=device), weights, bias=cw.array(bias, device=device))
    assert index.tolist() == scores.argmax(1).tolist()
    np.testing.assert_allclose(value.numpy(), scores.max(1), rtol=1e-5)


def embedding_gives_zeros_for_unknown_ids(device):
    weights, values = random_weights("Q8_0", (9, 96), device)
    ids = np.int32([[8, 0, 8], [-1, 9, 3]])
    expected = np.where(((ids >= 0) & (ids < 9))[..., None], values[ids % 9], 0)
    assert (llm.embedding(weights, cw.array(ids, device=device)).numpy() == expected).all()


def quantize_gives_the_bits_that_gguf_does(device):
    x = normal(9, 96) * np.exp(3 * normal(9, 1))
    x[0, :32], x[1, :32] = 0, np.r_[127, np.arange(-15, 16) + 0.5]
    x[1, 1] = np.nextafter(np.float32(0.5), np.float32(0))
    quantised = llm.quantize(cw.array(x, device=device), "q8_0")
    assert (quantised.blocks.numpy() == gguf.quants.quantize(x, gguf.GGMLQuantizationType.Q8_0)).all()


def test_special_cases(device):
    cases = [
        long_rows_and_many_of_them,
        half_activations_use_their_own_matrix_instructions,
        plain_weights_may_have_any_shape_and_strides,
        argmax_of_several_tokens_ranks_as_numpy_does,
        embedding_gives_zeros_for_unknown_ids,
        quantize_gives_the_bits_that_gguf_does,
    ]
    for check in share(cases, device):
        check(device)


@pytest.mark.parametrize("tokens", [1, 21])
def test_what_follows_is_fused(tokens):
    weights, values = random_weights("Q8_0", (37, 64), "sim:gfx942")
    x, bias = normal(tokens, 64), normal(37)
    layer = cw.jit(lambda x, weights, bias: cw.maximum(llm.linear(x, weights) + bias, 0).T)
    arguments = cw.array(x, device="sim:gfx942"), weights, cw.array(bias, device="sim:gfx942")
    report = layer.plan(*arguments)
    assert len(report.launches) == 1 and not report.temporaries
    assert_close(layer(*arguments), np.maximum(x @ values.T + bias, 0).T)


def test_a_module_holds_the_codebook():
    def head(ids, weights):
        return llm.linear_argmax(llm.embedding(weights, ids), weights)

    weights, values = random_weights("IQ2_XXS", (20, 256), "cpu")
    module = cw.export(head, "1xi32", weights, targets="gfx942").to_bytes()
    value, index = cw.load(module, "sim:gfx942")["head"](np.int32([7]), weights.to("sim:gfx942"))
    assert index.tolist() == [(values @ values[7]).argmax()]
    assert_close(value, (values @ values[7]).max(keepdims=True))


def test_views_share_the_blocks():
    weights, values = random_weights("Q8_0", (4, 6, 96), "cpu")
    for index in (
        1,
        np.s_[..., 32:],
        np.s_[1, ::2],
        np.s_[:, 2, -64:-32],
        np.s_[1, ...],
        np.s_[1, 2, :32, ...],
    ):
        assert weights[index].shape == values[index].shape
        assert (llm.dequantize(weights[index]).numpy() == values[index]).all()
    assert (llm.dequantize(weights.reshape(-1, 32)).numpy() == values.reshape(-1, 32)).all()
    for index in (np.s_[..., 16:], np.s_[..., 0], np.s_[:, :, ::2], [0, 1], np.s_[0, 0, :, :], 4):
        with pytest.raises(cw.IndexingError):
            weights[index]


def test_an_expert_is_selected_by_its_whole_number():
    weights, values = random_weights("Q8_0", (2, 5, 64), "cpu")
    result = llm.linear(normal(64), weights, select=np.int64([2**32 + 3, 4, 2]), first=3)
    assert_close(result, np.outer([0, 1, 0], values[1] @ normal(64)))


def test_narrower_processors():
    """Their waves are shorter than a run."""
    weights, values = random_weights("Q5_0", (9, 64), "cpu")
    module = cw.export(llm.linear, "64xf32", weights, targets="cpu:x86-64-v2" if X86 else "cpu")
    assert_close(cw.load(module, "cpu")["linear"](normal(64), weights), values @ normal(64))


def test_empty_products():
    weights, _ = random_weights("Q8_0", (5, 64), "cpu")
    assert llm.linear(np.zeros((0, 64), np.float32), weights).shape == (0, 5)
    assert llm.linear(np.zeros((2, 0), np.float32), weights[:, :0]).tolist() == [[0] * 5] * 2


BLOCKS, X = np.zeros((4, 68), np.uint8), np.zeros(64, np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w: llm.QuantizedArray(BLOCKS, gguf.GGMLQuantizationType.IQ1_S), "'IQ1_S' is not supported"),
        (lambda w: llm.QuantizedArray(BLOCKS, "Q4_K"), "144 bytes"),
        (lambda w: llm.QuantizedArray(BLOCKS[:, 1:35], "Q8_0"), "even address"),
        (lambda w: llm.QuantizedArray(X, "Q8_0"), "stored as uint8"),
        (lambda w: llm.linear(X, BLOCKS), "wrap GGUF blocks"),
        (lambda w: llm.linear(X[:32], w), "last axes must match"),
        (lambda w: llm.linear(X.astype(int), w), "float32, float16 or bfloat16"),
        (lambda w: llm.linear(X, w.reshape(2, 2, 64)), "2 groups"),
        (lambda w: llm.linear(X, w, select=np.zeros(1, int)), "select needs"),
        (lambda w: llm.linear(cw.array(X, device="sim:gfx942"), w), "arrays on both"),
        (lambda w: llm.linear_argmax(X, w, bias=X), "cannot be broadcast"),
        (lambda w: llm.linear_argmax(X, w, offset=-1), "offset"),
        (lambda w: llm.embedding(w, X), "array of integers"),
        (lambda w: llm.quantize(X[:48]), "whole blocks of 32"),
        (lambda w: llm.quantize(X, "Q4_0"), "makes Q8_0"),
        (lambda w: llm.routed_experts(X, w, w, w, np.zeros(64, int), X), "gate and up"),
        (lambda w: llm.pack_slots(X.reshape(4, 16), np.zeros(4, int), range(2)), "in threes"),
        (lambda w: llm.combine_slots(X.reshape(4, 16), np.zeros(4, int), 2), "range of experts"),
    ],
)
def test_bad_arguments_are_explained(call, message):
    with pytest.raises(cw.Error, match=message):
        call(llm.QuantizedArray(BLOCKS, "Q8_0"))

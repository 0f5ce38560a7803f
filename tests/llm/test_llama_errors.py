"""What cannot run is refused before the first token, with the reason."""

import sys

import gguf
import numpy as np
import pytest
from support import llama
from support.llama import CONFIG, WEIGHTS

import crosswave as cw
from crosswave import llm


@pytest.fixture
def folder(tmp_path):
    return llama.write_folder(tmp_path, CONFIG, WEIGHTS)


def refused(source, error, message, device="cpu", **options):
    with pytest.raises(error, match=message):
        llm.load_model(source, device, **options)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"model_type": "gpt2"}, cw.UnsupportedError, "architecture 'gpt2'.*llama, mistral"),
        ({"architectures": ["LlamaForTokenClassification"]}, cw.UnsupportedError, "TokenClassification"),
        ({"hidden_act": "gelu"}, cw.UnsupportedError, "activation 'gelu'"),
        ({"rope_scaling": {"type": "longrope"}}, cw.UnsupportedError, "rotary scaling 'longrope'"),
        ({"rope_scaling": {"type": "yarn", "mscale": 0.7}}, cw.UnsupportedError, "YaRN with mscale"),
        ({"eos_token_id": "</s>"}, cw.FileError, "eos_token_id is '</s>'"),
        ({"num_hidden_layers": 1}, cw.UnsupportedError, "no place, such as model.layers.1"),
        ({"num_hidden_layers": 3}, cw.FileError, "lacks the tensor model.layers.2"),
        ({"intermediate_size": 96}, cw.FileError, r"gate_proj.*\(128, 128\).*\(96, 128\)"),
        ({"hidden_size": None}, cw.FileError, "hidden_size is missing"),
        ({"num_key_value_heads": 3}, cw.FileError, "4 heads cannot share its 3"),
    ],
)
def test_settings(changes, error, message, tmp_path):
    refused(llama.write_folder(tmp_path, CONFIG | changes, WEIGHTS), error, message)


def test_tensor_types(folder):
    llama.convert(folder, folder / "tiny.gguf", "MXFP4")
    refused(folder / "tiny.gguf", cw.UnsupportedError, r"tensor token_embd.weight .* type MXFP4.*Q8_0")
    llama.write_folder(folder, CONFIG, WEIGHTS | {"model.norm.weight": np.ones(128, np.int8)})
    refused(folder, cw.UnsupportedError, "model.norm.weight .* type I8")


def test_another_architecture_in_gguf(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "other.gguf", "mamba")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    refused(tmp_path / "other.gguf", cw.UnsupportedError, "architecture 'mamba'")


@pytest.mark.parametrize("name", ["tiny.gguf", "model.safetensors", "config.json"])
def test_files_that_are_cut_off(name, folder):
    llama.convert(folder, folder / "tiny.gguf", "Q8_0")
    whole = (folder / name).read_bytes()
    for length in (0, 3, 30, 200, len(whole) // 70, len(whole) // 2, len(whole) - 1):
        (folder / name).write_bytes(whole[:length])
        refused(folder / name if name == "tiny.gguf" else folder, cw.FileError, f"{name} is cut off")


def test_files_that_are_missing(tmp_path):
    refused(tmp_path / "none.gguf", cw.MissingFileError, "no model")
    refused(tmp_path, cw.MissingFileError, "no config.json")
    refused("~no such user/model", cw.MissingFileError, "no model")
    (tmp_path / "tiny.gguf").touch()
    refused(tmp_path, cw.MissingFileError, "name one of its GGUF files, such as .*tiny.gguf")
    llama.write_folder(tmp_path, CONFIG, WEIGHTS, shards=2)
    refused(tmp_path / "config.json", cw.FileError, "not a GGUF file")
    (tmp_path / "model-1.safetensors").unlink()
    refused(tmp_path, cw.MissingFileError, "shard model-1")


@pytest.mark.parametrize("sampling", [{}, {"top_k": 3}])
def test_weights_that_are_not_numbers(sampling, tmp_path):
    llama.write_folder(tmp_path, CONFIG, WEIGHTS | {"model.norm.weight": np.full(128, np.nan, np.float32)})
    with pytest.raises(cw.ArgumentError, match="logits are not finite"):
        llm.load_model(tmp_path, "cpu").generate([1], **sampling).text()


def test_progress_must_be_a_function(folder):
    refused(folder, cw.ArgumentTypeError, "progress must be a function", progress=True)


def test_a_missing_library(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "safetensors", None)
    refused(folder, cw.UnsupportedError, r"safetensors package.*crosswave\[llm\]")


def test_too_little_memory(tmp_path):
    llama.write_folder(tmp_path, CONFIG | {"max_position_embeddings": 1 << 40}, WEIGHTS)
    small, enough = cw.device("sim:gfx942").split([1 << 19, 1 << 20])
    refused(
        tmp_path, cw.OutOfMemoryError, "for the weights of .*0.7 MiB are needed, and 0.5 MiB are free", small
    )
    assert small.memory_statistics().allocations == 0
    for device, count in ((enough, 1000), ("cpu", 1 << 39)):
        with pytest.raises(cw.OutOfMemoryError, match=r"keys and values of .* ask for fewer"):
            llm.load_model(tmp_path, device).generate([1], count)


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("1" * 49, {}, "49 tokens, but the context .* holds 48"),
        ("", {}, "prompt is empty"),
        ("\udc80", {}, "not valid Unicode"),
        ([3, 288], {}, "token 288"),
        ([-1], {}, "token -1"),
        ([1.5], {}, "a prompt is a str"),
        ([1], {"chat": True}, "a prompt is a str"),
        ([1], {"max_tokens": -1}, "max_tokens is -1"),
        ([1], {"temperature": float("nan")}, "temperature is nan"),
        ([1], {"top_p": 0}, "top_p is 0"),
    ],
)
def test_requests(prompt, options, message, folder):
    with pytest.raises(cw.Error, match=message):
        llm.load_model(folder, "cpu").generate(prompt, **options)

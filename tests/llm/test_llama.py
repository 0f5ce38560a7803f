"""A tiny generated model gives NumPy's logits and tokens, from every kind of file."""

import re
from pathlib import Path

import gguf
import huggingface_hub
import numpy as np
import pytest
from support import llama
from support.llama import CONFIG, WEIGHTS

import crosswave as cw
from crosswave import llm
from crosswave.llm.llama import decoder
from crosswave.llm.llama.sampling import Sampling

PROMPT = [5, 280, 17, 99, 260]
NATURAL = CONFIG["rope_theta"] ** (-np.arange(32) / 32)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return llama.write_folder(tmp_path_factory.mktemp("llama"), CONFIG, WEIGHTS, shards=3)


@pytest.fixture(scope="module")
def model(folder):
    return llm.load_model(folder, "cpu")


def assert_logits(model, config, weights, tokens=PROMPT, **rotation):
    logits = model.logits(tokens).numpy()
    assert logits.dtype == np.float32
    np.testing.assert_allclose(logits, llama.reference_logits(config, weights, tokens, **rotation), atol=2e-5)


def made(model, prompt, count, **options):
    return list(model.generate(prompt, count, ignore_end=True, **options).tokens())


def test_each_step_is_one_replay_that_gives_numpys_token(device, folder, tmp_path, monkeypatch):
    weights = llama.convert(folder, tmp_path / "tiny.gguf", "Q8_0")
    # A prompt of one token needs no kernel but those of the step.
    tokens = llm.load_model(tmp_path / "tiny.gguf", device).generate([7], 5).tokens()
    first, replays, driver = next(tokens), [], cw.device(device)._driver
    launch = driver.launch_graph
    monkeypatch.setattr(driver, "launch_graph", lambda *arguments: replays.append(launch(*arguments)))
    assert [first, *tokens] == llama.reference_tokens(CONFIG, weights, [7], 5)
    assert len(replays) == 4


def test_sharded_safetensors(model):
    assert_logits(model, CONFIG, WEIGHTS)
    assert made(model, PROMPT, 20) == llama.reference_tokens(CONFIG, WEIGHTS, PROMPT, 20)


def test_a_long_prompt_goes_in_chunks(model, monkeypatch):
    monkeypatch.setattr(decoder, "_CHUNK", 20)
    monkeypatch.setattr(decoder, "_SHORT_PROMPT", 20)
    prompt = list(range(100, 145))
    assert_logits(model, CONFIG, WEIGHTS, prompt)
    assert made(model, prompt, 3) == llama.reference_tokens(CONFIG, WEIGHTS, prompt, 3)


def _slowed(kept):
    return NATURAL * (kept + (1 - kept) / 4)


ROTATIONS = {
    "linear": {"frequencies": NATURAL / 4},
    "llama3": {"frequencies": _slowed(((12 * NATURAL / (2 * np.pi) - 0.1) / 0.9).clip(0, 1))},
    # Pair 1 is the last that turns 1.5 times in 12 tokens, and pair 16 the first that turns under 0.1 times.
    "yarn": {"frequencies": _slowed(((16 - np.arange(32)) / 15).clip(0, 1)), "amplitude": 1 + np.log(4) / 10},
}


@pytest.mark.parametrize("variant", llama.VARIANTS)
def test_variants(variant, tmp_path):
    config = CONFIG | llama.VARIANTS[variant]
    weights = llama.random_weights(config)
    model = llm.load_model(llama.write_folder(tmp_path, config, weights), "cpu")
    assert_logits(model, config, weights, **ROTATIONS.get(variant, {}))


def test_a_folder_as_other_programs_save_it(model, tmp_path):
    config = CONFIG | {"tie_word_embeddings": True, "architectures": ["LLaMAForCausalLM"]}
    weights = llama.random_weights(config)
    saved = {name.replace("model.embed_tokens", "lm_head"): values for name, values in weights.items()}
    llama.write_folder(tmp_path, config, saved)
    (tmp_path / "chat_template.jinja").write_text(llama.TEMPLATE)
    for path in (*tmp_path.glob("*.json"), tmp_path / "chat_template.jinja"):
        path.write_text(path.read_text("utf-8"), encoding="utf-8-sig", newline="\r\n")
    loaded, chat = llm.load_model(tmp_path, "cpu"), [{"role": "user", "content": "the dog"}]
    assert_logits(loaded, config, weights)
    assert loaded.tokenizer.encode_chat(chat) == model.tokenizer.encode_chat(chat)


def test_a_split_gguf_file_with_rotary_factors(folder, tmp_path):
    factors = np.linspace(1, 8, 32, dtype=np.float32)
    weights = llama.convert(
        folder,
        tmp_path / "tiny.gguf",
        "BF16",
        lambda writer: writer.add_tensor("rope_freqs.weight", factors),
        split_max_tensors=12,
    )
    model = llm.load_model(tmp_path / "tiny-00001-of-00002.gguf", "cpu")
    assert_logits(model, CONFIG, weights, frequencies=NATURAL / factors)
    with pytest.raises(cw.ArgumentError, match="name its first part"):
        llm.load_model(tmp_path / "tiny-00002-of-00002.gguf", "cpu")


def test_hub_names_and_the_manuals_example(folder, monkeypatch, capsys):
    def download(repository, file):
        if repository == "owner/none":
            raise LookupError("404")
        return folder / file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: folder)
    page = (Path(__file__).parents[2] / "docs/generate.md").read_text()
    exec(re.search(r"```py\n(.*?)```", page, re.DOTALL)[1], {})
    tokenizer = llama.train_tokenizer(CONFIG["vocab_size"])
    expected = llama.reference_tokens(CONFIG, WEIGHTS, tokenizer.encode("Once").ids, 20)
    assert capsys.readouterr().out.startswith(tokenizer.decode(expected))

    llama.convert(folder, folder / "tiny.gguf")
    assert llm.load_model("owner/name/tiny.gguf", "cpu").context == 48
    with pytest.raises(cw.FileError, match="cannot be fetched from Hugging Face: 404"):
        llm.load_model("owner/none", "cpu")


def test_quantising_on_load(folder):
    kind, reports = gguf.GGMLQuantizationType.Q8_0, []
    rounded = {
        name: gguf.dequantize(gguf.quantize(each.astype(np.float32), kind), kind) if each.ndim == 2 else each
        for name, each in WEIGHTS.items()
    }
    model = llm.load_model(folder, "cpu", quantize="q8_0", progress=lambda *report: reports.append(report))
    assert_logits(model, CONFIG, rounded)
    total = sum(each.size * 34 // 32 if each.ndim == 2 else each.nbytes for each in WEIGHTS.values())
    assert reports == sorted(reports) and len(reports) == len(WEIGHTS) and reports[-1] == (total, total)


def test_what_ends_a_continuation(model, tmp_path):
    expected = llama.reference_tokens(CONFIG, WEIGHTS, PROMPT, 44)
    config = CONFIG | {"eos_token_id": [expected[3], 0]}
    ending = llm.load_model(llama.write_folder(tmp_path, config, WEIGHTS), "cpu")
    for generation, count, reason in (
        (ending.generate(PROMPT), expected.index(expected[3]) + 1, "end"),
        (ending.generate(PROMPT, 10**12, ignore_end=True), 44, "context"),
        (model.generate(PROMPT, 2), 2, "max_tokens"),
        (model.generate(PROMPT, 0), 0, "max_tokens"),
    ):
        assert (list(generation.tokens()), generation.stop_reason) == (expected[:count], reason)


def test_continuations_may_be_read_in_turn(model):
    first, second = (model.generate(prompt, 6, ignore_end=True).tokens() for prompt in (PROMPT, [9]))
    expected = (llama.reference_tokens(CONFIG, WEIGHTS, prompt, 6) for prompt in (PROMPT, [9]))
    assert list(zip(first, second, strict=True)) == list(zip(*expected, strict=True))


def test_sampling_repeats_with_a_seed_and_keeps_to_the_likeliest(model):
    tokens = made(model, PROMPT, 30, top_k=3, seed=1)
    assert tokens == made(model, PROMPT, 30, top_k=3, seed=1) != made(model, PROMPT, 30, top_k=3, seed=2)
    logits = llama.reference_logits(CONFIG, WEIGHTS, PROMPT + tokens)[len(PROMPT) - 1 : -1]
    assert {int((row > row[token]).sum()) for row, token in zip(logits, tokens, strict=True)} == {0, 1, 2}


@pytest.mark.parametrize(
    ("sampling", "weights"),
    [
        (Sampling(temperature=0.5), [1, 16, 4, 9]),
        (Sampling(top_k=3), [0, 4, 2, 3]),
        (Sampling(top_p=0.65), [0, 4, 0, 3]),
        (Sampling(top_k=2, top_p=0.5), [0, 1, 0, 0]),
    ],
)
def test_the_distribution_of_draws(sampling, weights):
    logits, random = np.log(np.float32([1, 4, 2, 3])), np.random.default_rng(0)
    counts = np.bincount([sampling.draw(logits, random) for _ in range(1000)], minlength=4)
    np.testing.assert_allclose(counts / 1000, np.divide(weights, sum(weights)), atol=0.04)

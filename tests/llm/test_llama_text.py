"""Tokenizers from both kinds of file, chat templates, and text that streams."""

import gguf
import pytest
from support import llama
from support.llama import CONFIG, WEIGHTS

import crosswave as cw
from crosswave import llm
from crosswave.llm.llama.gguf_tokenizer import build_tokenizer

TEXT = "the other fox's  12345 théories 🙂<|im_end|>\n\n lazy"


@pytest.fixture(scope="module", params=["safetensors", "gguf"])
def tokenizer(request, tmp_path_factory):
    folder = llama.write_folder(tmp_path_factory.mktemp("llama"), CONFIG, WEIGHTS)
    llama.convert(folder, folder / "tiny.gguf")
    return llm.load_model(folder / "tiny.gguf" if request.param == "gguf" else folder, "cpu").tokenizer


def sentence_piece(**metadata):
    kinds = gguf.TokenType
    pieces = {"▁": -9, "a": -9, "b": -9, "c": -9, "▁a": -3, "ab": -2, "bc": -1, "▁abc": -4}
    settings = {
        "model": "llama",
        "tokens": ["<unk>", "<s>", "<0xC3>", "<0xA9>", *pieces],
        "scores": [0, 0, 0, 0, *pieces.values()],
        "token_type": [kinds.UNKNOWN, kinds.CONTROL, kinds.BYTE, kinds.BYTE, *[kinds.NORMAL] * len(pieces)],
        "bos_token_id": 1,
    }
    return build_tokenizer({f"tokenizer.ggml.{key}": value for key, value in settings.items()} | metadata, "")


def test_text_and_chats_are_encoded_as_the_original_tokenizer_does(tokenizer):
    original = llama.train_tokenizer(CONFIG["vocab_size"])
    assert tokenizer.encode(TEXT) == original.encode(TEXT).ids
    assert tokenizer.decode(tokenizer.encode(TEXT)) == TEXT.replace("<|im_end|>", "")
    chat = "<|im_start|>user\nthe dog<|im_end|>\n<|im_start|>assistant\n"
    assert tokenizer.encode_chat([{"role": "user", "content": "the dog"}]) == original.encode(chat).ids


def test_characters_stream_whole(tokenizer):
    tokens = tokenizer.encode("é🙂日")
    assert len(tokens) == 9
    assert list(tokenizer._stream([5], tokens)) == ["é", "🙂", "日"]
    assert list(tokenizer._stream([5], tokens[:3])) == ["é", "\N{REPLACEMENT CHARACTER}"]


def test_sentence_piece_merges_by_score_and_falls_back_to_bytes():
    tokenizer = sentence_piece()
    assert tokenizer.encode("abc ab é") == [1, 11, 4, 9, 4, 2, 3]
    assert list(tokenizer._stream([1, 11], [8, 4, 2, 3, 11])) == [" a", " ", "é", " abc"]


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "no chat template"),
        ("{{ raise_exception('no system role') }}", "refuses these messages: no system role"),
        ("{% if %}", "template failed"),
        ("{{ 1 / 0 }}", "template failed .* division by zero"),
        ("{{ messages.append(1) }}", "unsafe"),
    ],
)
def test_a_template_that_cannot_serve(template, message):
    with pytest.raises(cw.Error, match=message):
        sentence_piece(**{"tokenizer.chat_template": template}).encode_chat([{"role": "user", "content": ""}])


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{% generation %}\n{{ messages[0].content }} {%- endgeneration -%} a", "éa"),
        ("{% if tools is not none or documents is not none %}b{% endif %}a", "a"),
        ("{{ (messages[0].content | tojson)[1] }}{{ ('é' | tojson(ensure_ascii=False))[1] }}", "éé"),
    ],
)
def test_templates_are_in_the_dialect_of_transformers(template, text):
    tokenizer = sentence_piece(**{"tokenizer.chat_template": template})
    assert tokenizer.decode(tokenizer.encode_chat([{"role": "user", "content": "é"}])) == text


def test_what_is_not_a_chat_or_ids(tokenizer):
    with pytest.raises(cw.ArgumentTypeError, match="list of messages"):
        tokenizer.encode_chat("the dog")
    for tokens in (5, [-1]):
        with pytest.raises(cw.ArgumentError, match="sequence of token ids"):
            tokenizer.decode(tokens)

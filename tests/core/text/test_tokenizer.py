import unicodedata
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.errors import ModelFileError
from core.files.model_file import open_model
from core.text.pre_tokenizers import PRE_TOKENIZERS, choose_pre_tokenizer
from core.text.tokenizer import StreamDecoder, load_tokenizer
from tests.core.text.vocabularies import (
    byte_level,
    gemma4,
    judged_ids,
    multilingual_texts,
    sentencepiece,
)

PUBLIC = ["deepseek-coder", "deepseek-llm", "falcon", "gpt-2", "llama-spm", "phi-3", "refact"]
PUBLIC += ["starcoder"]
MARKED = {"controls": ["<|im_start|>", "<|im_end|>"], "markers": ["<think>", "</think>"]}


@pytest.fixture(scope="module", params=[byte_level, sentencepiece, gemma4])
def metadata(request):
    return request.param(**MARKED)


@pytest.fixture(scope="module")
def tokenizer(metadata):
    return load_tokenizer(metadata)


def pieces(tokenizer, ids):
    return [tokenizer.vocabulary.pieces[index] for index in ids]


@pytest.mark.parametrize("name", PUBLIC)
def test_public_cases(public_data, name):
    path = public_data / "vocab" / f"ggml-vocab-{name}.gguf"
    tokenizer = load_tokenizer(open_model(path).metadata)
    texts = path.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    lines = path.with_suffix(".gguf.out").read_text().splitlines()
    assert len(lines) > 40
    for text, line in zip(texts[:-1], lines, strict=True):
        assert tokenizer.encode(text) == [int(word) for word in line.split()], text


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_each_pre_tokenizer_equals_the_judges(llama_cpp, tmp_path, name):
    metadata, texts = byte_level(pre=name), multilingual_texts(40)
    if name in ("deepseek-coder", "deepseek-llm"):
        # These patterns count the wide space as CJK; the judge swaps it for another space first.
        texts = [text.replace("\u3000", " ") for text in texts]
    tokenizer = load_tokenizer(metadata)
    expected = judged_ids(llama_cpp, tmp_path, metadata, texts, raw=True)
    for text, ids in zip(texts, expected, strict=True):
        assert pieces(tokenizer, tokenizer.encode_raw(text)) == pieces(tokenizer, ids), text


@pytest.mark.parametrize("name", ["llama", "Phi-3 mini"])
def test_raw_text_equals_the_judges(llama_cpp, tmp_path, name):
    marked = {"controls": ["<|im_end|>", "<|endoftext|>"], "markers": ["<think>"]}
    texts = ["<think>\n" + "<|im_end|> ".join(multilingual_texts(3, seed)) for seed in range(30)]
    for metadata in [sentencepiece(**marked) | {"general.name": name}, gemma4(**marked)]:
        tokenizer = load_tokenizer(metadata)
        expected = judged_ids(llama_cpp, tmp_path, metadata, texts, raw=True)
        assert [tokenizer.encode_raw(text) for text in texts] == expected


def test_the_real_models_tokens_equal_the_judges(llama_cpp, real_model):
    tokenizer = load_tokenizer(open_model(real_model).metadata)
    with closing(llama_cpp.Llama(str(real_model), vocab_only=True, verbose=False)) as judge:
        for text in multilingual_texts(200):
            assert tokenizer.encode(text) == judge.tokenize(text.encode(), add_bos=False)


def test_qwen_composes_accents_as_its_own_tokenizer_does():
    composed, apart = "naïve Việt", unicodedata.normalize("NFD", "naïve Việt")
    qwen, other = (load_tokenizer(byte_level(pre=name)) for name in ("qwen2", "stablelm2"))
    assert qwen.encode(apart) == qwen.encode(composed) == other.encode(composed)
    assert other.decode(other.encode(apart)) == apart


# SentencePiece spells a space as ▁, so it cannot tell the two apart.
@given(st.text(st.characters(codec="utf-8", exclude_characters="▁")))
def test_round_trip(tokenizer, text):
    assert tokenizer.decode(tokenizer.encode(text)) == text


@pytest.mark.parametrize("character", " \na7歪")
def test_a_long_run_of_one_character(tokenizer, character):
    text = character * 131_072
    assert tokenizer.decode(tokenizer.encode(text)) == text


def test_half_a_surrogate_pair_becomes_a_replacement_character(tokenizer):
    assert tokenizer.decode(tokenizer.encode("a\ud83db")) == "a\ufffdb"
    assert tokenizer.decode(tokenizer.encode_raw("a\ud800b")) == "a\ufffdb"


def test_only_raw_text_yields_markers(tokenizer):
    text = "a<|im_end|></think>"
    markers = [tokenizer.vocabulary.ids[piece] for piece in ("<|im_end|>", "</think>")]
    assert tokenizer.encode_raw(text)[-2:] == markers
    assert not set(markers) & set(tokenizer.encode(text))
    assert tokenizer.decode(tokenizer.encode(text)) == text


def test_text_cannot_merge_into_a_marker():
    metadata = byte_level(["<>"])
    metadata["tokenizer.ggml.merges"][:0] = ["< >", "no such", "three part merge"]
    tokenizer = load_tokenizer(metadata)
    assert pieces(tokenizer, tokenizer.encode("<>")) == ["<", ">"]


def test_user_defined_tokens_of_ordinary_text_are_matched():
    tokenizer = load_tokenizer(
        sentencepiece(markers=["  ", "    ", "<blockquote>", "<unused0>"], add_space_prefix=False)
    )
    ids = tokenizer.encode("      <blockquote><unused0>")
    assert pieces(tokenizer, ids)[:3] == ["    ", "  ", "<blockquote>"]
    assert "<unused0>" not in pieces(tokenizer, ids)


@pytest.mark.parametrize(
    ("adds", "text", "count"),
    [(True, "a", 1), (True, "<|bos|>a", 1), (True, "<|bos|><|bos|>a", 1), (False, "a", 0)],
)
def test_one_bos_where_the_model_wants_it(adds, text, count):
    tokenizer = load_tokenizer(byte_level(add_bos_token=adds))
    assert pieces(tokenizer, tokenizer.encode_raw(text)) == ["<|bos|>"] * count + ["a"]


@pytest.mark.parametrize(
    ("controls", "markers", "ends"),
    [
        (["<|eot_id|>", "<|start_header_id|>"], [], {"<|eot_id|>"}),
        (["<|end|>", "<|user|>"], [], {"<|end|>"}),
        (["<|end|>", "<|channel|>", "<|return|>", "<|call|>"], [], {"<|return|>", "<|call|>"}),
        ([], ["<end_of_turn>", "</s>"], {"<end_of_turn>"}),
    ],
)
def test_what_ends_a_reply(controls, markers, ends):
    tokenizer = load_tokenizer(byte_level(controls, markers))
    assert set(pieces(tokenizer, tokenizer.end_ids)) == ends | {"<|eos|>"}


def test_an_ordinary_token_named_as_bos_stays_text():
    tokenizer = load_tokenizer(byte_level(bos_token_id=","))
    assert tokenizer.decode(tokenizer.encode(",")) == ","


def test_ollamas_spelling_of_gemma4():
    usual = gemma4(["<stop>"])
    stop = usual["tokenizer.ggml.tokens"].index("<stop>")
    spelling = {"model": "llama", "pre": "gemma4", "eos_token_ids": [stop, -1]}
    tokenizer = load_tokenizer(usual | {f"tokenizer.ggml.{k}": v for k, v in spelling.items()})
    for text in multilingual_texts(5):
        assert tokenizer.encode(text) == load_tokenizer(usual).encode(text)
    assert set(pieces(tokenizer, tokenizer.end_ids)) == {"</s>", "<stop>"}


def test_suppressed_tokens_outside_the_vocabulary_are_ignored():
    assert load_tokenizer(gemma4(suppress_tokens=[5, -1, 10**6])).vocabulary.suppressed == [5]


def test_streamed_text_equals_text_decoded_at_once_wherever_it_stops(tokenizer):
    ids = tokenizer.encode("歪 👩‍👩‍👧 é 🦩")
    decoder, streamed = StreamDecoder(tokenizer), ""
    for count, token in enumerate(ids, 1):
        streamed += decoder.feed(token)
        assert streamed.removeprefix(" " * tokenizer.adds_space) == tokenizer.decode(ids[:count])
        assert "\ufffd" not in streamed
    assert decoder.feed(tokenizer.size + 5) == ""


@pytest.mark.parametrize("declared", [None, "default", "from-the-future"])
def test_a_known_vocabulary_tells_its_pre_tokenizer(real_model, declared):
    metadata = dict(open_model(real_model).metadata)
    text = "It's 12345 (or so)..."
    expected = load_tokenizer(metadata).encode(text)
    del metadata["tokenizer.ggml.pre"]
    metadata |= {"tokenizer.ggml.pre": declared} if declared else {}
    assert load_tokenizer(metadata).encode(text) == expected


def test_a_telltale_token_tells_it_too():
    assert (
        choose_pre_tokenizer(None, "default", [], {"<|channel|>": 200005})
        == PRE_TOKENIZERS["gpt-4o"]
    )
    assert (
        choose_pre_tokenizer(None, "default", [], {"<|channel|>": 9}) == PRE_TOKENIZERS["default"]
    )


@pytest.mark.parametrize(("declared", "named"), [(None, "does not name"), ("novel", "'novel'")])
def test_otherwise_the_user_picks(declared, named):
    with pytest.raises(ModelFileError, match=f"{named}.*--pre-tokenizer.*llama-bpe"):
        load_tokenizer(byte_level(pre=declared))
    text = multilingual_texts(1)[0]
    picked = load_tokenizer(byte_level(pre=declared), "tekken")
    assert picked.encode(text) == load_tokenizer(byte_level(pre="tekken")).encode(text)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("model", "bert", "no tokenizer of the kind 'bert'"),
        ("tokens", [], "no vocabulary"),
        ("tokens", 7, "not a list of strings"),
        ("token_type", [1, 1], "a number for each token"),
        ("token_type", "text", "a number for each token"),
    ],
)
def test_a_damaged_vocabulary_is_named(metadata, key, value, message):
    with pytest.raises(ModelFileError, match=message):
        load_tokenizer(metadata | {f"tokenizer.ggml.{key}": value})

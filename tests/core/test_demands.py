"""Schemas, chances and raw prompts, with a model made of logits that favour a given reply."""

import json

import numpy as np
import pytest

from core.conversation import Conversation
from core.options import Sampling
from core.protocol import Demands, RawPrompt
from core.raw_prompts import prepare
from core.sampling.demanding import sampler_for
from core.text.tokenizer import load_tokenizer
from tests.core.text.test_reply_reader import ASK, MODELS, chat_for
from tests.core.text.vocabularies import byte_level, sentencepiece

SCHEMA = json.dumps({"type": "array", "items": {"enum": ["歪", 7]}, "minItems": 1, "maxItems": 2})
PLAIN = "So, 🦩."


def reply(name, demands, wish=None, vocabulary=byte_level, **sampling):
    controls, ending, usual = MODELS[name]
    tokenizer, chat = chat_for([*controls, "<|im_end|>"], ending, vocabulary)
    reader, rng = chat.prompt(Conversation((ASK,))).reader(), np.random.default_rng(0)
    sampler = sampler_for(demands, Sampling(seed=0, **sampling), tokenizer, [], reader)
    wished = iter(tokenizer.encode_raw(usual if wish is None else wish))
    pieces, told = [], []
    for _ in range(300):
        logits = rng.normal(size=tokenizer.size).astype(np.float32)
        logits[next(wished, min(tokenizer.end_ids))] += 40
        if (token := sampler.pick(logits)) in tokenizer.end_ids:
            break
        pieces += reader.feed(token)
        told += sampler.news()
    pieces += reader.finish()
    texts = ("".join(p.text for p in pieces if p.reasoning == kind) for kind in (True, False))
    return *texts, told


@pytest.mark.parametrize("name", [n for n in MODELS if n != "spelt out"])
def test_a_schema_holds_the_answer_and_leaves_the_reasoning_free(name):
    reasoning, answer, _ = reply(name, Demands(SCHEMA))
    assert reasoning.strip() == "Hm 歪"
    assert set(json.loads(answer)) <= {"歪", 7}


def test_a_reply_cannot_end_within_its_reasoning():
    reasoning, _, _ = reply("opened by the prompt", Demands(SCHEMA), wish="Hm")
    assert len(reasoning) > len("Hm")


@pytest.mark.parametrize("vocabulary", [byte_level, sentencepiece])
@pytest.mark.parametrize("sampling", [{}, {"top_k": 0, "typical": 0.5, "dynamic_range": 0.5}])
def test_a_model_without_tags_goes_straight_to_the_json(vocabulary, sampling):
    reasoning, answer, _ = reply("spelt out", Demands(SCHEMA), None, vocabulary, **sampling)
    assert (reasoning, set(json.loads(answer)) <= {"歪", 7}) == ("", True)


@pytest.mark.parametrize("name", MODELS)
def test_chances_are_told_for_the_answer_alone(name):
    _, answer, told = reply(name, Demands(alternatives=2))
    assert b"".join(token.spelling for token in told).decode() == answer == PLAIN
    assert all(token.alternatives[0] == (token.spelling, token.log_chance) for token in told)


@pytest.mark.parametrize("window", [None, 12, 1000])
@pytest.mark.parametrize(("memory", "text"), [("", "a b"), ("", "<s>a b"), ("<s>m", "a b " * 20)])
def test_a_raw_prompt_has_exactly_one_bos(window, memory, text):
    tokenizer = load_tokenizer(sentencepiece())
    ids, _ = prepare(RawPrompt(text, window, memory), Sampling(max_tokens=4), tokenizer, 1000)
    assert (ids[0], ids.count(tokenizer.vocabulary.bos)) == (tokenizer.vocabulary.bos, 1)
    assert len(ids) <= (window or 1000) - 4
    spelled = tokenizer.decode(ids)
    assert spelled.endswith(text[-2:]) and spelled.startswith(memory[-1:])

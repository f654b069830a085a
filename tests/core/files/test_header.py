import random
import struct
import time
import tracemalloc
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from core.errors import ModelFileError
from core.files.model_file import open_model
from core.files.strings import StringArray, skip_strings
from tests.core.files.ggufs import write_gguf

# Strings that hold what looks like a length are what could mislead the fast scan.
_STRINGS = st.one_of(
    st.binary(max_size=12),
    st.sampled_from([b"", bytes(9), b"\3" + bytes(7) + b"abc", b"x" * 255, b"x" * 256]),
)


@given(st.lists(st.tuples(_STRINGS, st.sampled_from([1, 2, 70, 30_000])), max_size=6), st.data())
def test_skipping_strings_ends_where_they_end(runs, data):
    strings = [string for string, times in runs for _ in range(times)]
    count = data.draw(st.integers(0, len(strings)) | st.just(len(strings)))
    buffer = b"pad" + b"".join(struct.pack("<Q", len(string)) + string for string in strings)
    end = 3 + sum(8 + len(string) for string in strings[:count])
    assert skip_strings(buffer, 3, count, len(buffer)) == end
    assert StringArray(buffer, 3, end, count).raw() == strings[:count]
    assert count == 0 or skip_strings(buffer, 3, count, end - 1) >= end


def _mutated(original, header_bytes, chance):
    data = bytearray(original)
    for _ in range(chance.choice([1, 1, 2, 5])):
        at = chance.randrange(4, header_bytes)
        extreme = chance.choice(
            [0, 1, 9, 13, 255, 2**16, 2**27, 2**31, 2**32 - 1, 2**63, 2**64 - 1]
        )
        replacement = chance.choice(
            [chance.randbytes(1), struct.pack("<Q", extreme), struct.pack("<I", extreme % 2**32)]
        )
        data[at : at + chance.choice([len(replacement)] * 8 + [0, 16])] = replacement
    return data[: chance.randrange(len(data))] if chance.random() < 0.05 else data


def test_a_damaged_header_opens_or_gives_our_error_in_bounded_time_and_memory(tmp_path):
    keys = {
        "general.type": "model",
        "general.alignment": 32,
        "split.count": 0,
        "tokenizer.ggml.tokens": [str(number) for number in range(80)],
        "tokenizer.ggml.scores": [0.5] * 8,
    }
    original = write_gguf(tmp_path / "original.gguf", keys)
    header_bytes = open_model(original).shards[0].header.data_start
    chance, outcomes = random.Random(1), Counter()
    tracemalloc.start()
    for number in range(3000):
        path = tmp_path / f"{number}.gguf"
        path.write_bytes(_mutated(original.read_bytes(), header_bytes, chance))
        started = time.thread_time()
        try:
            file = open_model(path)
            arrays = [value for value in file.metadata.values() if isinstance(value, StringArray)]
            assert all(len(list(array)) == len(array) for array in arrays)
            assert all(t.data.shape[:-1] == t.shape[:-1] for t in file.tensors.values())
            outcomes[file.other_purpose or "model"] += 1
        except ModelFileError:
            outcomes["refused"] += 1
        assert time.thread_time() - started < 2
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * 2**20
    assert outcomes["model"] > 300 and outcomes["refused"] > 300

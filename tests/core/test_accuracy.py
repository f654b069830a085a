"""The accuracy rule: quantized kernels may stray from the truth little more than llama.cpp's."""

import gguf
import numpy as np
import pytest

from benchmarks.random_models import write
from benchmarks.waiting import CODE, NOTICE
from core.files.model_file import open_model
from core.text.tokenizer import load_tokenizer
from core.weights import WEIGHT_TYPES, WeightType
from tests.devices import parametrize_devices
from tests.logits import allowed, loaded, logits_of, measures, spelled
from tests.small_models import VOCABULARY, small

SHAPE = small("llama", width=256, ffn=512, head_size=64, layers=2)
TOKENS = np.random.default_rng(2).integers(0, VOCABULARY, 256).tolist()
PROSE = """<|im_start|>user
Why does bread rise, and what goes wrong when it does not?<|im_end|>
<|im_start|>assistant
Bread rises because yeast feeds on the sugars in flour and gives off carbon dioxide. Kneading \
builds a net of gluten that traps the gas, so the dough swells like a balloon. In the oven the \
bubbles grow once more before the heat sets the crumb, at about 95 °C.

Three things commonly go wrong:

1. **The yeast is dead.** Water hotter than 55 °C kills it, and an old packet loses its strength.
2. **The room is cold.** At 15 °C a loaf may need six hours instead of two.
3. **There is too much salt.** Keep it near 2% of the flour's weight.

To scale a recipe, work in baker's percentages:

```python
def weights(flour_grams: float) -> dict[str, float]:
    shares = {"water": 0.68, "salt": 0.02, "yeast": 0.007}
    return {name: round(flour_grams * share, 1) for name, share in shares.items()}
```

For 500 g of flour, that gives 340 g of water, 10 g of salt and 3.5 g of yeast.<|im_end|>
"""


def pytest_generate_tests(metafunc):
    if "kind" in metafunc.fixturenames:
        parametrize_devices(metafunc, WEIGHT_TYPES, "kind")
    elif "cache_type" in metafunc.fixturenames:
        parametrize_devices(metafunc, ["q8_0", "q4_0"], "cache_type", every_tier=False)
    else:
        parametrize_devices(metafunc)


def check_both_paths(path, truth_path, tokens, device, judge, test_cache, record_property):
    truth = judge(truth_path, tokens)
    with loaded(path, test_cache, devices=spelled(device)) as history:
        for batch in (512, 1):
            history.rewind(0)
            ours = measures(truth, logits_of(history, tokens, batch))[0]
            limit = allowed(truth, judge(path, tokens))[0]
            record_property(f"batch {batch}", f"{ours:.6f} of {limit:.6f}")
            assert ours <= limit, f"in steps of {batch}"


def test_each_weight_type(device, kind, judge, test_cache, tmp_path, record_property):
    path = write(SHAPE, kind.name, tmp_path / "quantized.gguf")
    truth_path = write(SHAPE, kind.name, tmp_path / "truth.gguf", decoded=True)
    check_both_paths(path, truth_path, TOKENS, device, judge, test_cache, record_property)


def decode_to_floats(path, out_path):
    reader = gguf.GGUFReader(path)
    out = gguf.GGUFWriter(out_path, reader.fields["general.architecture"].contents())
    for name, field in reader.fields.items():
        if not name.startswith("GGUF.") and name != "general.architecture":
            out.add_key_value(name, field.contents(), *field.types)
    for name, tensor in open_model(path).tensors.items():
        out.add_tensor(name, tensor.to_floats(), raw_dtype=WeightType.F32)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    return out_path


@pytest.fixture(scope="module")
def real_truth(real_model, tmp_path_factory):
    path = decode_to_floats(real_model, tmp_path_factory.mktemp("real") / "truth.gguf")
    yield path
    path.unlink()


def test_the_real_model(device, real_model, real_truth, judge, test_cache, record_property):
    tokens = load_tokenizer(open_model(real_model).metadata).encode_raw(PROSE)
    assert len(tokens) > 250
    check_both_paths(real_model, real_truth, tokens, device, judge, test_cache, record_property)


def test_quantized_context_memory_split_by_row(
    device, cache_type, real_model, real_truth, judge, test_cache, record_property
):
    # With q4_0 a few positions make up much of the mean, for llama.cpp too, so take more of them.
    tokens = load_tokenizer(open_model(real_model).metadata).encode_raw(PROSE + NOTICE + CODE)
    truth = judge(real_truth, tokens)
    limit = allowed(truth, judge(real_model, tokens, cache_type))[0]
    split = {"devices": ",".join([spelled(device)] * 2), "tensor_split": "1,2", "split_mode": "row"}
    with loaded(
        real_model, test_cache, key_type=cache_type, value_type=cache_type, **split
    ) as history:
        for batch in (512, 1):
            history.rewind(0)
            ours = measures(truth, logits_of(history, tokens, batch))[0]
            record_property(f"batch {batch}", f"{ours:.6f} of {limit:.6f}")
            assert ours <= limit, f"in steps of {batch}"

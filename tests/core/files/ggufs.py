"""Small GGUF files, written by the gguf package."""

import gguf
import numpy as np

WEIGHTS = {
    "token_embd.weight": np.arange(64 * 8, dtype=np.float32).reshape(8, 64),
    "blk.0.attn_norm.weight": np.ones(64, np.float32),
    "blk.0.ffn_up_exps.weight": np.arange(2 * 4 * 64, dtype=np.float16).reshape(2, 4, 64),
}


def write_gguf(path, keys=None, tensors=WEIGHTS, architecture="llama", **options):
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in (keys or {}).items():
        if key == "general.alignment":
            writer.data_alignment = value
        kind = gguf.GGUFValueType.get_type(value)
        unsigned = kind == gguf.GGUFValueType.INT32 and value >= 0
        writer.add_key_value(key, value, gguf.GGUFValueType.UINT32 if unsigned else kind)
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path

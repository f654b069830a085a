import ctypes

import numpy as np
import pytest

from core.cpu.compiler import library
from core.cpu.compiler.tiers import TIERS
from core.cpu.kernels import direct, rows
from core.cpu.storage import address_of
from core.errors import Cancelled
from core.weights import WeightType

PORTABLE = TIERS[-1]


@pytest.fixture
def start(monkeypatch):
    def load_and_run(folder):
        """Use a kernel as a new process would, and say whether it had to be compiled."""
        monkeypatch.setattr(library, "_loaded", {})
        kernels, reports = library.Library(PORTABLE, folder), []
        kernels.slot(rows.softcap)
        kernels.load(lambda *progress: reports.append(progress))
        x, out = np.arange(5, dtype=np.float32), np.zeros(5, np.float32)
        places = {"out": address_of(out), "x": address_of(x)}
        as_function = ctypes.CFUNCTYPE(None, ctypes.c_char_p, *[ctypes.c_int64] * 3)
        arguments = rows.softcap.pack({**places, "width": 5, "cap": 2})
        as_function(kernels.address(rows.softcap))(arguments, 0, 0, 0)
        assert out == pytest.approx(2 * np.tanh(x / 2), abs=1e-5)
        (loaded,) = library._loaded.values()
        assert loaded.cache_hits == (0 if reports else 1)
        return bool(reports)

    return load_and_run


def test_a_kernel_is_compiled_once(start, tmp_path):
    folder = tmp_path / "田中 Željko"
    assert start(folder)
    assert not start(folder)


@pytest.mark.parametrize("pattern", ["*.nbc", "*.nbi", "checksum"])
@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9] + b"?" * 9])
def test_a_damaged_file_is_replaced(start, tmp_path, pattern, damage):
    start(tmp_path / "kernels")
    (path,) = (tmp_path / "kernels").rglob(pattern)
    path.write_bytes(damage(path.read_bytes()))
    assert start(tmp_path / "kernels")
    assert not start(tmp_path / "kernels")


def test_kernels_run_without_a_place_to_keep_them(start, tmp_path):
    (tmp_path / "file").touch()
    assert start(tmp_path / "file" / "kernels")


def test_compiling_can_be_cancelled(tmp_path, monkeypatch):
    def cancel(stage, done, total):
        if done == 1:
            raise Cancelled

    monkeypatch.setattr(library, "_loaded", {})
    kernels = library.Library(PORTABLE, tmp_path / "kernels")
    for kernel in (rows.softcap, rows.pick):
        kernels.slot(kernel)
    with pytest.raises(Cancelled):
        kernels.load(cancel)
    assert len(list((tmp_path / "kernels").rglob("checksum"))) == 1


@pytest.mark.parametrize(
    ("tier", "used", "unused"),
    [
        (TIERS[0], ["vpdpbusd", "%zmm"], ["vpmaddubsw"]),
        (TIERS[1], ["{vex}", "vpdpbusd"], ["%zmm", "%ymm16"]),
        (TIERS[2], ["vpmaddubsw", "%ymm"], ["vpdpbusd", "%zmm", "%ymm16"]),
        (TIERS[3], ["\tpmaddubsw"], ["%ymm", "vfmadd", "cvtph2ps", "hfsf"]),
    ],
    ids=[tier.name for tier in TIERS],
)
def test_each_tier_compiles_to_its_own_instructions(tier, used, unused):
    """On any processor, including those that cannot run the tier."""
    kernel = direct.multiply_directly.given(kind=WeightType.IQ4_NL, tokens=1)
    assembly = kernel.compile(tier, cached=False)._library.get_asm_str()
    assert [text for text in used + unused if text in assembly] == used

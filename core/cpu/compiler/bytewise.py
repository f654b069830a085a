"""Operations on the four bytes of each lane: all that differs between the tiers' instructions."""

from collections.abc import Callable, Sequence

from llvmlite import ir

from core.cpu.compiler.control import I8, I16, I32, Variable, builder, call_llvm, tier
from core.cpu.compiler.vectors import Words, from_scalars, recast, shuffle

LARGEST_INPUT = 127


def _bytes(words: Words) -> ir.Value:
    return recast(words.value, I8)


def _words(vector: ir.Value) -> Words:
    return Words(recast(vector, I32))


def _instruction(name: str, element: ir.IntType, *vectors: ir.Value) -> ir.Value:
    """An integer instruction that exists at every width, giving elements of that type."""
    narrowest = f"sse2.{name}" if name == "pmadd.wd" else f"ssse3.{name}.128"
    full_name = {4: narrowest, 8: f"avx2.{name}", 16: f"avx512.{name}.512"}[tier().lanes]
    result = ir.VectorType(element, 32 * tier().lanes // element.width)
    return call_llvm(f"x86.{full_name}", result, *vectors)


def products_in_short_sum(largest_code: int) -> int:
    """How many vectors of byte products a 16-bit sum holds, as a power of two."""
    fitting = 0x7FFF // (2 * largest_code * LARGEST_INPUT)
    return 1 << max(fitting.bit_length() - 1, 0)


class DotProduct:
    """Adds to each lane of `total` its four codes times its four signed inputs, vector by vector.

    A tier that saturates collects `run` vectors in 16 bits, and multiplies that sum by `factors`
    (made with `short_pairs`) for free. Only it takes signed codes, and it needs them for 8 bits.
    """

    def __init__(
        self, total: Variable[Words], run: int, signed: bool, factors: Callable[[], Words] | None
    ) -> None:
        self._total, self._run, self._signed = total, run, signed
        self._factors = factors or (lambda: Words.full(0x10001))
        self._count = 0
        self._shorts = recast(Words.full(0).value, I16)

    def add(self, codes: Words, inputs: Words) -> None:
        if not tier().saturates:
            self._total.now = _add_with_vnni("vpdpbusd", self._total.now, codes, inputs)
            return
        unsigned, signed = _bytes(codes), _bytes(inputs)
        if self._signed:
            signed = _instruction("psign.b", I8, signed, unsigned)
            name = f"abs.v{unsigned.type.count}i8"
            unsigned = call_llvm(name, unsigned.type, unsigned, ir.IntType(1)(0))
        shorts = _instruction("pmadd.ub.sw", I16, unsigned, signed)
        if self._count % self._run:
            shorts = builder().add(self._shorts, shorts)
        self._count += 1
        if self._count % self._run:
            self._shorts = recast(_words(shorts).pinned().value, I16)
        else:
            self._total.now = add_pair_products(self._total.now, _words(shorts), self._factors())


def _add_with_vnni(name: str, total: Words, first: Words, second: Words) -> Words:
    values = total.value, first.value, second.value
    return Words(
        call_llvm(f"x86.avx512.{name}.{32 * total.length}", total.value.type, *values)
    ).pinned()


def short_pairs(low: Words, high: Words) -> Words:
    """Two 16-bit integers in each lane."""
    count = 2 * low.length
    order = [lane + side for lane in range(0, count, 2) for side in (0, count)]
    return _words(shuffle(recast(low.value, I16), order, recast(high.value, I16)))


def add_pair_products(total: Words, first: Words, second: Words) -> Words:
    """Multiply the two signed 16-bit integers of each lane, and add both products."""
    if not tier().saturates:
        return _add_with_vnni("vpdpwssd", total, first, second)
    products = _instruction("pmadd.wd", I32, recast(first.value, I16), recast(second.value, I16))
    return (total + Words(products)).pinned()


def look_up(table: Sequence[int], indices: Words) -> Words:
    """Replace each byte, which is below 16, with that entry of the table."""
    source = _bytes(indices)
    entries = [*table, *[0] * (16 - len(table))] * (indices.length // 4)
    return _words(_instruction("pshuf.b", I8, source.type(entries), source))


def spread_bits(words: Words, start: int) -> Words:
    """The four bits from `start`, a multiple of 4, as bytes of 0 or 255."""
    emit, source = builder(), _bytes(words)
    copies = shuffle(source, [byte // 4 * 4 + start // 8 for byte in range(source.type.count)])
    masks = source.type([1 << (start % 8 + byte % 4) for byte in range(source.type.count)])
    is_set = emit.icmp_unsigned("==", emit.and_(copies, masks), masks)
    return _words(emit.sext(is_set, source.type))


def add_bytes(first: Words, second: Words) -> Words:
    """Each byte wraps around on its own."""
    return _words(builder().add(_bytes(first), _bytes(second)))


def bytes_above(words: Words, limit: int) -> Words:
    """1 in each unsigned byte that is above the limit, else 0."""
    emit, source = builder(), _bytes(words)
    above = emit.icmp_unsigned(">", source, source.type([limit] * source.type.count))
    return _words(emit.zext(above, source.type))


def gather(name: str, table: Sequence[int], indices: Words) -> Words:
    """Each lane's entry of a constant table of words."""
    emit = builder()
    if name not in emit.module.globals:
        variable = ir.GlobalVariable(emit.module, ir.ArrayType(I32, len(table)), name)
        variable.initializer = variable.value_type(list(table))
        variable.linkage, variable.global_constant = "internal", True
    entries, kind = emit.module.globals[name], indices.value.type
    if not tier().has_avx2:
        places = (emit.extract_element(indices.value, I32(lane)) for lane in range(indices.length))
        return Words(from_scalars([emit.load(emit.gep(entries, [I32(0), at])) for at in places]))
    start = kind(None), emit.bitcast(entries, I8.as_pointer()), indices.value
    if indices.length == 16:
        every_lane = ir.VectorType(ir.IntType(1), 16)([1] * 16)
        return Words(call_llvm("x86.avx512.mask.gather.dpi.512", kind, *start, every_lane, I32(4)))
    return Words(call_llvm("x86.avx2.gather.d.d.256", kind, *start, kind([-1] * 8), I8(4)))

"""Operations on the four bytes of each lane: all that differs between the tiers' instructions."""

from collections.abc import Sequence

from llvmlite import ir

from core.cpu.compiler.control import I8, I16, I32, builder, call_llvm, tier
from core.cpu.compiler.vectors import Words, from_scalars, recast, shuffle

LARGEST_INPUT = 127


def _bytes(words: Words) -> ir.Value:
    return recast(words.value, I8)


def _words(vector: ir.Value) -> Words:
    return Words(recast(vector, I32))


def products_in_short_sum(largest_code: int) -> int:
    """How many vectors of byte products a 16-bit sum holds, as a power of two up to 8."""
    fitting = 0x7FFF // (2 * largest_code * LARGEST_INPUT)
    return min(8, 1 << (fitting.bit_length() - 1))


class DotProduct:
    """In each lane, the sum of its four codes times its four signed inputs, over many vectors.

    Codes are unsigned. Only a tier that saturates takes signed ones, and needs them for 8 bits.
    """

    def __init__(self, short_sum: int, signed: bool) -> None:
        self._short_sum, self._signed = short_sum, signed
        self._total = Words.full(0)
        self._pending: Words | None = None
        self._count = 0

    def add(self, codes: Words, inputs: Words) -> None:
        if tier().saturates:
            self._add_through_shorts(codes, inputs)
        elif tier().native:
            name, total = f"x86.avx512.vpdpbusd.{32 * codes.length}", self._total.value
            self._total = Words(call_llvm(name, total.type, total, codes.value, inputs.value))
        else:
            self._total += _portable_dot(codes, inputs)

    def total(self) -> Words:
        assert self._pending is None
        return self._total

    def _add_through_shorts(self, codes: Words, inputs: Words) -> None:
        unsigned, signed = _bytes(codes), _bytes(inputs)
        if self._signed:
            signed = call_llvm("x86.avx2.psign.b", signed.type, signed, unsigned)
            unsigned = call_llvm("abs.v32i8", unsigned.type, unsigned, ir.IntType(1)(0))
        shorts = ir.VectorType(I16, 16)
        pairs = call_llvm("x86.avx2.pmadd.ub.sw", shorts, unsigned, signed)
        if self._pending is not None:
            pairs = builder().add(recast(self._pending.value, I16), pairs)
        self._count += 1
        if self._count % self._short_sum:
            self._pending = _words(pairs).pinned()
        else:
            widened = call_llvm("x86.avx2.pmadd.wd", codes.value.type, pairs, shorts([1] * 16))
            self._total, self._pending = (self._total + Words(widened)).pinned(), None


def _portable_dot(codes: Words, inputs: Words) -> Words:
    emit, length = builder(), 2 * codes.length
    unsigned, signed = recast(codes.value, I16), recast(inputs.value, I16)
    eight, wide = unsigned.type([8] * length), ir.VectorType(I32, length)
    total = Words.full(0)
    for to_top in (eight, unsigned.type([0] * length)):
        left = emit.lshr(emit.shl(unsigned, to_top), eight)
        right = emit.ashr(emit.shl(signed, to_top), eight)
        products = Words(emit.mul(emit.sext(left, wide), emit.sext(right, wide)))
        total += products.pick(range(0, length, 2)) + products.pick(range(1, length, 2))
    return total


def look_up(table: Sequence[int], indices: Words) -> Words:
    """Replace each byte, which is below 16, with that entry of the table."""
    source = _bytes(indices)
    entries = [*table, *[0] * (16 - len(table))]
    if tier().native:
        name = "x86.avx512.pshuf.b.512" if indices.length == 16 else "x86.avx2.pshuf.b"
        repeated = source.type(entries * (indices.length // 4))
        return _words(call_llvm(name, source.type, repeated, source))
    emit, found = builder(), source.type(None)
    for index, entry in enumerate(entries):
        matches = emit.icmp_unsigned("==", source, source.type([index] * source.type.count))
        found = emit.select(matches, source.type([entry] * source.type.count), found)
    return _words(found)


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
    if not tier().native:
        places = (emit.extract_element(indices.value, I32(lane)) for lane in range(indices.length))
        return Words(from_scalars([emit.load(emit.gep(entries, [I32(0), at])) for at in places]))
    start = kind(None), emit.bitcast(entries, I8.as_pointer()), indices.value
    if indices.length == 16:
        every_lane = ir.VectorType(ir.IntType(1), 16)([1] * 16)
        return Words(call_llvm("x86.avx512.mask.gather.dpi.512", kind, *start, every_lane, I32(4)))
    return Words(call_llvm("x86.avx2.gather.d.d.256", kind, *start, kind([-1] * 8), I8(4)))

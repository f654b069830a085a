"""Holds up every CUDA stream at random, so that a missing wait gives a wrong result."""

import random
from functools import cache

import pytest

from core.cuda.launch import Launch
from core.cuda.source import Module

_MODULE = Module("delay.cu", 50)
_SOURCE = """
extern "C" __global__ void delay(int cycles) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  for (const long long start = clock64(); clock64() - start < cycles;);
}
"""
_SHARE_DELAYED = 0.1
_MOST_CYCLES = 2_000_000


@cache
def _cubin():
    from core.cuda.compiler import compile_source
    from core.cuda.driver import find_card

    return compile_source(_SOURCE, find_card(0).architecture)


@pytest.fixture
def stream_delays(monkeypatch):
    from core.cuda.driver import Stream

    chance, plain_bind, plain_allocate = random.Random(0), Stream.bind, Stream.allocate

    def delay(stream):
        if chance.random() < _SHARE_DELAYED:
            cycles = chance.randrange(_MOST_CYCLES)
            plain_bind(stream, Launch(_MODULE, "delay", (1,), 1, (cycles,)))()

    def delayed(method):
        def call(stream, *arguments):
            delay(stream)
            return method(stream, *arguments)

        return call

    def bind(stream, launch):
        action = plain_bind(stream, launch)
        return lambda: delayed(lambda _: action())(stream)

    def allocate(stream, size):
        """A back end allocates before it does anything else with its stream."""
        if _MODULE not in stream.modules:
            stream.load(_MODULE, _cubin())
        return plain_allocate(stream, size)

    monkeypatch.setattr(Stream, "allocate", allocate)
    monkeypatch.setattr(Stream, "bind", bind)
    for name in ("copy_in", "copy_out", "clear"):
        monkeypatch.setattr(Stream, name, delayed(getattr(Stream, name)))

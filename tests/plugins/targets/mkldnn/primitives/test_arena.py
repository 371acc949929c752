import itertools
import random

from modelpress_plugins.targets.mkldnn.runtime.primitives.arena import ALIGNMENT, Buffer, lay_out


def buffer_of(size, first, last):
    buffer = Buffer(size)
    buffer.used_at(first)
    buffer.used_at(last)
    return buffer


def test_buffers_that_are_needed_at_once_never_overlap():
    rng = random.Random(0)
    for _ in range(300):
        starts = [rng.randrange(12) for _ in range(rng.randrange(1, 20))]
        buffers = [buffer_of(rng.randrange(1, 500), at, at + rng.randrange(5)) for at in starts]
        offsets, size = lay_out(buffers)
        assert all(at % ALIGNMENT == 0 and at + b.size <= size for b, at in offsets.items())
        for a, b in itertools.combinations(buffers, 2):
            if a.first <= b.last and b.first <= a.last:
                assert offsets[a] + a.size <= offsets[b] or offsets[b] + b.size <= offsets[a]


def test_a_chain_takes_turns_in_two_places():
    offsets, size = lay_out([buffer_of(640, at, at + 1) for at in range(6)])
    assert (list(offsets.values()), size) == ([0, 640] * 3, 1280)

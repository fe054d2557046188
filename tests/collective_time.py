"""Models the time of the collectives in SimGrid. Every figure is modelled, and none is measured.

`tests/collective-time` runs this. Our steps are those of the kernels' own schedule, on the links of
moe_time.py. The peers' columns are the textbook costs of their algorithms on the same links.
docs/collectives.md states the assumptions.
"""

import json
import math
import subprocess
import sys
from collections import Counter

from moe_time import (
    CROSSING,
    FLAG_BYTES,
    HOST_RANKS,
    LINK_RATE,
    NIC_RATE,
    near,
    on_rail,
    row,
    simulate_alone,
    table,
)

# Assumed: a signal through peer memory, with the barriers of a step.
HOP = 1.5e-6
LARGE = 64 << 20
# The blocks that share a large call, each on its own channel. One alone could not fill the links.
CHANNELS = 16


def flows_by_tick(rank, ranks, steps):
    """A rank's flows. Only the NICs limit those to other hosts, so they are merged into one.

    Steps of one tick overlap, and each tick waits for the one before. The kernels wait only for the
    stage before, so this overstates their time.
    """
    ticks = {}
    for (number, _), _, sent in steps:
        flows = ticks.setdefault((number - 1) // 8, Counter())
        for peer, size in sent:
            if near(rank, peer):
                flows[rank, peer] += size
            else:
                host = rank // HOST_RANKS + 1
                flows[rank, on_rail(rank, host * HOST_RANKS % ranks)] += size + FLAG_BYTES
    return ticks


def ours(recorder, name, ranks, size):
    channels = CHANNELS if size == LARGE else 1
    command = [recorder, name, str(ranks), str(size // channels)]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    ticks = [flows_by_tick(rank, ranks, json.loads(line)) for rank, line in enumerate(lines)]
    microseconds, known = 0.0, {}
    for tick in ticks[0]:
        flows = [{pair: channels * size for pair, size in it[tick].items() if size} for it in ticks]
        key = tuple(tuple(it.values()) for it in flows)
        if key not in known:
            known[key] = simulate_alone([[(True, it)] for it in flows]) if any(flows) else 0.0
        crosses = any(not near(*pair) for pair in ticks[0][tick])
        latency = CROSSING if crosses else HOP if ticks[0][tick] else 0.0
        microseconds += 1e6 * (latency + known[key])
    return microseconds


def ring(name, ranks, size):
    """NCCL's rings, one for each NIC of a host, in which every rank sends each part once."""
    passes = 2 if name == "allreduce" else 1
    latency = ranks // HOST_RANKS * (CROSSING + (HOST_RANKS - 1) * HOP)
    rate = min(HOST_RANKS * NIC_RATE, (HOST_RANKS - 1) * LINK_RATE)
    return 1e6 * passes * (latency + size * (ranks - 1) / ranks / rate)


def doubling(ranks):
    """NVSHMEM's barrier and small reduction, with two partners in a round."""
    return 1e6 * (3 * HOP + math.log2(ranks // HOST_RANKS) * CROSSING)


def main(recorder):
    sizes = (16, 64, 256, 1024)
    table("Collectives on hosts of 8 ranks: ours / the peer's", "Ranks", *sizes)
    for name, size in (("barrier", 0), ("allreduce", 8)):
        row(f"{name}, {size} B", *([ours(recorder, name, it, size), doubling(it)] for it in sizes))
    for name in ("allreduce", "reduce-scatter", "allgather", "broadcast"):
        cells = ([ours(recorder, name, it, LARGE), ring(name, it, LARGE)] for it in sizes)
        row(f"{name}, 64 MiB", *cells)
    row("alltoall, 64 MiB", *([ours(recorder, "alltoall", it, LARGE)] for it in sizes))


if __name__ == "__main__":
    main(sys.argv[1])

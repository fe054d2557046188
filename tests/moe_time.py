"""Models the time of dispatch and combine in SimGrid. Every figure is modelled, and none is measured.

`tests/moe-time` runs this. Our bytes between ranks are those that the soft NIC has carried in a
checked round of the shipped kernels. Bytes within a host, DeepEP's and the bound follow from the same
routing. docs/moe.md states the assumptions.
"""

import json
import subprocess
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import simgrid

HOST_RANKS, EXPERTS, TOP_K = 8, 256, 8
# An fp8 token of hidden size 7168 with its scales, and a bf16 row.
ROW_BYTES = {"dispatch": 7168 + 224, "combine": 14336}
NIC_RATE, LINK_RATE = 50e9, 48e9
# Two NIC links of 2.5 us each.
CROSSING = 5e-6
# Launch, routing and waits. With this constant the model gives DeepEP's published times.
FIXED = 30e-6
# Assumed: the further grid barrier and flag of a combine that forwards.
RELAY = 5e-6
# Assumed: what a chunk's flag takes on the wire, as a packet of its own.
FLAG_BYTES = 100
# The chunks of a call of 128 tokens.
CHUNKS = 32
DEEPEP_PUBLISHED = {16: (118, 195), 32: (155, 273), 64: (173, 314)}


class Job:
    """A recorded round, and the flows that follow from it. A flow is {(from, to): bytes}."""

    def __init__(self, recorder, ranks, tokens, forwards):
        way = "forward" if forwards else "direct"
        command = [recorder, "--traffic", str(ranks), str(tokens), way]
        self.recorded = json.loads(
            subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        )
        self.ranks, self.forwards = ranks, forwards

    def choices(self):
        """Each token's rank, and the ranks of its experts."""
        for rank, record in enumerate(self.recorded):
            ids = record["ids"]
            for first in range(0, len(ids), TOP_K):
                yield rank, [it * self.ranks // EXPERTS for it in ids[first : first + TOP_K]]

    def nic(self, operation):
        return {
            (rank, peer): size
            for rank, record in enumerate(self.recorded)
            for peer, size in enumerate(record[operation])
            if size
        }

    def rows(self, operation, pairs):
        """A row for each pair that `pairs` gives for a token, or in combine the other way."""
        flows = Counter()
        for rank, experts in self.choices():
            for pair in pairs(rank, experts):
                if pair[0] != pair[1]:
                    flows[pair if operation == "dispatch" else pair[::-1]] += ROW_BYTES[operation]
        return flows

    def own_host(self, operation):
        return self.rows(
            operation, lambda rank, experts: {(rank, it) for it in experts if near(rank, it)}
        )

    def forwarded(self, operation):
        def pairs(rank, experts):
            return {(on_rail(rank, it), it) for it in experts if not near(rank, it)}

        return self.rows(operation, pairs) if self.forwards else {}

    def deepep(self, operation):
        """A row for each choice. Flows to one host are merged onto the sender's rail."""
        return self.rows(
            operation,
            lambda rank, experts: [
                (rank, it if near(rank, it) or self.ranks <= 64 else on_rail(rank, it))
                for it in experts
            ],
        )

    def bound(self, operation):
        return self.rows(
            operation, lambda rank, experts: {(rank, on_rail(rank, it)) for it in experts}
        )


def near(rank, other):
    return rank // HOST_RANKS == other // HOST_RANKS


def on_rail(rank, other):
    """The rank on the host of `other` that has the number which `rank` has on its own."""
    return other - other % HOST_RANKS + rank % HOST_RANKS


def simulate(scripts):
    """The time until every rank has run its script: a list of delays and of (awaited, flows).

    Flows that are not awaited overlap with the steps after them. Links have no latency of their own,
    so that the chunks of a stream pay it only once, as a delay.
    """
    options = ["network/model:CM02", "network/crosstraffic:0", "network/TCP-gamma:0"]
    engine = simgrid.Engine(["model", "--log=root.thres:error", *(f"--cfg={it}" for it in options)])
    zone = simgrid.NetZone.create_full_zone("cluster")
    hosts = [zone.create_host(f"gpu{rank}", 1e9).seal() for rank in range(len(scripts))]
    links = {}

    def link(name, rate):
        if name not in links:
            links[name] = zone.create_link(name, rate).set_latency(0).seal()
        return simgrid.LinkInRoute(links[name])

    steps = (step for script in scripts for step in script if not isinstance(step, float))
    for a, b in {pair for _, flows in steps for pair in flows}:
        way = [link(f"{a}-{b}", LINK_RATE)] if near(a, b) else []
        way = way or [link(f"out{a}", NIC_RATE), link(f"in{b}", NIC_RATE)]
        zone.add_route(hosts[a].netpoint, hosts[b].netpoint, None, None, way, False)
    zone.seal()

    def run(script):
        behind = []
        for step in script:
            if isinstance(step, float):
                simgrid.this_actor.sleep_for(step)
                continue
            waits, flows = step
            started = [
                simgrid.Comm.sendto_async(hosts[a], hosts[b], round(size))
                for (a, b), size in flows.items()
            ]
            behind += [] if waits else started
            for transfer in started if waits else []:
                transfer.wait()
        for transfer in behind:
            transfer.wait()

    for host, script in zip(hosts, scripts, strict=True):
        simgrid.Actor.create("rank", host, run, script)
    engine.run()
    return simgrid.Engine.clock


def simulate_alone(scripts):
    """`simulate` in a process of its own, since a process has one SimGrid engine."""
    with ProcessPoolExecutor(1) as process:
        return process.submit(simulate, scripts).result()


def microseconds(ranks, *steps):
    """Models steps that all ranks take. A step is a delay, or (awaited, end, flows): each rank has
    the flows whose `end` it is, 0 for the sender and 1 for the receiver."""
    scripts = [[] for _ in range(ranks)]
    for step in steps:
        for script in scripts:
            script.append(step if isinstance(step, float) else (step[0], {}))
        for pair, size in () if isinstance(step, float) else step[2].items():
            scripts[pair[step[1]]][-1][1][pair] = size
    return 1e6 * (FIXED + simulate_alone(scripts))


def plain(job, flows):
    return microseconds(job.ranks, CROSSING, (True, 1, flows))


def dispatch(job, chunks=CHUNKS):
    """Ranks read a chunk from the rank that forwards it while the next one arrives there."""
    flags = FLAG_BYTES * chunks
    nic = {pair: (size + flags) / chunks for pair, size in job.nic("dispatch").items()}
    forwarded = {pair: size / chunks for pair, size in job.forwarded("dispatch").items()}
    stream = [(True, 1, nic), (False, 0, forwarded)] * chunks
    return microseconds(job.ranks, (False, 0, job.own_host("dispatch")), CROSSING, *stream)


def combine(job):
    """A rank collects and adds its host's rows, posts the sums, and then adds its own tokens' rows."""
    relay = [(True, 1, job.forwarded("combine")), RELAY] if job.forwards else []
    nic, own = (True, 1, job.nic("combine")), (True, 1, job.own_host("combine"))
    return microseconds(job.ranks, *relay, CROSSING, nic, own)


def table(title, *head):
    print(f"\n{title} (modelled, in microseconds)\n")
    row(*head)
    print("|---" * len(head) + "|")


def row(*cells):
    def text(cell):
        return " / ".join(f"{it:.0f}" for it in cell) if isinstance(cell, list | tuple) else cell

    print("| " + " | ".join(str(text(cell)) for cell in cells) + " |", flush=True)


def by_ranks(recorder):
    table("Dispatch / combine of 128 tokens", "Ranks", "wavebell", "DeepEP", "Published", "Bound")
    for ranks in (16, 32, 64, 128, 256):
        job = Job(recorder, ranks, 128, forwards=True)
        # At 256 ranks so many flows are too slow to model. Four chunks overstate our time.
        ours = [dispatch(job, CHUNKS if ranks < 256 else 4), combine(job)]
        theirs, bound = ([plain(job, of(it)) for it in ROW_BYTES] for of in (job.deepep, job.bound))
        row(ranks, ours, theirs, DEEPEP_PUBLISHED.get(ranks, ""), bound)


def by_tokens(recorder):
    table("Forwarding", "Ranks", "Tokens", "Direct", "Forwarded", "kB that it spares a NIC")
    for ranks in (16, 64):
        for tokens in (1, 2, 4, 8, 16, 32, 64):
            jobs = [Job(recorder, ranks, tokens, forwards) for forwards in (False, True)]
            times = [[dispatch(job, min(tokens, 4)), combine(job)] for job in jobs]
            sent = [[sum(job.nic(it).values()) / ranks for job in jobs] for it in ROW_BYTES]
            row(ranks, tokens, *times, [(direct - forwarded) / 1e3 for direct, forwarded in sent])


def by_chunks(recorder):
    counts = (1, 2, 4, 8, 16, 32, 64, 128)
    table("Dispatch of 128 tokens by its number of chunks", "Ranks", *counts)
    for ranks in (16, 64):
        job = Job(recorder, ranks, 128, forwards=True)
        row(ranks, *(f"{dispatch(job, chunks):.1f}" for chunks in counts))


if __name__ == "__main__":
    tables = {"ranks": by_ranks, "forwarding": by_tokens, "chunks": by_chunks}
    for name in sys.argv[2:] or tables:
        tables[name](sys.argv[1])

"""Device tensors on the simulated GPUs.

PyTorch cannot allocate there, so these tests give the extension module capsules of device memory.
"""

import threading

import pytest
import torch
from ranks import batch, gather, layer, on_ranks, rows_for

import wavebell
from wavebell import _command, _native
from wavebell._exchange import Shape
from wavebell._tensors import capsule
from wavebell.context import _join

BATCHES = [batch(rank, 5, 128, 4, 2) for rank in range(2)]


@pytest.mark.parametrize("gpu", ["sim-amd", "sim-nvidia"])
@pytest.mark.parametrize("hosts", ["1", "2"])
def test_dispatch_combine_and_a_sum_run_on_device_memory(gpu, hosts, monkeypatch):
    # Each rank has a GPU of its own, since both launch on the default stream.
    monkeypatch.setenv("WAVEBELL_STANDIN_DEVICES", "2")
    loaded = threading.Barrier(2)

    def work(group):
        settings = [("peer-memory", "true"), ("hosts", hosts), ("timeout", "300")]
        context = _native.Context(*_join(group), (gpu, group.rank()), _command.code(), settings)

        def upload(tensor):
            array = context.alloc(tensor.nbytes)
            context.write_and_read(array, bytes(tensor.flatten().view(torch.uint8).tolist()))
            return array

        def download(array, dtype):
            return torch.frombuffer(bytearray(context.write_and_read(array, b"")), dtype=dtype)

        x, ids, weights = BATCHES[group.rank()]
        buffer = _native.MoeBuffer(context, 1 << 20, False)
        plan = buffer.plan(Shape(5, 128, 4, 2, "padded"))
        inputs, on_device = [upload(x), None, upload(ids.int()), None], upload(weights)
        route, rows, y = (context.alloc(it) for it in (4 * plan.route_len, 256 * plan.rows, 1280))
        total = upload(torch.full((6,), 1.5 + group.rank()))
        context.launch("barrier", (None, None), (0, 0), 0)
        context.synchronize()
        loaded.wait()
        for sends in (True, False):
            buffer.dispatch(plan, route, inputs, [rows, *[None] * 6], (sends, not sends, 2, 128, 0))
        buffer.combine(plan, route, [rows, on_device, y], False, (True, True, 2, 128, 0))
        context.launch("all_reduce f32", (total, total), (0, 0), 0)
        context.synchronize()

        found = download(rows, torch.bfloat16).view(2, 10, 128)
        for at, mine in enumerate(rows_for(BATCHES, range(2 * group.rank(), 2 * group.rank() + 2))):
            assert torch.equal(found[at, : len(mine)], gather(BATCHES, mine))
        assert torch.equal(
            download(y, torch.bfloat16).view(5, 128), layer(x, ids.clamp(max=0), weights)
        )
        assert download(total, torch.float32).tolist() == [4] * 6
        with pytest.raises(wavebell.ArgumentError, match="x: it is on cpu, not on cuda"):
            buffer.combine(plan, route, [capsule(x), None, y], False, (True, True, 2, 128, 0))
        context.close()

    on_ranks(2, work)

"""Symmetric tensors, one-sided calls, collectives, and MoE with autograd."""

import pytest
import torch
from ranks import batch, expert, gather, layer, on_ranks, rows_for

import wavebell
from wavebell import context as context_module


@pytest.mark.parametrize("hosts", [1, 3])
def test_a_signal_follows_its_put_and_a_get_reads_the_peer(hosts):
    def work(group):
        with wavebell.Context(group, hosts=hosts) as context:
            me, after, before = context.rank, (context.rank + 1) % 3, (context.rank - 1) % 3
            data, word = context.zeros((3, 1000), torch.float16), context.zeros(2, torch.int64)
            data[0] = me + 1
            context.put(data[1], data[0], after)
            context.signal(word[0], 5, after)
            context.signal(word[1], 2, after, add=True)
            context.wait_signal(word[1], 2, before)
            context.wait_signal(word[0], 5, before)
            context.barrier()
            context.get(data[2], data[0], after)
        assert data.unique(dim=1).T.tolist() == [[me + 1, before + 1, after + 1]]
        assert word.tolist() == [5, 2]

    on_ranks(3, work)


@pytest.mark.parametrize("hosts", [1, 3])
def test_collectives_take_ordinary_tensors_of_any_length(hosts, monkeypatch):
    monkeypatch.setattr(context_module, "STAGING_BYTES", 4096)

    def work(group):
        with wavebell.Context(group, hosts=hosts) as context:
            for dtype in (torch.bfloat16, torch.float32, torch.float64, torch.int32, torch.uint8):
                for length in (0, 3, 2501):
                    every = ((torch.arange(3 * length) * 7) % 50).view(3, length).to(dtype)
                    assert torch.equal(context.all_gather(every[context.rank]), every)
                    summed, copied = every[context.rank].clone(), every[context.rank].clone()
                    context.all_reduce(summed)
                    context.broadcast(copied, 2)
                    assert torch.equal(summed, every.sum(dim=0).to(dtype))
                    assert torch.equal(copied, every[2])
                    sent = torch.stack([every + rank for rank in range(3)])
                    assert torch.equal(
                        context.all_to_all(sent[context.rank]), sent[:, context.rank]
                    )
                    sums = sent[:, context.rank].sum(dim=0).to(dtype)
                    assert torch.equal(context.reduce_scatter(sent[context.rank]), sums)

    on_ranks(3, work)


@pytest.mark.parametrize("hosts", [1, 2])
def test_moe_gives_the_rows_sums_and_gradients_of_one_process(hosts):
    batches = [batch(rank, tokens, 24, 10, 3) for rank, tokens in enumerate([7, 0, 5, 7])]

    def work(group):
        x, ids, weights = (it.clone() for it in batches[group.rank()])
        with wavebell.Context(group, hosts=hosts) as context:
            moe = wavebell.MoE(context, 7, 24, 10, 3, alignment=2)
            assert len(moe.local_experts) == [3, 3, 2, 2][context.rank]
            rows, route = moe.dispatch(x.requires_grad_(), ids)
            outputs = torch.zeros_like(rows)
            due = rows_for(batches, moe.local_experts)
            for number, first, mine in zip(moe.local_experts, route.offsets.tolist(), due):
                part = slice(first, first + len(mine))
                assert first % 2 == 0 and torch.equal(rows[part], gather(batches, mine))
                outputs[part] = expert(number, rows[part])
            assert route.counts.tolist() == [len(it) for it in due]
            y = moe.combine(outputs, route, weights.requires_grad_())
            scale = torch.linspace(-1, 1, 24)
            found = torch.autograd.grad((y * scale).sum(), [x, weights])
            row_weights = moe.row_weights(weights, route)
            (doubled,) = torch.autograd.grad(row_weights.square().sum(), weights)
            assert torch.equal(doubled, 2 * weights.where(ids >= 0, 0))
        alone = layer(x, ids, weights)
        assert torch.equal(y, alone)
        for ours, theirs in zip(found, torch.autograd.grad((alone * scale).sum(), [x, weights])):
            torch.testing.assert_close(ours, theirs, rtol=0.03, atol=0.05)

    on_ranks(4, work)


def test_one_sided_calls_refuse_what_is_not_symmetric_and_a_closed_context_refuses_all():
    context = wavebell.Context()
    data = context.zeros(4)
    for call, argument in [
        (lambda: context.put(torch.zeros(4), data, 0), "dest"),
        (lambda: context.get(data, data, 1), "rank"),
        (lambda: context.put(data[::2], data[:2], 0), "dest"),
        (lambda: context.signal(data, 1, 0), "word"),
        (lambda: wavebell.Context(queue_depth="many"), "queue_depth"),
    ]:
        with pytest.raises(wavebell.ArgumentError) as error:
            call()
        assert error.value.argument == argument
    context.close()
    context.close()
    with pytest.raises(wavebell.Error, match="closed"):
        context.barrier()
    assert data.add_(1).tolist() == [1] * 4

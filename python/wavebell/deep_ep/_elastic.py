"""DeepEP's `ElasticBuffer`, as far as dispatch and combine go."""

from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor

from .. import _native
from .._exchange import GPU_BLOCKS, STREAMING_BYTES, Exchange, Shape
from .._tensors import F32, I32, IDS, check, count, round_up
from ..context import Context
from ..errors import ArgumentError, UnsupportedError
from . import _normal
from ._events import EventHandle, EventOverlap, event_after, wait_for
from ._low_latency import HINTED_TOP_K
from ._normal import Bias, Counts, Received, Tokens


@dataclass
class EPHandle:
    """What a dispatch has received. Without a wait on the host, the numbers of rows are bounds."""

    do_expand: bool
    num_experts: int
    expert_alignment: int
    num_max_tokens_per_rank: int
    num_sms: int
    topk_idx: Tensor
    num_recv_tokens: int
    num_expanded_tokens: int
    num_recv_tokens_per_expert_list: list[int]
    psum_num_recv_tokens_per_scaleup_rank: Tensor
    """The inclusive prefix sum of the tokens from each rank."""
    psum_num_recv_tokens_per_expert: Tensor
    """Where each expert's rows end if they are expanded, or else the sum of the aligned counts."""
    num_unaligned_recv_tokens_per_expert: Tensor
    _received: Received


class ElasticBuffer:
    """Dispatch and combine among the ranks of `group`, with the arguments and results of DeepEP's.

    Results are always deterministic. The arguments for queue pairs, the service level and overlap
    change no result, and are not used.
    """

    def __init__(
        self,
        group: "dist.ProcessGroup",
        num_bytes: int | None = None,
        num_cpu_bytes: int = 0,
        num_max_tokens_per_rank: int = 0,
        hidden: int = 0,
        num_topk: int = 0,
        use_fp8_dispatch: bool = False,
        deterministic: bool = False,
        allow_hybrid_mode: bool = True,
        allow_multiple_reduction: bool = True,
        prefer_overlap_with_compute: bool = True,
        sl_idx: int = 3,
        num_allocated_qps: int = 0,
        num_cpu_timeout_secs: int = 300,
        num_gpu_timeout_secs: int = 100,
        explicitly_destroy: bool = False,
    ) -> None:
        if num_cpu_bytes:
            raise UnsupportedError("num_cpu_bytes", "there is no Engram storage")
        if num_bytes is None:
            num_bytes = self.get_buffer_size_hint(group, num_max_tokens_per_rank, hidden, num_topk)
        self.group, self.num_bytes = group, count("num_bytes", num_bytes, 1, 2**40)
        self.num_max_tokens_per_rank = num_max_tokens_per_rank
        self.allow_multiple_reduction = allow_multiple_reduction
        connections = "rail" if allow_hybrid_mode else "remote"
        self._context = Context(group, timeout=num_gpu_timeout_secs, connections=connections)
        self.rank_idx, self.num_ranks = self._context.rank, self._context.size
        size = min(self.num_bytes, STREAMING_BYTES[self._context.device.type])
        self._exchange = Exchange(self._context, size)

    def destroy(self) -> None:
        """Waits for all ranks, raises any error of earlier calls, and disconnects."""
        self._context.close()

    def barrier(
        self, use_comm_stream: bool = True, with_cpu_sync: bool = False, sequential: bool = True
    ) -> None:
        """Makes the stream wait for those of all ranks, and the host too if `with_cpu_sync`."""
        self._context.barrier()
        if with_cpu_sync:
            self._context.synchronize()

    @staticmethod
    def capture() -> EventHandle:
        """An event for the work that the current stream has been given so far."""
        return EventHandle()

    @staticmethod
    def get_buffer_size_hint(
        group: "dist.ProcessGroup",
        num_max_tokens_per_rank: int,
        hidden: int,
        num_topk: int = 0,
        use_fp8_dispatch: bool = False,
        allow_hybrid_mode: bool = True,
        allow_multiple_reduction: bool = True,
    ) -> int:
        """The bytes for calls of this shape. It is at most about 1 GB, through which calls stream."""
        tokens = count("num_max_tokens_per_rank", num_max_tokens_per_rank)
        top_k, ranks = count("num_topk", num_topk, 0) or HINTED_TOP_K, group.size()
        shape = Shape(tokens, count("hidden", hidden), ranks * top_k, top_k, "packed", early=True)
        return _native.moe_buffer_bytes(shape, ranks, 1, False) * 33 // 32

    def get_theoretical_num_sms(
        self, num_experts: int, num_topk: int, *_: float, **__: float
    ) -> int:
        """The blocks of a call that is given no `num_sms`."""
        return self._exchange.blocks

    def dispatch(
        self,
        x: Tokens,
        topk_idx: Tensor | None = None,
        topk_weights: Tensor | None = None,
        cumulative_local_expert_recv_stats: Tensor | None = None,
        num_experts: int | None = None,
        num_max_tokens_per_rank: int | None = None,
        expert_alignment: int | None = None,
        num_sms: int = 0,
        num_qps: int = 0,
        previous_event: EventHandle | None = None,
        previous_event_before_epilogue: EventHandle | None = None,
        async_with_compute_stream: bool = False,
        allocate_on_comm_stream: bool = False,
        handle: EPHandle | None = None,
        do_handle_copy: bool = True,
        do_cpu_sync: bool | None = None,
        do_expand: bool = False,
        do_zero_padding: bool = False,
        use_tma_aligned_col_major_sf: bool = False,
    ) -> tuple[Tokens, Tensor | None, Tensor | None, EPHandle, EventOverlap]:
        """Gives a row for each token and rank, or with `do_expand` one for each choice, by expert.

        Returns the rows, their local ids unless they are expanded, their weights, a handle and an
        event. With a `handle`, the tokens go to the same rows again.
        """
        device, exchange, is_cached = self._context.device, self._exchange, handle is not None
        values, scales = _normal.unpack(x, device)
        wait_for(previous_event)
        wait_for(previous_event_before_epilogue)
        if handle is None:
            ids = check("topk_idx", topk_idx, device, IDS, (len(values), None))
            most = num_max_tokens_per_rank or self.num_max_tokens_per_rank
            shape = Shape(
                count("num_max_tokens_per_rank", most),
                values.shape[1],
                count("num_experts", num_experts),
                ids.shape[1],
                "packed" if do_expand else "rank",
                early=self.allow_multiple_reduction,
            ).carrying(values, scales)
            alignment = count("expert_alignment", expert_alignment or 1)
            ids = ids.clone() if do_handle_copy else ids
            handle = self._new_handle(shape, ids, alignment, do_cpu_sync is not False)
            handle.num_sms = num_sms or GPU_BLOCKS
        elif topk_idx is not None or do_cpu_sync or do_expand != handle.do_expand:
            problem = "it takes no topk_idx and no do_cpu_sync, and the same do_expand as before"
            raise ArgumentError("handle", problem)
        received, ids = Received.of(handle, exchange), handle.topk_idx
        way, rows, stats = received.way, len(received.origins), cumulative_local_expert_recv_stats
        check("x", values, device, None, (way.tokens, None))
        if topk_weights is not None:
            check("topk_weights", topk_weights, device, F32, ids.shape)
        if stats is not None:
            local = handle.num_experts // self.num_ranks
            check("cumulative_local_expert_recv_stats", stats, device, I32, (local,))

        outputs = _normal.new_rows(
            values, scales, rows, use_tma_aligned_col_major_sf, do_zero_padding
        )
        choices = (rows,) if do_expand else (rows, ids.shape[1])
        # Only the rank layout and an early sum carry weights with the tokens.
        carries_weights = way.shape.early or not do_expand
        weights = None if topk_weights is None else topk_weights.new_zeros(choices)
        row_ids = ids.new_full(choices, -1) if received.choices is None else received.choices
        outputs = outputs._replace(ids=row_ids, weights=weights if carries_weights else None)
        blocks = num_sms or handle.num_sms
        if is_cached:
            exchange.dispatch_again(way, (values, scales, topk_weights), outputs, blocks)
        else:
            groups = handle.num_experts // self.num_ranks if do_expand else self.num_ranks
            counts, offsets = received.origins.new_empty(2 * groups + 1).split([groups, groups + 1])
            outputs = outputs._replace(counts=counts, offsets=offsets, origins=received.origins)
            exchange.dispatch(way, (values, scales, ids, topk_weights), outputs, blocks)
            self._count(handle, counts, offsets, row_ids)
        if topk_weights is not None and received.choices is not None and not carries_weights:
            every = _normal.new_rows(topk_weights, None, rows, zeroed=True)
            exchange.dispatch_again(way, (topk_weights, None, None), every, blocks)
            weights = every.rows.gather(1, received.choices[:, None].long())[:, 0]
        if stats is not None:
            stats.add_(handle.num_unaligned_recv_tokens_per_expert)
        event = event_after(async_with_compute_stream)
        return _normal.tokens_of(outputs), None if do_expand else row_ids, weights, handle, event

    def combine(
        self,
        x: Tensor,
        handle: EPHandle,
        topk_weights: Tensor | None = None,
        bias: Bias = None,
        num_sms: int = 0,
        num_qps: int = 0,
        previous_event: EventHandle | None = None,
        previous_event_before_epilogue: EventHandle | None = None,
        async_with_compute_stream: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Tensor, Tensor | None, EventOverlap]:
        """The plain sum of each token's rows of `x` and `bias`, that of `topk_weights`, and an event."""
        received = Received.of(handle, self._exchange)
        wait_for(previous_event)
        wait_for(previous_event_before_epilogue)
        sums = _normal.combine(received, x, topk_weights, bias, num_sms or handle.num_sms)
        return *sums, event_after(async_with_compute_stream)

    def _new_handle(self, shape: Shape, ids: Tensor, alignment: int, waits: bool) -> EPHandle:
        """A handle with room for the rows: as many as will come if the host `waits`, or the most."""
        ranks, expands = self.num_ranks, shape.layout == "packed"
        local = _normal.local_experts("num_experts", shape.experts, ranks)
        if len(ids) > shape.tokens:
            problem = f"it has {len(ids)} tokens, and num_max_tokens_per_rank is {shape.tokens}"
            raise ArgumentError("x", problem)
        tokens, expert_counts = ranks * shape.tokens, []
        expanded = round_up(tokens * min(shape.top_k, local) + (alignment - 1) * local, alignment)
        shape = shape._replace(alignment=alignment, capacity=expanded) if expands else shape
        if waits:
            per_expert, in_rank = _normal.layout(ids, shape.experts, ranks)
            per_rank = in_rank.sum(dim=0, dtype=torch.int32)
            counts = Counts.gather(self._context, len(ids), per_rank, per_expert, alignment)
            tokens, expert_counts = (
                int(counts.to_rank[:, self.rank_idx].sum()),
                counts.to_local_expert,
            )
            expanded = sum(expert_counts)
            shape = shape._replace(capacity=counts.most_aligned_rows if expands else None)
        origins = ids.new_full((expanded if expands else tokens, 2), -1, dtype=torch.int32)
        choices = origins.new_zeros(len(origins)) if expands else None
        received = Received(self._exchange.new_way(shape, len(ids)), origins, choices)
        sizes = (expands, shape.experts, alignment, shape.tokens, 0, ids, tokens, expanded)
        later = origins.new_empty(0)
        return EPHandle(*sizes, expert_counts, later, later, later, received)

    def _count(self, handle: EPHandle, counts: Tensor, offsets: Tensor, row_ids: Tensor) -> None:
        """Fills in the handle's counts from those of its dispatch."""
        if handle.do_expand:
            # A token that has several rows counts once.
            ranks, most = self.num_ranks, handle.num_max_tokens_per_rank
            sources, tokens = handle._received.origins.unbind(dim=1)
            numbers = (sources * most + tokens)[None]
            has_come = _normal.tally(numbers, ranks * most).view(ranks, most) > 0
            by_rank, by_expert = (
                has_come.sum(dim=1).cumsum(0, dtype=torch.int32),
                offsets[:-1] + counts,
            )
        else:
            alignment, by_rank = handle.expert_alignment, offsets[1:]
            counts = _normal.tally(row_ids.view(1, -1), handle.num_experts // self.num_ranks)[0]
            by_expert = ((counts + alignment - 1) // alignment * alignment).cumsum(
                0, dtype=torch.int32
            )
        handle.psum_num_recv_tokens_per_scaleup_rank = by_rank
        handle.psum_num_recv_tokens_per_expert = by_expert
        handle.num_unaligned_recv_tokens_per_expert = counts

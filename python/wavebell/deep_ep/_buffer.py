"""DeepEP's `Buffer`."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._exchange import STREAMING_BYTES, Exchange, Hook, Shape
from .._tensors import F32, I32, IDS, check, count
from ..context import Context
from ..errors import ArgumentError, UnsupportedError
from . import _low_latency, _normal
from ._events import EventHandle, EventOverlap, event_after, wait_for
from ._normal import Bias, Counts, Received, Tokens

# DeepEP takes this many consecutive ranks for a host, which decides the form of some results.
HOST_RANKS = 8
MOST_TOP_K = 64


@dataclass
class Config:
    """A normal-mode call runs on `num_sms` blocks. DeepEP's chunk sizes mean nothing here."""

    num_sms: int = 20
    num_max_nvl_chunked_send_tokens: int = 6
    num_max_nvl_chunked_recv_tokens: int = 256
    num_max_rdma_chunked_send_tokens: int = 6
    num_max_rdma_chunked_recv_tokens: int = 256

    def get_nvl_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        """Enough for steps of 128 tokens. A larger call streams through the buffer."""
        return min(4 * 128 * (num_ranks + 16) * (hidden_bytes + 1024), STREAMING_BYTES["cuda"])

    def get_rdma_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        """Zero, since one buffer serves both ways."""
        return 0


class Handle(tuple[Any, ...]):
    """DeepEP's tuple, with the counts and origins in their places and `None` for its queues' state."""

    _received: Received


class Buffer:
    """Dispatch and combine among the ranks of `group`, with DeepEP's arguments and results.

    Normal mode streams through `num_nvl_bytes`, and `num_rdma_bytes` too unless `low_latency_mode`
    takes those. Tensors are on the current GPU, or on the CPU if there is none. Queue pairs and
    multi-node NVLink change no result, so their arguments are not used.
    """

    num_sms: int = 20

    def __init__(
        self,
        group: "dist.ProcessGroup | None",
        num_nvl_bytes: int = 0,
        num_rdma_bytes: int = 0,
        low_latency_mode: bool = False,
        num_qps_per_rank: int = 24,
        allow_nvlink_for_low_latency_mode: bool = True,
        allow_mnnvl: bool = False,
        explicitly_destroy: bool = False,
        enable_shrink: bool = False,
        comm: object = None,
    ) -> None:
        if group is None:
            kind = ArgumentError if comm is None else UnsupportedError
            raise kind("group", "a torch.distributed process group is needed")
        self.num_nvl_bytes = count("num_nvl_bytes", num_nvl_bytes, 0, 2**40)
        self.num_rdma_bytes = count("num_rdma_bytes", num_rdma_bytes, int(low_latency_mode), 2**40)
        self.group, self.low_latency_mode = group, low_latency_mode
        self.explicitly_destroy, self.enable_shrink = explicitly_destroy, enable_shrink
        self._context = context = Context(
            group,
            peer_memory=allow_nvlink_for_low_latency_mode or not low_latency_mode,
            connections="remote" if low_latency_mode else "rail",
            abort_on_rank_failure=not enable_shrink,
        )
        self.rank, self.group_size = context.rank, context.size
        size = self.num_nvl_bytes + (0 if low_latency_mode else self.num_rdma_bytes)
        size = min(size, STREAMING_BYTES[context.device.type])
        self._normal = Exchange(context, size) if size else None
        self._low = None
        if low_latency_mode:
            self._low = _low_latency.LowLatency(context, self.num_rdma_bytes, enable_shrink)

    def destroy(self) -> None:
        """Waits for all ranks, raises any error of earlier calls, and frees the buffer."""
        low, self._low, self._normal = self._low, None, None
        if low is not None and self.enable_shrink and low.exchange.mask.any():
            self._context._native.abandon()
        self._context.close()

    def synchronize(self) -> None:
        """Waits for this rank's calls, and raises their first error. DeepEP has no such call."""
        (self._context if self._low is None else self._low.exchange.native).synchronize()

    @staticmethod
    def is_sm90_compiled() -> bool:
        """Whether fp8 is supported, which it always is."""
        return True

    @staticmethod
    def set_num_sms(new_num_sms: int) -> None:
        """Sets the blocks of a normal-mode call that has no `Config`."""
        Buffer.num_sms = count("new_num_sms", new_num_sms)

    @staticmethod
    def capture() -> EventOverlap:
        """An event for the work that the current stream has been given so far."""
        return EventOverlap(EventHandle())

    @staticmethod
    def get_dispatch_config(num_ranks: int) -> Config:
        """The default for `dispatch`."""
        return Config(Buffer.num_sms)

    @staticmethod
    def get_combine_config(num_ranks: int) -> Config:
        """The default for `combine`."""
        return Config(Buffer.num_sms)

    @staticmethod
    def get_low_latency_rdma_size_hint(
        num_max_dispatch_tokens_per_rank: int, hidden: int, num_ranks: int, num_experts: int
    ) -> int:
        """The `num_rdma_bytes` for low-latency calls of this shape, with a top-k of up to 12."""
        return _low_latency.size_hint(
            count("num_max_dispatch_tokens_per_rank", num_max_dispatch_tokens_per_rank),
            count("hidden", hidden),
            count("num_ranks", num_ranks),
            count("num_experts", num_experts),
        )

    def get_comm_stream(self) -> "torch.cuda.Stream":
        """The stream that calls go on, which is the current one."""
        return torch.cuda.current_stream()

    def get_local_buffer_tensor(self, *_: object, **__: object) -> Tensor:
        """Not supported: writing to the buffer would break its calls."""
        raise UnsupportedError("get_local_buffer_tensor", "the buffer's memory is not exposed")

    def get_dispatch_layout(
        self,
        topk_idx: Tensor,
        num_experts: int,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Tensor, Tensor | None, Tensor, Tensor, EventOverlap]:
        """The tokens for each rank, host and expert, whether each goes to each rank, and an event."""
        check("topk_idx", topk_idx, self._context.device, IDS, (None, None))
        _normal.local_experts("num_experts", count("num_experts", num_experts), self.group_size)
        wait_for(previous_event)
        per_expert, in_rank = _normal.layout(topk_idx, num_experts, self.group_size)
        per_host = None
        if self.group_size > HOST_RANKS:
            in_host = torch.stack([it.any(dim=1) for it in in_rank.split(HOST_RANKS, dim=1)])
            per_host = in_host.sum(dim=1, dtype=torch.int32)
        per_rank = in_rank.sum(dim=0, dtype=torch.int32)
        return per_rank, per_host, per_expert, in_rank, event_after(async_finish)

    def dispatch(
        self,
        x: Tokens,
        handle: tuple[Any, ...] | None = None,
        num_tokens_per_rank: Tensor | None = None,
        num_tokens_per_rdma_rank: Tensor | None = None,
        is_token_in_rank: Tensor | None = None,
        num_tokens_per_expert: Tensor | None = None,
        topk_idx: Tensor | None = None,
        topk_weights: Tensor | None = None,
        expert_alignment: int = 1,
        num_worst_tokens: int = 0,
        config: Config | None = None,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Tokens, Tensor | None, Tensor | None, list[int] | None, Handle | None, EventOverlap]:
        """Sends each token once to each rank that it chooses.

        Returns the rows, their local ids and weights, the aligned count of each local expert, a handle
        and an event. The host waits for the counts, unless there is a `handle` to go along again, or
        `num_worst_tokens` gives the rows, which must then be the same on every rank.
        """
        exchange, device, ranks = self._exchange(), self._context.device, self.group_size
        blocks = (config or self).num_sms
        if handle is not None:
            if topk_idx is not None or topk_weights is not None:
                raise ArgumentError("topk_idx", "a dispatch with a handle takes no ids or weights")
            received = Received.of(handle, exchange)
            values, scales = _normal.unpack(x, device, received.way.tokens)
            wait_for(previous_event)
            outputs = _normal.new_rows(values, scales, len(received.origins))
            exchange.dispatch_again(received.way, (values, scales, None), outputs, blocks)
            return _normal.tokens_of(outputs), None, None, None, None, event_after(async_finish)

        values, scales = _normal.unpack(x, device)
        tokens, rows = len(values), count("num_worst_tokens", num_worst_tokens, 0)
        per_rank = check("num_tokens_per_rank", num_tokens_per_rank, device, I32, (ranks,))
        per_expert = check("num_tokens_per_expert", num_tokens_per_expert, device, I32, (None,))
        in_rank = check(
            "is_token_in_rank", is_token_in_rank, device, (torch.bool,), (tokens, ranks)
        )
        _normal.local_experts("num_tokens_per_expert", len(per_expert), ranks)
        alignment = count("expert_alignment", expert_alignment)
        wait_for(previous_event)
        if topk_idx is not None:
            ids, experts = check("topk_idx", topk_idx, device, IDS, (tokens, None)), len(per_expert)
        elif topk_weights is not None:
            raise ArgumentError("topk_weights", "they need topk_idx")
        elif ranks > MOST_TOP_K:
            raise UnsupportedError("topk_idx", f"it is needed with more than {MOST_TOP_K} ranks")
        else:
            # Each rank stands for one expert.
            ids, experts = torch.arange(ranks, device=device).where(in_rank, -1), ranks
        if topk_weights is not None:
            check("topk_weights", topk_weights, device, F32, ids.shape)

        most, capacity, expert_counts, sums = rows, rows, [], None
        if rows == 0:
            counts = Counts.gather(self._context, tokens, per_rank, per_expert, alignment)
            sums = counts.to_rank.cumsum(dim=0, dtype=torch.int32)
            most, expert_counts = counts.most_tokens, counts.to_local_expert
            capacity, rows = int(sums[-1].max()), int(sums[-1, self.rank])
        elif tokens > rows:
            raise ArgumentError("x", f"it has {tokens} tokens, and num_worst_tokens is {rows}")
        shape = Shape(most, values.shape[1], experts, ids.shape[1], "rank", capacity=capacity)
        way = exchange.new_way(shape.carrying(values, scales), tokens)
        origins, offsets = per_rank.new_full((rows, 2), -1), per_rank.new_empty(ranks + 1)
        choices = (rows, shape.top_k)
        outputs = _normal.new_rows(values, scales, rows)._replace(
            offsets=offsets,
            ids=None if topk_idx is None else ids.new_full(choices, -1),
            weights=None if topk_weights is None else topk_weights.new_zeros(choices),
            origins=origins,
        )
        exchange.dispatch(way, (values, scales, ids, topk_weights), outputs, blocks)
        if ranks <= HOST_RANKS:
            made = Handle(
                (
                    sums if sums is None else sums.to(device),
                    None,
                    None,
                    origins[:, 1],
                    in_rank,
                    None,
                )
            )
        else:
            made = Handle((in_rank, *[None] * 5, offsets[1:], origins, None, None))
        made._received, event = Received(way, origins), event_after(async_finish)
        return _normal.tokens_of(outputs), outputs.ids, outputs.weights, expert_counts, made, event

    def combine(
        self,
        x: Tensor,
        handle: tuple[Any, ...],
        topk_weights: Tensor | None = None,
        bias: Bias = None,
        config: Config | None = None,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Tensor, Tensor | None, EventOverlap]:
        """The plain sum of each token's rows of `x` and `bias`, that of `topk_weights`, and an event."""
        received, blocks = Received.of(handle, self._exchange()), (config or self).num_sms
        check("x", x, self._context.device, None, (len(received.origins), None))
        wait_for(previous_event)
        return *_normal.combine(received, x, topk_weights, bias, blocks), event_after(async_finish)

    def low_latency_dispatch(
        self,
        x: Tensor,
        topk_idx: Tensor,
        num_max_dispatch_tokens_per_rank: int,
        num_experts: int,
        cumulative_local_expert_recv_stats: Tensor | None = None,
        dispatch_wait_recv_cost_stats: Tensor | None = None,
        use_fp8: bool = True,
        round_scale: bool = False,
        use_ue8m0: bool = False,
        async_finish: bool = False,
        return_recv_hook: bool = False,
    ) -> tuple[Tokens, Tensor, _low_latency.Handle, EventOverlap, Hook | None]:
        """Sends bf16 tokens to their experts, as fp8 with scales by column if `use_fp8`.

        Returns `[local experts, ranks * max tokens, hidden]`, each expert's count, a handle, an event
        and a hook. With `return_recv_hook`, the results are there only once the hook has been called.
        """
        if dispatch_wait_recv_cost_stats is not None:
            raise UnsupportedError("dispatch_wait_recv_cost_stats", "waits are not timed")
        if use_fp8 and use_ue8m0 and not round_scale:
            raise ArgumentError("use_ue8m0", "it needs round_scale")
        scales = "ue8m0" if use_ue8m0 else "power-of-two" if round_scale else "f32"
        rows, counts, handle, hook = self._low_latency().dispatch(
            x,
            topk_idx,
            num_max_dispatch_tokens_per_rank,
            num_experts,
            cumulative_local_expert_recv_stats,
            scales if use_fp8 else None,
            return_recv_hook,
        )
        return rows, counts, handle, event_after(async_finish), hook

    def low_latency_combine(
        self,
        x: Tensor,
        topk_idx: Tensor,
        topk_weights: Tensor,
        handle: _low_latency.Handle,
        use_logfmt: bool = False,
        zero_copy: bool = False,
        async_finish: bool = False,
        return_recv_hook: bool = False,
        out: Tensor | None = None,
        combine_wait_recv_cost_stats: Tensor | None = None,
    ) -> tuple[Tensor, EventOverlap, Hook | None]:
        """The weighted sum of each token's rows, an event and a hook. `topk_idx` is dispatch's.

        With `zero_copy`, the rows are those in `get_next_low_latency_combine_buffer`, and not `x`.
        """
        if use_logfmt:
            raise UnsupportedError("use_logfmt", "combine sends only bf16")
        if combine_wait_recv_cost_stats is not None:
            raise UnsupportedError("combine_wait_recv_cost_stats", "waits are not timed")
        tensors = (x, topk_idx, topk_weights, out)
        combined, hook = self._low_latency().combine(tensors, handle, zero_copy, return_recv_hook)
        return combined, event_after(async_finish), hook

    def get_next_low_latency_combine_buffer(self, handle: _low_latency.Handle) -> Tensor:
        """Where experts write for the next combine with `zero_copy`. The first call is collective."""
        return self._low_latency().next_outputs(handle)

    def clean_low_latency_buffer(
        self, num_max_dispatch_tokens_per_rank: int, hidden: int, num_experts: int
    ) -> None:
        """Does nothing, since the two modes share no memory and neither needs it zeroed."""
        self._low_latency()

    def low_latency_update_mask_buffer(self, rank_to_mask: int, mask: bool = False) -> None:
        """Leaves a rank out of all later calls. A masked rank cannot come back."""
        words, rank = self._mask(), count("rank_to_mask", rank_to_mask, 0, self.group_size - 1)
        if mask and rank == self.rank:
            raise ArgumentError("rank_to_mask", "a rank cannot mask itself")
        if mask:
            words[rank] = 1
        elif words[rank]:
            raise UnsupportedError("mask", f"rank {rank} has missed calls: make a new buffer")

    def low_latency_query_mask_buffer(self, mask_status: Tensor) -> None:
        """Sets `mask_status` to 1 for each rank that is masked, by a call or after a timeout."""
        check("mask_status", mask_status, self._context.device, I32, (self.group_size,))
        mask_status.copy_(self._mask())

    def low_latency_clean_mask_buffer(self) -> None:
        """Raises if any rank is masked, since such a rank cannot come back."""
        for rank in range(self.group_size):
            self.low_latency_update_mask_buffer(rank, False)

    def _exchange(self) -> Exchange:
        if self._normal is None:
            raise ArgumentError("num_nvl_bytes", "the buffer has none, or has been destroyed")
        return self._normal

    def _low_latency(self) -> _low_latency.LowLatency:
        if self._low is None:
            raise ArgumentError("low_latency_mode", "the buffer lacks it, or has been destroyed")
        return self._low

    def _mask(self) -> Tensor:
        if not self.enable_shrink:
            raise ArgumentError("enable_shrink", "the buffer was made without it")
        self._context._streams.current()
        return self._low_latency().exchange.mask

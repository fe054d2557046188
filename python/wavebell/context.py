"""A rank's connection to the others: symmetric tensors, one-sided calls and collectives."""

import atexit
import math
import os
import sys
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import TracebackType

import torch
import torch.distributed as dist
from torch import Tensor

from . import _command, _native
from ._streams import Streams
from ._tensors import bytes_of, capsule, check, count
from .errors import ArgumentError

# The symmetric bytes through which collectives pass ordinary tensors.
STAGING_BYTES = 16 << 20
# How long an exiting process waits for the other ranks to finish with its memory, in seconds.
EXIT_WAIT = 10.0

_open: "weakref.WeakSet[Context]" = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for context in list(_open):
        context._native.release()
    # After an uncaught exception, the other ranks should learn of the failure at once.
    _native.finish_closing(0.0 if hasattr(sys, "last_value") else EXIT_WAIT)


def _join(group: "dist.ProcessGroup | None") -> tuple[tuple[int, int], Callable[[bytes], bytes]]:
    """This rank and the number of ranks, and an all-gather among them."""
    if group is None and not dist.is_initialized():
        return (0, 1), lambda mine: mine
    group = dist.group.WORLD if group is None else group
    if not isinstance(group, dist.ProcessGroup):
        raise ArgumentError("group", "it is not a process group that this process is in")

    def all_gather(mine: bytes) -> bytes:
        # Engines make groups that `torch.distributed` does not know of, so this calls the group.
        device = "cpu" if "cpu" in {it.type for it in group._device_types} else "cuda"
        sent = torch.tensor(list(mine), dtype=torch.uint8, device=device)
        parts = [torch.empty_like(sent) for _ in range(group.size())]
        group.allgather([parts], [sent]).wait()
        return bytes(torch.cat(parts).tolist())

    return (group.rank(), group.size()), all_gather


def _device(asked: torch.device | str | None) -> torch.device:
    device = torch.device(asked or ("cuda" if torch.cuda.is_available() else "cpu"))
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type != "cuda" or not torch.cuda.is_available():
        raise ArgumentError("device", f"{device} is neither the CPU nor a GPU that PyTorch has")
    return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device


def _summed_type(tensor: Tensor) -> str:
    """The library's name for the type of `tensor`, which must be one that it can sum."""
    floats = {
        torch.float16: "f16",
        torch.bfloat16: "bf16",
        torch.float32: "f32",
        torch.float64: "f64",
    }
    if tensor.dtype in floats:
        return floats[tensor.dtype]
    if tensor.dtype == torch.bool or tensor.is_complex() or tensor.is_floating_point():
        raise ArgumentError("tensor", f"its dtype is {tensor.dtype}, which cannot be summed")
    return f"u{8 * tensor.dtype.itemsize}"


class Context:
    """This rank's queue pairs and symmetric memory. All ranks of `group` make one together.

    Calls go on PyTorch's current stream and return at once, so a graph can hold them. On the CPU they
    return when they are done. A GPU's errors are raised by a later call, or by `synchronize`.

    Args:
        group: any `torch.distributed` process group. The default is the world, or one rank alone.
        device: where the tensors are. The default is the current GPU, or else the CPU.
        timeout: the seconds for which a wait for another rank may make no progress.
        settings: any setting of the library, such as `nic="bnxt"` or `qps=4`. `hosts=2` plays two
            hosts on one machine, as does the variable `WAVEBELL_HOSTS`.
    """

    def __init__(
        self,
        group: "dist.ProcessGroup | None" = None,
        *,
        device: torch.device | str | None = None,
        timeout: float = 100.0,
        **settings: object,
    ) -> None:
        self.device = _device(device)
        (self.rank, self.size), all_gather = _join(group)
        played = {"hosts": hosts} if (hosts := os.environ.get("WAVEBELL_HOSTS")) else {}
        given = {"peer_memory": True, "timeout": timeout, **played, **settings}
        texts = [
            (name.replace("_", "-"), str(value).lower() if isinstance(value, bool) else str(value))
            for name, value in given.items()
        ]
        gpu = "cpu" if self.device.type == "cpu" else "amd" if torch.version.hip else "nvidia"
        if gpu != "cpu" and (lacking := _command.BUILT / "lacking.txt").exists():
            warnings.warn(lacking.read_text(), stacklevel=2)
        place = (gpu, self.device.index or 0)
        self._native = _native.Context(
            (self.rank, self.size), all_gather, place, _command.code(), texts
        )
        # A context that goes on without failed ranks has their errors for good.
        is_strict = given.get("abort_on_rank_failure", True)
        self._streams = Streams(self.device, self._native.check if is_strict else None)
        self._staging: Tensor | None = None
        _open.add(self)
        weakref.finalize(self, self._native.release).atexit = False

    @property
    def transport(self) -> str:
        """How requests travel between hosts: `direct`, `proxy` or `soft`."""
        return self._native.transport

    def zeros(self, shape: int | Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
        """A symmetric tensor, which all ranks make together. Its memory lasts until `close`."""
        sizes = [
            count("shape", it, 0, 2**40) for it in ([shape] if isinstance(shape, int) else shape)
        ]
        length = math.prod(sizes) * dtype.itemsize
        return bytes_of(self._native.alloc(max(length, 8)))[:length].view(dtype).view(sizes)

    def put(self, dest: Tensor, source: Tensor, rank: int) -> None:
        """Copies `source` here to `dest` on `rank`. Both lie in symmetric tensors."""
        self._copy("put", dest, source, rank)

    def get(self, dest: Tensor, source: Tensor, rank: int) -> None:
        """Copies `source` on `rank` to `dest` here. Both lie in symmetric tensors."""
        self._copy("get", dest, source, rank)

    def signal(self, word: Tensor, value: int, rank: int, *, add: bool = False) -> None:
        """Sets or adds to `word` on `rank`, after earlier puts. It is one symmetric int64."""
        self._on_word("signal_add" if add else "signal_set", word, value, rank)

    def wait_signal(self, word: Tensor, value: int, rank: int) -> None:
        """Makes the stream wait until `rank` has raised this rank's `word` to at least `value`."""
        self._on_word("wait", word, value, rank)

    def barrier(self) -> None:
        """Makes the stream wait until the streams of all ranks have come this far."""
        nothing = self._stage()[:0]
        self._launch("barrier", nothing, nothing)

    def all_reduce(self, tensor: Tensor) -> None:
        """Sums `tensor` of all ranks in place, with the same bits on every rank and in every run.

        Floats of 8 and 16 bits are added in float32, and rounded once.
        """
        flat = check("tensor", tensor, self.device, None).detach().view(-1)
        if tensor.is_floating_point() and tensor.dtype.itemsize == 1:
            widened = flat.float()
            self.all_reduce(widened)
            flat.copy_(widened)
            return
        operation = "all_reduce " + _summed_type(tensor)
        for part, staged in self._pieces(flat[None]):
            self._launch(operation, staged, staged)
            part.copy_(staged)

    def reduce_scatter(self, tensor: Tensor) -> Tensor:
        """The sum of `tensor[rank]` of all ranks, added as in `all_reduce`."""
        rows, done = self._rows(tensor), 0
        operation, sums = (
            "reduce_scatter " + _summed_type(tensor),
            tensor.new_empty(tensor.shape[1:]),
        )
        for _, staged in self._pieces(rows):
            self._launch(operation, staged[self.rank], staged)
            sums.view(-1)[done : done + staged.shape[1]].copy_(staged[self.rank])
            done += staged.shape[1]
        return sums

    def broadcast(self, tensor: Tensor, root: int) -> None:
        """Copies `tensor` of rank `root` to `tensor` on every rank."""
        root = count("root", root, 0, self.size - 1)
        flat = check("tensor", tensor, self.device, None).detach().view(-1)
        for part, staged in self._pieces(flat[None]):
            self._launch("broadcast", staged, staged, root)
            part.copy_(staged)

    def all_gather(self, tensor: Tensor) -> Tensor:
        """The `tensor` of every rank, stacked in the ranks' order."""
        flat = check("tensor", tensor, self.device, None).detach().view(-1)
        return self._collect("all_gather", flat[None]).view(self.size, *tensor.shape)

    def all_to_all(self, tensor: Tensor) -> Tensor:
        """The `tensor[rank]` of every rank, stacked in the ranks' order."""
        return self._collect("all_to_all", self._rows(tensor)).view(tensor.shape)

    def synchronize(self) -> None:
        """Waits for this rank's calls, and raises their first error."""
        self._native.synchronize()

    def close(self) -> None:
        """Waits for all ranks, and disconnects. Symmetric tensors stay valid as local ones."""
        self._native.close()

    def __enter__(self) -> "Context":  # noqa: PYI034 - Python 3.10 has no `Self`
        return self

    def __exit__(
        self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None
    ) -> None:
        self._native.close() if kind is None else self._native.abandon()

    def _launch(
        self, operation: str, dest: Tensor, source: Tensor, rank: int = 0, value: int = 0
    ) -> None:
        self._streams.raise_errors()
        tensors = (capsule(dest), capsule(source))
        self._native.launch(operation, tensors, (rank, value), self._streams.current())

    def _copy(self, operation: str, dest: Tensor, source: Tensor, rank: int) -> None:
        check("source", source, self.device, None)
        check("dest", dest, self.device, (source.dtype,), source.shape)
        self._launch(operation, dest, source, count("rank", rank, 0, self.size - 1))

    def _on_word(self, operation: str, word: Tensor, value: int, rank: int) -> None:
        if check("word", word, self.device, (torch.int64,)).numel() != 1:
            raise ArgumentError("word", f"it has {word.numel()} items, not one")
        rank, value = count("rank", rank, 0, self.size - 1), count("value", value, 0, 2**63 - 1)
        self._launch(operation, word, word, rank, value)

    def _stage(self) -> Tensor:
        if self._staging is None:
            self._staging = self.zeros(STAGING_BYTES, torch.uint8)
        return self._staging

    def _rows(self, tensor: Tensor) -> Tensor:
        """`tensor` as a row for each rank."""
        if check("tensor", tensor, self.device, None).shape[:1] != (self.size,):
            problem = (
                f"its shape is {tuple(tensor.shape)}, but must start with the {self.size} ranks"
            )
            raise ArgumentError("tensor", problem)
        return tensor.detach().view(self.size, tensor.numel() // self.size)

    def _collect(self, operation: str, rows: Tensor) -> Tensor:
        """The row that `operation` brings from each rank."""
        collected, done = rows.new_empty((self.size, rows.shape[1])), 0
        for _, staged in self._pieces(rows, self.size):
            width = staged.shape[1]
            parts = self._stage().view(rows.dtype)[staged.numel() :][: self.size * width]
            self._launch(operation, parts, staged)
            collected[:, done : done + width].copy_(parts.view(self.size, width))
            done += width
        return collected

    def _pieces(self, rows: Tensor, spare_rows: int = 0) -> Iterator[tuple[Tensor, Tensor]]:
        """Some columns of `rows` at a time, with a symmetric copy that has `spare_rows` after it."""
        staging = self._stage().view(rows.dtype)
        # The staging memory is written only after the context's earlier launches.
        self._streams.current()
        width = len(staging) // (len(rows) + spare_rows)
        for part in rows.split(width, dim=1) if rows.numel() else ():
            yield part, staging[: part.numel()].view(part.shape).copy_(part)

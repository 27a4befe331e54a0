"""Feature distribution smoothing, with the arguments and state dict of the original."""

import math
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from autograd_lab.fixed._host import to_device
from autograd_lab.fixed._precision import widen

from . import checks
from .buckets import describe_misfit, find_rows
from .core import calibrate, scale_and_shift
from .moments import Moments, measure, merge, merge_ranks, nothing
from .neighbours import blur, fill, window

_PRESETS: dict[str, dict[str, Any]] = {
    "imdb-wiki": {},
    "agedb": {"bucket_start": 3},
    "sts-b": {"clip": (0.5, 2.0), "fill_empty": True},
    "nyud2": {"bucket_start": 7, "clip": (0.2, 5.0)},
}
# Each table of statistics, in the original's order, and the value that it starts from.
_STATISTICS = {
    "running_mean": 0.0,
    "running_var": 1.0,
    "running_mean_last_epoch": 0.0,
    "running_var_last_epoch": 1.0,
    "smoothed_mean_last_epoch": 0.0,
    "smoothed_var_last_epoch": 1.0,
}
_COUNTERS = ("epoch", "num_samples_tracked")
_NOT_FINITE = "features contain NaN or infinity, or their statistics overflow"


class _Cache(NamedTuple):
    key: object
    sources: tuple[Tensor, ...]  # held so that no other tensor can take the ids in the key
    tables: tuple[Tensor, Tensor]


class FDS(nn.Module):
    """Feature distribution smoothing (Yang et al., "Delving into Deep Imbalanced Regression").

    Samples are sorted into buckets by label. Each sample's features are moved from its bucket's
    own mean and variance to those averaged over the neighbouring buckets. It replaces the `FDS`
    of github.com/YyzHarry/imbalanced-regression, "the original", and exchanges state dicts with it.

    In a training loop::

        features = encoder(x)
        prediction = head(fds.smooth(features, labels, epoch))   # in training only
        fds.accumulate(features, labels)
        ...                                                      # and when the epoch ends:
        fds.commit(epoch)
        fds.update_last_epoch_stats(epoch + 1)

    Features are [N, feature_dim], with labels [N] or [N, 1]. Feature maps are
    [N, feature_dim, H, W], or any number of trailing dimensions, with a label for each pixel:
    [N, H, W] or [N, 1, H, W]. It warns, once, if its first batch of labels does not fit the
    buckets: if most lie outside them, or, with no `edges`, if they have fractions and reach no
    more than a quarter of `bucket_num`.

    Args:
        feature_dim: The number of features.
        bucket_num: One more than the last bucket. By default 100, or as many as `edges` make.
        bucket_start: The first bucket. Labels beyond either end join the bucket at that end.
        start_update: The first epoch whose statistics are kept. They are taken as they are,
            with no momentum.
        start_smooth: The first epoch in which `smooth` does anything.
        kernel: How neighbours are weighted: "gaussian", "triang" or "laplace".
        ks: How many buckets are averaged, counting the middle one. It must be odd.
        sigma: The width of the gaussian or laplace kernel, in buckets.
        momentum: The weight of the old statistics in an update. None weights old and new by
            their numbers of samples.
        edges: Increasing label values; bucket i runs from `edges[i]` up to, but not including,
            `edges[i + 1]`. By default a label's bucket is its integer part.
        clip: The least and greatest factor by which a variance may be changed.
        fill_empty: Whether an update gives each bucket that got no samples the mean of the two
            beside it. Otherwise it keeps what it had, at first a mean of 0 and a variance of 1.
        sync: Whether an update merges the samples of all ranks when `torch.distributed` is
            initialised. Every rank must then make every update.
        device: Where the buffers live.
        dtype: The dtype of the statistics. The two counters are never narrower than float32.
            In place of float16, which ends at 65,504, the variances are float32 too.

    Given equal buffers and inputs, `smooth` and an update match the original's, apart from the
    differences below. The first two mean that a whole training run will differ.

    - `smooth` returns a new tensor. The original overwrites its input, so a model that also
      returns those features collects statistics of features that are already smoothed.
    - `update_last_epoch_stats` copies the running statistics. The original aliases them, which
      puts `running_*_last_epoch` one update ahead of `smoothed_*_last_epoch`.
    - Statistics are always detached, and an update replaces buffers instead of writing to them.
    - `update_last_epoch_stats` still works after a skipped epoch.
    - An outlier always joins an end bucket, and fractional labels share their bucket. In the
      imdb-wiki and agedb copies, an outlier is ignored unless the end label is in the same call,
      and each fractional label makes an update of its own.
    - A feature with no variance passes through alone. On a torch with boolean masks, the sts-b
      and nyud2 copies pass its whole bucket through.
    - Labels are compared with `edges` in their own precision, at least float32. The nyud2 copy
      multiplies by ten instead, which can round the float just below an edge up to it.
    - A NaN label, and statistics of features that are not finite, are refused.
    - The window is computed in float64, on the host. There is no `kernel_window` on CUDA.

    `smooth` caches what it derives from the buffers, and notices when one is replaced or written
    to. Like autograd, it cannot see a write through `.data` or NumPy.

    On CUDA, statistics repeat bit for bit only under `torch.use_deterministic_algorithms(True)`.
    """

    epoch: Tensor
    running_mean: Tensor
    running_var: Tensor
    running_mean_last_epoch: Tensor
    running_var_last_epoch: Tensor
    smoothed_mean_last_epoch: Tensor
    smoothed_var_last_epoch: Tensor
    num_samples_tracked: Tensor

    def __init__(
        self,
        feature_dim: int,
        bucket_num: int | None = None,
        bucket_start: int = 0,
        start_update: int = 0,
        start_smooth: int = 1,
        kernel: str = "gaussian",
        ks: int = 5,
        sigma: float = 2,
        momentum: float | None = 0.9,
        *,
        edges: Iterable[float] | None = None,
        clip: tuple[float, float] = (0.1, 10.0),
        fill_empty: bool = False,
        sync: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.edges = None if edges is None else checks.checked_edges(edges, bucket_num)
        if bucket_num is None:
            bucket_num = 100 if self.edges is None else len(self.edges) - 1
        checks.check_sizes(feature_dim, bucket_num, bucket_start)
        checks.check_kernel(kernel, ks, sigma)
        checks.check_rates(momentum, clip)
        self.feature_dim = feature_dim
        self.bucket_num = bucket_num
        self.bucket_start = bucket_start
        self.start_update = start_update
        self.start_smooth = start_smooth
        self.momentum = momentum
        self.clip = (float(clip[0]), float(clip[1]))
        self.fill_empty = fill_empty
        self.sync = sync
        self._window = window(kernel, ks, sigma)
        # Not a buffer: DistributedDataParallel would overwrite each rank's with the first's.
        self._pending: Moments | None = None
        self._left_out: Tensor | None = None  # whether a batch since `commit` was not finite
        self._cache: _Cache | None = None
        self._checked = {"labels": False}  # in a dict, which DataParallel's replicas share

        table = torch.empty(bucket_num - bucket_start, feature_dim, device=device, dtype=dtype)
        counts = widen(table.new_zeros(len(table)))
        self.register_buffer("epoch", counts.new_full((1,), start_update))
        for name, value in _STATISTICS.items():
            dtype = _safe_dtype(name, table.dtype)
            self.register_buffer(name, torch.full_like(table, value, dtype=dtype))
        self.register_buffer("num_samples_tracked", counts)

    @classmethod
    def preset(cls, name: str, feature_dim: int, **overrides: Any) -> "FDS":
        """Build the FDS of one of the original's four copies, with that class's defaults.

        Args:
            name: "imdb-wiki" or "agedb" (ages), "sts-b" (equal bins on [0, 5]) or "nyud2"
                (depths, in bins of 0.1).
            feature_dim: The number of features.
            **overrides: Any other arguments of `FDS`.
        """
        if name not in _PRESETS:
            raise ValueError(f"name must be one of {tuple(_PRESETS)}, got {name!r}")
        options = _PRESETS[name] | overrides
        if name == "sts-b" and "edges" not in options:
            count = options.get("bucket_num") or 50
            options["edges"] = [5 * i / count for i in range(count + 1)]
        if name == "nyud2" and "edges" not in options:
            count = options.get("bucket_num") or 100
            options["edges"] = [i / 10 for i in range(count + 1)]
        return cls(feature_dim, **options)

    def smooth(self, features: Tensor, labels: Tensor, epoch: int) -> Tensor:
        """Return smoothed features, with the same shape and dtype. Do not detach the input.

        Before `start_smooth` it returns `features` itself. Like the original it ignores
        `eval()`: leave the call out when predicting, as it would give the labels away.
        """
        buckets = self._buckets(features, labels)
        if features.device != (device := self.running_mean.device):
            raise ValueError(f"features are on {features.device}, but this FDS is on {device}")
        if epoch < self.start_smooth:
            return features
        smoothed = calibrate(features.movedim(1, -1), buckets, *self._tables())
        return smoothed.movedim(-1, 1).to(features.dtype)

    def forward(self, features: Tensor, labels: Tensor, epoch: int) -> Tensor:
        """The same as `smooth`."""
        return self.smooth(features, labels, epoch)

    def update_running_stats(self, features: Tensor, labels: Tensor, epoch: int) -> None:
        """Fold these samples into the running statistics: `accumulate`, then `commit`."""
        self._accumulate(features, labels, wait=True)
        self.commit(epoch)

    def accumulate(self, features: Tensor, labels: Tensor) -> None:
        """Set a batch's statistics aside for `commit`.

        They are not part of the state dict, which has the original's keys, so `state_dict` warns
        until they are committed.

        The features may be on any device, such as a whole epoch's on the CPU. A batch that is
        not finite is left out. On the CPU that raises. On a GPU, `commit` warns of it instead,
        so that no batch waits for the device.
        """
        self._accumulate(features, labels, wait=self.running_mean.is_cpu)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def commit(self, epoch: int) -> None:
        """Fold all accumulated batches into the running statistics, as one update.

        They are dropped instead if `epoch` is before `start_update`, or before the last epoch
        given to `update_last_epoch_stats`.
        """
        flags = [epoch < self.epoch[0], *([] if self._left_out is None else [self._left_out])]
        too_early, *left_out = torch.stack(flags).tolist()  # one read for both
        self._left_out = None
        if any(left_out):
            warnings.warn(f"FDS left out one or more batches: their {_NOT_FINITE}", stacklevel=3)
        moments, self._pending = self._pending, None
        if too_early:
            return
        mean, var = widen(self.running_mean), widen(self.running_var)
        if moments is None:
            moments = nothing(like=mean)
        if self.sync:
            moments = merge_ranks(moments)

        count, new_mean, squares = (tensor.to(mean.dtype) for tensor in moments)
        del moments  # each table is let go once used, which keeps the peak at three
        tracked = self.num_samples_tracked[:, None] + count
        if epoch == self.start_update:
            weight = count.sign()
        elif self.momentum is None:
            weight = count / tracked.clamp(min=1)
        else:
            weight = count.sign() * (1 - self.momentum)
        mean = mean.lerp(new_mean, weight)
        del new_mean
        # The variance is unbiased, and 0 for a single sample.
        var = (var * (1 - weight)).addcmul_(squares, weight / (count - 1).clamp(min=1))
        if self.fill_empty:
            empty = (count == 0) & count.any()
            mean, var = fill(mean, empty), fill(var, empty)
        self._replace(running_mean=mean, running_var=var, num_samples_tracked=tracked[:, 0])

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def update_last_epoch_stats(self, epoch: int) -> None:
        """Have `smooth` use the running statistics as they are now, if `epoch` is a new one."""
        if epoch > self.epoch:
            self._replace(
                epoch=torch.zeros_like(self.epoch) + epoch,
                running_mean_last_epoch=self.running_mean.clone(),
                running_var_last_epoch=self.running_var.clone(),
                smoothed_mean_last_epoch=blur(widen(self.running_mean), self._window),
                smoothed_var_last_epoch=blur(widen(self.running_var), self._window),
            )

    def reset(self) -> None:
        """Forget all statistics, accumulated ones too. Like the original, keep `epoch`."""
        self._pending = self._left_out = None
        for name, value in (*_STATISTICS.items(), ("num_samples_tracked", 0.0)):
            self._replace(**{name: torch.full_like(self.get_buffer(name), value)})

    def extra_repr(self) -> str:
        return f"{self.feature_dim}, bucket_num={self.bucket_num}, bucket_start={self.bucket_start}"

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _accumulate(self, features: Tensor, labels: Tensor, *, wait: bool) -> None:
        buckets = self._buckets(features, labels).flatten()
        rows = features.detach().movedim(1, -1).reshape(-1, self.feature_dim)
        if not len(rows):
            return
        moments = measure(rows, buckets, like=widen(self.running_mean))
        if self._pending is not None:
            moments = merge(self._pending, moments)
        finite = moments.squares.max() < math.inf
        if self.running_mean.dtype == torch.float16:
            finite &= moments.mean.abs().max() <= torch.finfo(torch.float16).max
        if not wait:
            before = nothing(like=moments.mean) if self._pending is None else self._pending
            moments = Moments(*(a.where(finite, b) for a, b in zip(moments, before, strict=True)))
            self._left_out = ~finite if self._left_out is None else self._left_out | ~finite
        elif not finite:
            raise ValueError(_NOT_FINITE)
        self._pending = moments

    def _buckets(self, features: Tensor, labels: Tensor) -> Tensor:
        """Check a batch, and return the row of the statistics that each label belongs to."""
        labels = checks.checked_labels(features, labels, self.feature_dim)
        self._check_fit_once(labels)
        # The labels stay where they are, as the features' device may not have their dtype.
        rows = find_rows(labels, self.edges, self.bucket_start, self.bucket_num)
        return to_device(rows, features.device)

    def _check_fit_once(self, labels: Tensor) -> None:
        if torch.compiler.is_compiling() or self._checked["labels"]:
            return
        if labels.numel() >= 4 and not labels.is_meta:  # fewer say too little about their scale
            self._checked["labels"] = True
            if misfit := describe_misfit(labels, self.edges, self.bucket_start, self.bucket_num):
                warnings.warn(misfit, stacklevel=4)

    def _tables(self) -> tuple[Tensor, Tensor]:
        """Return the scale and shift of each bucket, recomputed only when a buffer has changed."""
        sources = (
            self.running_mean_last_epoch,
            self.running_var_last_epoch,
            self.smoothed_mean_last_epoch,
            self.smoothed_var_last_epoch,
        )

        def compute() -> tuple[Tensor, Tensor]:
            mean, var, smoothed_mean, smoothed_var = (widen(t.detach()) for t in sources)
            return scale_and_shift(mean, var, smoothed_mean, smoothed_var, self.clip)

        # Neither a compiled graph nor an inference tensor has a version counter to watch.
        if torch.compiler.is_compiling() or any(t.is_inference() for t in sources):
            return compute()
        key = (self.clip, [(id(t), t._version) for t in sources])
        if self._cache is None or self._cache.key != key:
            self._cache = _Cache(key, sources, compute())
        return self._cache.tables

    def _replace(self, **buffers: Tensor) -> None:
        """Bind buffers to new tensors, so that nothing which a graph has saved is written to."""
        # A buffer made in inference mode could not be loaded into afterwards.
        with torch.inference_mode(False):
            for name, value in buffers.items():
                dtype = _safe_dtype(name, self.get_buffer(name).dtype)
                setattr(self, name, value.detach().to(dtype, copy=value.is_inference()))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "FDS":
        buffers = dict(self.named_buffers(recurse=False, remove_duplicate=False))
        super()._apply(fn, recurse)
        for name, before in buffers.items():
            after = self.get_buffer(name)
            if (dtype := _safe_dtype(name, after.dtype)) != after.dtype:
                setattr(self, name, before.to(after.device, dtype))
        if self._pending is not None:
            count, mean, squares = self._pending
            like = widen(self.running_mean)
            self._pending = Moments(count.to(like.device), mean.to(like), squares.to(like))
        if self._left_out is not None:
            self._left_out = self._left_out.to(self.epoch.device)
        self._cache = None
        return self

    def _save_to_state_dict(self, *args: Any, **kwargs: Any) -> None:
        if self._pending is not None:
            warnings.warn(
                "This state dict leaves out the samples that FDS has accumulated since its last "
                "commit. Call commit(epoch) first, or pickle the whole module.",
                stacklevel=3,
            )
        super()._save_to_state_dict(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_cache": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A module pickled by version 0.1.0 has neither.
        super().__setstate__({"_left_out": None, "_checked": {"labels": False}, **state})


def _safe_dtype(name: str, dtype: torch.dtype) -> torch.dtype:
    """The dtype in which to keep a buffer, when the module's is `dtype`."""
    miscounts = name in _COUNTERS and dtype.itemsize < 4  # bfloat16 cannot count past 256
    overflows = "_var" in name and dtype == torch.float16  # at a standard deviation of 256
    return torch.float32 if miscounts or overflows else dtype

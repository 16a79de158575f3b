"""Each module of release 0.1.0 that is gone, and the modules that now hold its names."""

MOVED: dict[str, tuple[str, ...]] = {
    "shards.reading.dataset": ("shards.dataset",),
    "shards.reading.hold": ("shards.writing.hold",),
    "stream.feed.workers": ("stream.delivery.workers",),
    "stream.timing": ("tools.profiling",),
    "stream.tokenizers.passes": ("stream.passes",),
    "stream.tokenizers.positions": ("shards.model.positions",),
    "stream.tokenizers.saved": ("shards.storage.saved",),
    "stream.training": (),
    "stream.training.shared_epoch": ("stream.delivery.shared_epoch",),
    "stream.training.state": ("stream.checkpoint.state",),
    "stream.training.topology": ("stream.delivery.topology",),
    "stream.transforms.sphere": ("shards.model.sphere",),
}

"""Programs whose results release 0.1.0 fixed. `pinned/digests.json` has a digest for each.

Only the public names of that release appear here, so this file runs under it unchanged.
"""

import hashlib
import json
from collections.abc import Mapping
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from trajfeed import stream as tf
from trajfeed.shards import Dataset, TrajectoryBatch, build, describe, open_dataset, write

PINNED = Path(__file__).with_name("pinned")


def digest(value, rounded=False):
    """Of every name, type, shape and bit. `rounded` is for floats from the platform's libm."""
    state = hashlib.sha256()

    def add(item):
        if isinstance(item, TrajectoryBatch):
            names = (*item.point_columns, *item.trajectory_columns)
            add([item.index, item.valid, item.offsets, {name: item[name] for name in names}])
        elif isinstance(item, torch.Tensor):
            add(item.numpy())
        elif isinstance(item, np.ndarray) and item.dtype != object:
            state.update(f"{item.dtype} {item.shape}".encode())
            if item.dtype.kind == "f":
                item = np.where(np.isnan(item), -777, item).astype("f4" if rounded else item.dtype)
            state.update(item.tobytes())
        elif isinstance(item, Mapping):
            add(list(item.items()))
        elif isinstance(item, list | tuple | np.ndarray):
            state.update(f"[{len(item)}".encode())
            for part in item:
                add(part)
        else:
            state.update(f"{item},".encode())

    add(value)
    return state.hexdigest()[:24]


@cache
def trips(format="parquet"):
    return open_dataset(PINNED / format)


@cache
def grid(cold="unk"):
    return tf.GridTokenizer.build(trips(), cell_size=200, min_count=2, cold=cold)


@cache
def places():
    return tf.LocSeqTokenizer.build(trips(), min_count=2)


def users():
    return tf.LocSeqTokenizer.build(trips(), column="entity_id", specials=False)


def untouched(batch):
    return batch


def centred_on_batch(batch):
    return batch.with_columns(lon=batch["lon"] - batch["lon"].min() - 8.65)


def jittered(batch):
    noise = [batch.rng(row).integers(0, 9, n) for row, n in enumerate(batch.lengths)]
    return batch.with_columns(lat=batch["lat"] + np.concatenate(noise) / 8192)


def reversed_rows(batch):
    return batch.take(np.arange(len(batch))[::-1])


def share_of_longest(lengths):
    return 0.5 * lengths / lengths.max()


class OwnDownsample(tf.Downsample):
    pass


class OwnTokenize(tf.Tokenize):
    pass


class OwnT2Vec(tf.T2VecCollate):
    pass


class CountingCrop(tf.Crop):
    def __call__(self, batch):
        return super().__call__(batch).with_trajectory_columns(mates=[len(batch)] * len(batch))


class HookedStride(tf.Stride):
    def _apply(self, batch):
        return centred_on_batch(super()._apply(batch))


class WithFares(tf.T2VecCollate):
    def __call__(self, batch):
        result = super().__call__(batch)
        result["fare"] = torch.tensor(batch["fare"])
        return result


class HookedPad(tf.PadCollate):
    def _collate(self, batch):
        result = super()._collate(batch)
        result["fares"] = float(batch["fare"].sum())
        return result


BATCHING = {
    "size": {"batch_size": 16},
    "size, one window": {"batch_size": 16, "window_points": 4_000_000},
    "size, unbucketed": {"batch_size": 16, "bucket": False},
    "size, unshuffled": {"batch_size": 16, "shuffle": False},
    "size, stored order": {"batch_size": 16, "shuffle": False, "bucket": False},
    "size, drop_last": {"batch_size": 16, "drop_last": True},
    "size, fillers": {"batch_size": 1},
    "points": {"max_points": 64},
    "points, one window": {"max_points": 200, "window_points": 4_000_000},
    "points, unshuffled": {"max_points": 64, "shuffle": False},
    "points and size": {"max_points": 200, "batch_size": 12},
    "points, planned": {"max_points": 100, "planned_length": lambda n: min(n, 20) + 2},
}

TRANSFORMS = {
    "Bin": lambda: tf.Bin("speed", 7, 0.01, 30.3),
    "Calendar": lambda: tf.Calendar("Europe/Lisbon"),
    "Crop": lambda: tf.Crop([0.5, 0.8], 12),
    "Crop, tail": lambda: tf.Crop(max_length=5, where="tail"),
    "Deltas": lambda: tf.Deltas(),
    "Deltas, next": lambda: tf.Deltas("next", unit="mercator"),
    "Distort": lambda: tf.Distort(0.5),
    "Distort, mercator": lambda: tf.Distort([0.2, 0.6], 80, unit="mercator"),
    "Distort, gaussian": lambda: tf.Distort(0.5, 30, "gaussian"),
    "Downsample": lambda: tf.Downsample([0.1, 0.6]),
    "Downsample, exact": lambda: tf.Downsample(0.4, exact=True, keep_ends=False),
    "Downsample, by batch-mates": lambda: tf.Downsample(share_of_longest),
    "Mask": lambda: tf.Mask(0.3),
    "Mask, spans": lambda: tf.Mask(0.3, span=3),
    "Mask, exact spans": lambda: tf.Mask(0.3, span=2, exact=True),
    "OneOf": lambda: tf.OneOf([tf.Crop(0.5), [tf.Mask(0.2), tf.Stride(2)], None], [2, 1, 1]),
    "OneOf, function": lambda: tf.OneOf([centred_on_batch, tf.Downsample(0.5)]),
    "Project": lambda: tf.Project(),
    "Resample, points": lambda: tf.Resample(9),
    "Resample, interval": lambda: tf.Resample(interval=20),
    "Reseed": lambda: tf.Reseed(3),
    "Scale": lambda: tf.Scale("lat", mean=41.1, std=0.02),
    "Simplify": lambda: tf.Simplify(25),
    "Simplify, mercator": lambda: tf.Simplify(25, unit="mercator"),
    "Stride": lambda: tf.Stride(3, 1),
    "Tokenize": lambda: tf.Tokenize(grid()),
    "Tokenize, places": lambda: tf.Tokenize(places(), "token"),
    "function of batch-mates": lambda: [tf.Downsample(0.2), centred_on_batch],
    "function with rng": lambda: [jittered, jittered],
    "function that reorders": lambda: reversed_rows,
    "empty subclasses": lambda: [OwnDownsample(0.3), OwnTokenize(grid())],
    "subclass with __call__": lambda: CountingCrop(0.7),
    "subclass with _apply": lambda: HookedStride(2),
}
FROM_LIBM = ("Deltas", "Project", "Distort, gaussian")


def composed():
    noisy = [
        tf.Downsample([0, 0.2, 0.4, 0.5, 0.6]),
        tf.Distort([0, 0.2, 0.4, 0.6], 50, unit="mercator"),
        tf.Tokenize(grid()),
    ]
    return tf.ViewsCollate(noisy, [tf.Tokenize(grid())], collate=tf.PadCollate(["token"]))


COLLATES = {
    "Pad": lambda: tf.PadCollate(),
    "Pad, named": lambda: tf.PadCollate(["lon", "loc", "id", "fare"], dtype=torch.float32),
    "Pad, tokens": lambda: tf.PadCollate(
        ["token", "time"], transform=tf.Tokenize(grid()), multiple=8, add_bos=True, add_eos=True
    ),
    "Pad, length": lambda: tf.PadCollate(transform=tf.Crop(max_length=10), length=10),
    "Pack": lambda: tf.PackCollate(transform=tf.Downsample(0.3)),
    "T2Vec": lambda: tf.T2VecCollate(grid()),
    "T2Vec, nearest": lambda: tf.T2VecCollate(grid("nearest")),
    "T2Vec, views": lambda: tf.T2VecCollate(grid(), 3, columns=["entity_id"]),
    "T2Vec, point columns": lambda: tf.T2VecCollate(grid(), columns=["time", "lon"]),
    "T2Vec, empty subclass": lambda: OwnT2Vec(grid()),
    "T2Vec, subclass with __call__": lambda: WithFares(grid()),
    "Pad, subclass with _collate": lambda: HookedPad(["lon"]),
    "Tuler": lambda: tf.TulerCollate(places(), users(), columns=["time"]),
    "Masked": lambda: tf.MaskedCollate(grid(), [0.1, 0.4], add_bos=True, add_eos=True),
    "Masked, spans": lambda: tf.MaskedCollate(places(), transform=tf.Mask(0.3, span=2)),
    "NextLocation": lambda: tf.NextLocationCollate(places(), columns=["time"]),
    "NextLocation, bos": lambda: tf.NextLocationCollate(grid(), add_bos=True),
    "NextLocation, both": lambda: tf.NextLocationCollate(grid(), add_bos=True, add_eos=True),
    "Views": composed,
    "Views, functions": lambda: tf.ViewsCollate(
        reversed_rows, [centred_on_batch, tf.Mask(0.5)], collate=untouched, columns=["lat", "id"]
    ),
    "function": lambda: untouched,
}


def loader(source=None, rank=0, world_size=1, options=None, **settings):
    settings = {"window_points": 900, "seed": 11, "collate": untouched, **settings}
    source = trips() if source is None else source
    stream = tf.TrajectoryStream(source, rank=rank, world_size=world_size, **settings)
    return tf.StreamLoader(stream, **(options or {}))


def two_epochs(world_size=1, **settings):
    loaders = [loader(None, rank, world_size, **settings) for rank in range(world_size)]
    return [[len(each), *each] for _ in range(2) for each in loaders]


def resumed(world_sizes, **settings):
    """Three steps on each world size in turn, and on the last the rest and another epoch."""
    batches, state = [], None
    for number, world_size in enumerate(world_sizes, 1):
        for rank in range(world_size):
            each = loader(None, rank, world_size, collate=tf.T2VecCollate(grid()), **settings)
            if state:
                each.load_state_dict(json.loads(state))
            batches += [len(each), *(islice(each, 3) if number < len(world_sizes) else each)]
            batches += [each.epoch, each.step, *(each if number == len(world_sizes) else ())]
        state = json.dumps(each.state_dict())
    return batches


def stream_cases():
    """Name to a function of the loader's options, which gives the digest."""
    cases = {}

    def add(name, run, rounded=False, **settings):
        def case(options=None):
            made = {k: v() if k in ("transform", "collate") else v for k, v in settings.items()}
            return digest(run(options=options, **made), rounded)

        cases[name] = case

    def of_format(format, **settings):
        held = {"loaded": trips().load, "items": lambda: Dataset.from_items(trips())}
        return list(loader(held[format]() if format in held else trips(format), **settings))

    for format in ("parquet", "arrow", "tar", "loaded", "items"):
        add(f"format: {format}", of_format, format=format, max_points=200)
    for name, batching in BATCHING.items():
        for size in (1, 2, 3, 7):
            settings = {"transform": lambda: tf.Downsample(0.3), "collate": tf.PadCollate}
            add(
                f"batching: {name}, {size} ranks",
                two_epochs,
                world_size=size,
                **batching,
                **settings,
            )
    for name, make in TRANSFORMS.items():
        rounded = name.startswith(FROM_LIBM)
        chain = lambda make=make: [make(), tf.Downsample(0.1)]  # noqa: E731
        add(f"transform: {name}", two_epochs, rounded, batch_size=16, transform=chain)
    for name, make in COLLATES.items():
        add(f"collate: {name}", two_epochs, batch_size=16, collate=make)
        after = {"transform": lambda: tf.Crop(0.9), "collate": make}
        add(f"collate: {name}, after a crop", two_epochs, world_size=2, max_points=150, **after)
    for name in ("size", "size, drop_last", "points", "points, one window"):
        for sizes in ((1, 1), (2, 2), (3, 2), (2, 3, 1), (1, 2, 4)):
            add(f"resume: {name}, on {sizes}", resumed, world_sizes=sizes, **BATCHING[name])
    return cases


def stored(url):
    """The rows of each split in stored order, as blocks."""
    return [
        [split, [table.to_pylist() for table in open_dataset(url, split).tables()]]
        for split in describe(url)["splits"]
    ]


def written(url, **settings):
    table = pa.concat_tables(trips().tables())
    write(table, url, block_points=500, **settings)
    return stored(url)


BUILDS = {
    "porto": ("porto/train_1k.csv", {"min_length": 20, "split": "train=0.9,val=0.1"}),
    "porto, unshuffled": ("porto/train_1k.csv", {"shuffle": False, "keep": "CALL_TYPE"}),
    "gowalla": (
        "gowalla/checkins_10k.txt",
        {"segment": "day", "split": "train=0.8,test=0.2", "split_by": "entity-time"},
    ),
    "ais": ("ais/new_york_harbor.csv", {"dedupe": True, "keep": "SOG,VesselType", "seed": 5}),
    "bus": ("bus/liverpool_route14.csv", {"id": "trip_id", "entity": "vehicle_id"}),
    "storms": ("ibtracs/south_atlantic.csv", {}),
    "hotel": ("pedestrians/biwi_hotel.txt", {"layout": "eth-ucy"}),
    "gpx": ("gpx/korita-zbevnica.gpx", {}),
    "wkt": ("wkt/triplegs.csv", {}),
}


def built(name, data, url):
    file, flags = BUILDS[name]
    build(data / file, url, block_points=2000, **flags)
    return stored(url)


def picklable():
    """What a trainer may have put in a checkpoint, each with a call that shows its behaviour."""
    own = ("function", "subclass", "batch-mates")
    steps = {**TRANSFORMS, **{f"{name} collate": make for name, make in COLLATES.items()}}
    return {name: make() for name, make in steps.items() if not any(w in name for w in own)}


def behaviour(name, step):
    batch = trips().__getitems__(range(40)).with_keys(5, 1)
    return digest(step(batch), name.startswith(FROM_LIBM))

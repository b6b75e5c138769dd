"""tf.data's pipelines: what is in one, and the advice for it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any

from ipygpu.display import words
from ipygpu.findings import Evidence, Fix
from ipygpu.frameworks.base.loaders import InputAdvice, Loader, SlowInput
from ipygpu.frameworks.base.profiler import Marks
from ipygpu.system.introspection import is_a, name_of, peek

MODULE = "tensorflow.python.data.ops.dataset_ops"
_MAP, _PYTHON_MAP, _PARALLEL_MAP = "map", "map with Python", "parallel map"
_PREFETCH, _CACHE, _GENERATOR = "prefetch", "cache", "generator"
_BY_CLASS = {
    "MapDataset": _MAP,
    "ParallelMapDataset": _PARALLEL_MAP,
    "PrefetchDataset": _PREFETCH,
    "CacheDataset": _CACHE,
}
_IN_PARALLEL = "num_parallel_calls=tf.data.AUTOTUNE"
_MOST_STAGES = 200
_TRANSFORMATIONS = re.compile(
    "apply|(padded_|ragged_|un|re)?batch|bucket_by_sequence_length|cache|concatenate|enumerate|filter|(flat_)?map"
    "|ignore_errors|interleave|prefetch|repeat|shard|shuffle|skip|take|take_while|window|with_options"
)
_COMBINATIONS = ("zip", "concatenate", "sample_from_datasets", "choose_from_datasets")


def describe(dataset: Any, marks: Marks) -> Loader | None:
    dataset_class: Any = peek(MODULE, "DatasetV2")
    if dataset_class is None or not is_a(dataset, dataset_class):
        return None
    stages = [dataset]
    for stage in stages:
        if len(stages) < _MOST_STAGES:
            stages += stage._inputs()
    features = sorted({feature for stage in stages for feature in _features(stage)})
    return Loader("tensorflow", "tf.data", marks.name_of(dataset), features=features, batch_size=_batch_size(stages))


def _kind(stage: object) -> str:
    return name_of(type(stage)).lstrip("_")


def _features(stage: Any) -> Iterator[str]:
    kind = _kind(stage)
    if kind in ("MapDataset", "FlatMapDataset"):
        op_types = {op.type for op in stage._map_func.function.graph.get_operations()}
        if "GeneratorDataset" in op_types:
            yield _GENERATOR
        if kind == "MapDataset" and any("PyFunc" in op_type for op_type in op_types):
            yield _PYTHON_MAP
    if kind in _BY_CLASS:
        yield _BY_CLASS[kind]


def _batch_size(stages: list[Any]) -> int | None:
    """It is known only if one stage makes batches, and nothing after that stage regroups them."""
    batching = [index for index, stage in enumerate(stages) if "batch" in _kind(stage).lower()]
    if len(batching) != 1 or any(
        re.search("FlatMap|Interleave|Window", _kind(stage)) for stage in stages[: batching[0]]
    ):
        return None
    size: Any = getattr(stages[batching[0]], "_batch_size", None)
    return int(size) if hasattr(size, "numpy") else None


def advise(slow: SlowInput) -> InputAdvice:
    loader = slow.loader
    features = loader.features if loader else []
    # tf.data adds prefetching and parallel maps by itself where it can, so the trace says what really ran.
    stages = {name.rpartition("::")[2] for name in slow.op_names if name.startswith("Iterator::")}
    if not (loader or stages):
        return InputAdvice()
    done = [feature for feature in (_PARALLEL_MAP, _PREFETCH, _CACHE) if feature in features]
    evidence = [Evidence("pipeline", f"it already has {words.listing(f'a {name}' for name in done)}")] if done else []
    is_serial = _PYTHON_MAP in features if loader and slow.is_in_users_code else "Map" in stages
    if slow.is_plain_python:
        evidence.append(Evidence("pipeline", "that line is plain Python, which runs on only one thread at a time"))
    elif is_serial and (loader is None or _MAP in features):
        evidence.append(Evidence("pipeline", "a map handles one element at a time"))
        return InputAdvice(tuple(evidence), _parallel_map(loader))
    elif _GENERATOR in features:
        evidence.append(Evidence("pipeline", "it starts from a generator, which makes one element at a time"))
    if loader and slow.epochs > 1 and _CACHE not in features:
        text = (
            f"The same work is done in each of {slow.epochs} epochs. If it has no randomness and its results fit in "
            "memory, add .cache() after the slow stage, and before any shuffle."
        )
        return InputAdvice(tuple(evidence), Fix(text))
    return InputAdvice(tuple(evidence))


def _parallel_map(loader: Loader | None) -> Fix:
    text = f"Pass {_IN_PARALLEL} to the slow map, so that it prepares several elements at once."
    if loader and loader.definition and (changed := _with_parallel_maps(loader.definition)):
        return Fix(f"{text} This makes `{loader.variable}` again in that way:", ("import tensorflow as tf", changed))
    return Fix(text)


def _with_parallel_maps(statement: str) -> str | None:
    """None if the statement has no serial map."""
    try:
        [assignment] = ast.parse(statement).body
    except (SyntaxError, ValueError):
        return None
    maps = _maps(assignment.value) if isinstance(assignment, ast.Assign) else ()
    serial = [call for call in maps if len(call.args) == 1 and not call.keywords]
    for call in serial:
        call.keywords.append(ast.keyword("num_parallel_calls", ast.parse("tf.data.AUTOTUNE", mode="eval").body))
    return ast.unparse(assignment) if serial else None


def _maps(dataset: ast.expr) -> Iterator[ast.Call]:
    """It follows only what must be a dataset, because pandas and Hugging Face's datasets have a `map` too."""
    match dataset:
        case ast.Tuple(elts=parts) | ast.List(elts=parts) | ast.Dict(values=parts):
            for part in parts:
                yield from _maps(part)
        case ast.Call(func=ast.Attribute(value=source, attr=method), args=arguments):
            if method == "map":
                yield dataset
            if _TRANSFORMATIONS.fullmatch(method):
                yield from _maps(source)
            if method in _COMBINATIONS:
                yield from _maps(ast.Tuple(arguments))

"""Writes a Spec as GGUF, whole or in shards, a megabyte at a time."""

import hashlib
import math
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from gguf import GGUFValueType, GGUFWriter

from .metadata import list_metadata
from .spec import Spec
from .tensors import Tensor, list_tensors
from .values import random_values, type_id

DEFAULT_ALIGNMENT = 32
SCALAR_TYPES = {
    int: GGUFValueType.UINT32,
    np.uint16: GGUFValueType.UINT16,
    np.int32: GGUFValueType.INT32,
    np.uint64: GGUFValueType.UINT64,
}


def write_header(path: Path, spec: Spec, keys: dict[str, object], tensors: list[Tensor]) -> None:
    writer = GGUFWriter(path, spec.arch)
    writer.kv_data[0].clear()  # later shards do not name the architecture
    if spec.alignment != DEFAULT_ALIGNMENT:
        writer.add_custom_alignment(spec.alignment)
    for key, value in keys.items():
        if isinstance(value, np.ndarray):  # a list of ints would be written as 32-bit
            element = SCALAR_TYPES[value.dtype.type]
            writer.add_key_value(key, value.tolist(), GGUFValueType.ARRAY, element)
            continue
        value_type = SCALAR_TYPES.get(type(value))
        writer.add_key_value(key, value, value_type or GGUFValueType.get_type(value))
    for tensor in tensors:
        stored = type_id(tensor.type)
        writer.add_tensor_info(tensor.name, tensor.shape, np.dtype("f4"), tensor.n_bytes, stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()


def contents(spec: Spec, tensor: Tensor, type_name: str) -> Iterator[bytes]:
    parts = tensor.parts or ((tensor.name, 1),)
    n = math.prod(tensor.shape) // len(parts)
    for name, gain in parts:
        key, mean, std = f"{spec.seed} {name}", gain * tensor.mean, gain * tensor.std
        yield from random_values(key, type_name, n, mean, std)


def write_shard(path: Path, spec: Spec, keys: dict[str, object], tensors: list[Tensor]) -> None:
    write_header(path, spec, keys, tensors)
    with path.open("r+b") as file:
        file.seek(4)
        file.write(spec.version.to_bytes(4, "little"))  # v2 and v3 differ in nothing else
        file.seek(0, os.SEEK_END)
        for tensor in tensors:
            file.write(bytes(-file.tell() % spec.alignment))
            if spec.sparse_file and len(tensor.shape) > 1:
                file.seek(tensor.n_bytes, os.SEEK_CUR)
                continue
            for member in tensor.members or (tensor,):
                file.writelines(contents(spec, member, tensor.type))
        file.write(bytes(-file.tell() % spec.alignment))
        file.truncate()  # which extends it over a last hole


def shard_paths(spec: Spec, path: Path) -> list[Path]:
    if spec.n_shards == 1:
        return [path]
    n = spec.n_shards
    return [path.with_stem(f"{path.stem}-{i + 1:05}-of-{n:05}") for i in range(n)]


def write_model(spec: Spec, path: Path) -> list[Path]:
    """Returns the files written: `path` itself, or shards named after it."""
    tensors, paths = list_tensors(spec), shard_paths(spec, path)
    for i, shard in enumerate(paths):
        keys = list_metadata(spec) if i == 0 else {}
        if len(paths) > 1:
            keys["split.no"] = np.uint16(i)
            keys["split.count"] = np.uint16(len(paths))
            keys["split.tensors.count"] = np.int32(len(tensors))
        first, end = (len(tensors) * k // len(paths) for k in (i, i + 1))
        write_shard(shard, spec, keys, tensors[first:end])
    return paths


def cached_path(spec: Spec, cache: Path) -> Path:
    """Where `cached_model` keeps it, in a folder of its own. Shards are named after this path."""
    digest = hashlib.sha256(repr(spec).encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    name = f"{spec.arch}-{spec.width}x{spec.n_layers}-{spec.type}"
    return cache / f"{name}-{digest.hexdigest()[:12]}" / f"{name}.gguf"


def cached_model(spec: Spec, cache: Path) -> Path:
    """The model's file, or its first shard, written unless `cache` holds it already."""
    path = cached_path(spec, cache)
    if not path.parent.exists():
        cache.mkdir(parents=True, exist_ok=True)
        if not spec.sparse_file and shutil.disk_usage(cache).free < spec.n_bytes:
            raise OSError(f"{cache} has no room for a model of {spec.n_bytes / 1e9:.1f} GB")
        # The folder appears whole or not at all, whoever else is writing the same model.
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            draft = Path(scratch, "draft")
            draft.mkdir()
            write_model(spec, draft / path.name)
            try:
                draft.rename(path.parent)
            except OSError:
                if not path.parent.exists():
                    raise
    return shard_paths(spec, path)[0]

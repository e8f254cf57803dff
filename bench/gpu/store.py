"""The steps' models on disk: written ahead while there is room, and deleted when done with."""

import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..models import Spec, cached_path
from .step import Step


@dataclass(frozen=True)
class Model:
    folder: Path
    n_bytes: int
    command: tuple[object, ...]  # writes it


def bytes_under(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):  # it has just been deleted
                total += Path(parent, name).lstat().st_blocks * 512
    return total


class Store:
    def __init__(self, cache: Path, room: float, steps: Sequence[Step]) -> None:
        """The steps find the models through $PENSTOCK_DEV_CACHE, which names `cache`."""
        self.folder, self.room = cache / "models", room
        self.needs = {step.name: [self.describe(spec) for spec in step.models] for step in steps}
        self.written: set[Model] = set()

    def describe(self, spec: Spec) -> Model:
        program = f"from bench.common import Spec, get_model; get_model({spec!r})"
        folder = cached_path(spec, self.folder).parent
        return Model(folder, spec.n_bytes, (sys.executable, "-c", program))

    def fits(self, models: Sequence[Model]) -> bool:
        return sum(model.n_bytes for model in set(models)) <= self.room

    def is_ready(self, step: Step) -> bool:
        return self.written.issuperset(self.needs[step.name])

    def to_hold(self, steps: Sequence[Step]) -> list[Model]:
        """The models of as many of the first steps as there is room for, in order."""
        models: list[Model] = []
        for step in steps:
            if not self.fits(models + self.needs[step.name]):
                break
            models += self.needs[step.name]
        return list(dict.fromkeys(models))

    def keep_only(self, models: Sequence[Model]) -> None:
        for model in self.written.difference(models):
            shutil.rmtree(model.folder, ignore_errors=True)
        self.written.intersection_update(models)

    def delete_strays(self) -> None:
        """Deletes what a step wrote for itself, or a writer left half done. Nothing may run."""
        for folder in set(self.folder.glob("*")) - {model.folder for model in self.written}:
            shutil.rmtree(folder, ignore_errors=True)

"""A table of real recordings as a subject: each query returns one of that setting's repeats."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from stimloop.daemon.tables.reading import read_columns
from stimloop.hil.output import On
from stimloop.hil.subjects.base import FromData
from stimloop.models.arrays import Floats
from stimloop.models.problem import Envelope, Problem
from stimloop.models.space.axes import Params, Space
from stimloop.models.space.region import Region
from stimloop.models.space.sampler import Sampler
from stimloop.service.errors import Refusal

MAX_SETTINGS = 10**6


class Table(FromData):
    def __init__(self, path: Path, study: Problem, response: str) -> None:
        if study.response.words:
            raise Refusal(f"a table holds numbers, so it cannot stand in for a {study.response.kind}")
        space, repeats = Space(study), defaultdict(list)
        for line, (*setting, value) in read_columns(path, [*space.names, response]):
            if value is not None:  # a trial without a response, as an export leaves a voided one
                if None in setting:
                    raise Refusal(
                        f"{path}, line {line}: {space.names[setting.index(None)]} is empty; fill it in"
                    )
                try:
                    repeats[tuple(setting)].append(study.response.checked(value))
                except ValueError as error:
                    raise Refusal(f"{path}, line {line}: {str(error).partition(';')[0]}") from None
        sampler = Sampler(Region(space, Envelope()))
        if sampler.size > MAX_SETTINGS:
            raise Refusal(f"{path} cannot hold all of a study of over {MAX_SETTINGS} settings; add --fit")
        self._repeats: dict[tuple[float, ...], Floats] = {}
        for needed in map(tuple, sampler.everything().tolist()):
            if needed not in repeats:
                named = ", ".join(
                    f"{name} = {value:g}" for name, value in zip(space.names, needed, strict=True)
                )
                raise Refusal(
                    f"{path} has no response for {named}; list only what was recorded, or add --fit"
                )
            self._repeats[needed] = np.array(repeats[needed])
        self._space = space

    def truth(self, params: Params) -> float:
        return float(self._repeats[*self._space.setting(params)].mean())

    def respond(self, params: Params, emitted: On | None = None) -> float:
        return float(self.rng.choice(self._repeats[*self._space.setting(params)]))

    def greatest(self) -> float | None:
        means = [float(values.mean()) for values in self._repeats.values()]
        return max(means) if min(means) >= 0 else None

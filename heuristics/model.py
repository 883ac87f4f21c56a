"""The model: boosted trees that predict log(time / roofline time). Large, and used offline."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple, dataclass
from typing import Any, Self

import numpy as np
import xgboost

from heuristics.features import Encoder, Roofline
from heuristics.menus import Kernel, Menu, capped, offers
from heuristics.timings import Floats, Pairs, Sized, Sketch, Timings
from workloads.instances import Config
from workloads.ops.base import Shape, Variant
from workloads.progress import Progress

_PARAMETERS = {
    "tree_method": "hist",
    "grow_policy": "lossguide",
    "max_depth": 0,
    "learning_rate": 0.06,
    "min_child_weight": 1.0,
    "colsample_bynode": 0.4,
    "seed": 0,
}
_PROBLEMS_AT_ONCE = 200


@dataclass(frozen=True)
class Model:
    encoder: Encoder
    booster: xgboost.Booster
    menus: Mapping[Variant, Menu]
    problems: Sequence[Sized]  # that it was trained on
    rows: int

    def predict_us(self, pairs: Pairs) -> Floats:
        ratio = np.exp(self.booster.inplace_predict(self.encoder.encode(pairs, self.menus)))
        roof = np.array([self.encoder.roofline.time_us(problem) for problem in pairs.problems])
        predicted: Floats = ratio * roof[pairs.problem_index]
        return predicted

    def predict_lists(
        self, problems: Sequence[Sized], configs: Sequence[Sequence[Config]]
    ) -> list[Floats]:
        """For each problem, the predicted microseconds of each config in its list."""
        found: list[Floats] = []
        for start in range(0, len(problems), _PROBLEMS_AT_ONCE):
            part = slice(start, start + _PROBLEMS_AT_ONCE)
            times = self.predict_us(Pairs.of_lists(problems[part], configs[part]))
            found += np.split(times, np.cumsum([len(each) for each in configs[part]])[:-1])
        return found

    def rank(
        self, problems: Sequence[Sized], top: int = 1, max_split_k: int | None = None
    ) -> list[list[Config]]:
        """For each problem, the configs on its variant's menu that are predicted fastest."""
        menus = {variant: capped(menu, max_split_k) for variant, menu in self.menus.items()}
        lists = [offers(menus[p.variant], p.shape, self.encoder.cu_count) for p in problems]
        return [
            [configs[index] for index in np.argsort(times, kind="stable")[:top]]
            for configs, times in zip(lists, self.predict_lists(problems, lists), strict=True)
        ]

    def to_json(self) -> dict[str, Any]:
        return {
            "encoder": asdict(self.encoder),
            "menus": [
                {"variant": asdict(variant), "kernels": [kernel.to_json() for kernel in menu]}
                for variant, menu in self.menus.items()
            ],
            "problems": [[*p.shape, *astuple(p.variant)] for p in self.problems],
            "rows": self.rows,
            "booster": json.loads(self.booster.save_raw("json")),
        }

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        encoder = document["encoder"]
        return cls(
            Encoder(**{**encoder, "roofline": Roofline(**encoder["roofline"])}),
            xgboost.Booster(model_file=bytearray(json.dumps(document["booster"]).encode())),
            {
                Variant(**entry["variant"]): tuple(map(Kernel.from_json, entry["kernels"]))
                for entry in document["menus"]
            },
            [Sketch(Shape(*row[:4]), Variant(*row[4:])) for row in document["problems"]],
            document["rows"],
        )


def fit_model(timings: Timings, menus: Mapping[Variant, Menu], cu_count: int, label: str) -> Model:
    pairs = Pairs.of_rows(timings.training)
    time_us = timings.training["time_us"].to_numpy()
    encoder = Encoder.fit(pairs, time_us, cu_count)
    features = encoder.encode(pairs, menus)
    roof = np.array([encoder.roofline.time_us(problem) for problem in pairs.problems])
    best = np.full(len(pairs.problems), np.inf)
    np.minimum.at(best, pairs.problem_index, time_us)
    labels = len(encoder.label_axes)
    data = xgboost.QuantileDMatrix(
        features,
        label=np.log(time_us / roof[pairs.problem_index]),
        # A pick is made among the fast configs, so those must be told apart best.
        weight=0.03 + (best[pairs.problem_index] / time_us) ** 3,
        feature_types=["q"] * (features.shape[1] - labels) + ["c"] * labels,
        enable_categorical=True,
        nthread=1,
    )
    leaves = int(np.clip(len(time_us) ** 0.5 / 3, 8, 96))
    rounds = int(np.clip(len(time_us) // 4, 150, 600))
    # On little data, threads mostly wait for each other, and on a busy machine they spin.
    threads = 1 if len(time_us) < 50_000 else 0
    parameters = {**_PARAMETERS, "max_leaves": leaves, "nthread": threads}
    booster = xgboost.Booster(parameters, [data])
    with Progress(label, rounds) as progress:
        for index in range(rounds):
            booster.update(data, index)
            progress.advance()
    booster.set_param({"nthread": 0})
    return Model(encoder, booster, menus, pairs.problems, len(time_us))

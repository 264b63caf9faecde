"""The global explanation: the rule itself."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gcbm_toolkit.model.fitted import TaskModel


@dataclass(frozen=True, eq=False, repr=False)
class GlobalRule:
    task: TaskModel

    @property
    def effects(self) -> np.ndarray:
        """Classes by concepts: the change in a logit, against the mean logit, per standard deviation of a score.

        Weights alone would overrate a concept whose score hardly varies.
        """
        weights = self.task.rule.weights
        return (weights - weights.mean(axis=0)) * np.array(self.task.facts["spreads"])

    def ranking(self) -> list[int]:
        """The indices of the concepts in use, strongest first."""
        order = np.argsort(-np.abs(self.effects).max(axis=0), kind="stable")
        return order[self.task.rule.active[order]].tolist()

    def strongest_for(self, class_index: int, most: int) -> list[int]:
        effects = self.effects[class_index]
        return [index for index in np.argsort(-effects, kind="stable")[:most].tolist() if effects[index] > 0]

    def to_json(self) -> list[dict[str, Any]]:
        task, ids, effects = self.task, self.task.concept_ids, self.effects
        return [
            {
                "id": ids[index],
                "description": (concept := task.bottleneck.concepts[index]).description,
                "smarts": concept.smarts,
                "weights": dict(zip(task.classes, task.rule.weights[:, index].tolist(), strict=True)),
                "effects": dict(zip(task.classes, effects[:, index].tolist(), strict=True)),
                "at_least": concept.at_least or None,
                "support": concept.support,
                "support_by_class": {
                    name: concept.support_by_class.get(str(i), 0) for i, name in enumerate(task.classes)
                },
                "identical_concepts": concept.twins,
                "information_gain": concept.gain,
                "level": concept.level,
                "key": concept.signature,
            }
            for index in self.ranking()
        ]

    def to_frame(self) -> Any:
        import pandas as pd

        rows = [
            {
                **{name: concept[name] for name in ("id", "description", "smarts", "support")},
                **{f"weight_{name}": weight for name, weight in concept["weights"].items()},
            }
            for concept in self.to_json()
        ]
        return pd.DataFrame(rows, columns=None if rows else ["id"]).set_index("id")

    def text(self, most: int | None = None) -> str:
        task, concepts = self.task, self.to_json()
        width = max(9, *(len(name) + 1 for name in task.classes))
        lines = [
            f"Rule for {task.name!r}: a class's logit is its bias plus weight × score over {len(concepts)} concepts.",
            f"{'':6}" + "".join(f"{name:>{width}}" for name in task.classes) + "  support  concept",
            f"{'bias':6}" + "".join(f"{value:>+{width}.3f}" for value in task.rule.bias),
        ]
        for concept in concepts[:most]:
            weights = "".join(f"{value:>+{width}.3f}" for value in concept["weights"].values())
            lines.append(f"{concept['id']:6}{weights}{concept['support']:>9}  {concept['description']}")
        if most is not None and len(concepts) > most:
            lines.append(f"… and {len(concepts) - most} weaker concepts.")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.text(20)

    def _repr_html_(self) -> str:
        return str(self.to_frame().to_html(max_rows=40, float_format="{:+.3f}".format))

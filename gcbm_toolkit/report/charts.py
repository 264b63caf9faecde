"""The Sankey diagram of the rule, and a graph's contributions, as SVG."""

import numpy as np

from gcbm_toolkit.explain.reasons import Explanation
from gcbm_toolkit.explain.rules import GlobalRule
from gcbm_toolkit.model.fitted import TaskModel
from gcbm_toolkit.report.templating import render

PER_CLASS = 8
_ROW, _WIDEST_BAND, _CLASS_GAP = 30, 11, 40


def _shown_classes(task: TaskModel) -> list[int]:
    """Of two classes, the positive one comes first."""
    return [task.positive, 1 - task.positive] if len(task.classes) == 2 else list(range(len(task.classes)))


def shown_concepts(rule: GlobalRule) -> list[tuple[int, int]]:
    """Pairs of a class and one of the concepts that speak most for it, each concept once."""
    pairs: dict[int, int] = {}
    for class_index in _shown_classes(rule.task):
        for index in rule.strongest_for(class_index, PER_CLASS):
            pairs.setdefault(index, class_index)
    return [(class_index, index) for index, class_index in pairs.items()]


def sankey(rule: GlobalRule) -> str:
    """The paper's Figure 4, but with width by magnitude and colour by sign."""
    task, indices = rule.task, [index for _, index in shown_concepts(rule)]
    order = _shown_classes(task)
    effects = rule.effects[order][:, indices]
    widths = np.abs(effects) / max(np.abs(effects).max(initial=0), 1e-12) * _WIDEST_BAND * min(1, 2.5 / len(order))
    totals = widths.sum(axis=1)
    height = max(len(indices) * _ROW, totals.sum() + _CLASS_GAP * len(order), 80)
    gap = (height - totals.sum()) / len(order)
    class_tops = np.cumsum(totals + gap) - totals - gap / 2
    middles = (np.arange(len(indices)) + 0.5) * height / max(len(indices), 1)
    concept_tops = middles - widths.sum(axis=0) / 2
    starts, ends = (
        concept_tops + widths.cumsum(axis=0) - widths / 2,
        class_tops[:, None] + widths.cumsum(axis=1) - widths / 2,
    )
    ids, concepts = task.concept_ids, task.bottleneck.concepts
    bands = [
        {
            "start": starts[row, column],
            "end": ends[row, column],
            "width": widths[row, column],
            "positive": effects[row, column] > 0,
            "title": f"{ids[indices[column]]} → {task.classes[order[row]]}: "
            f"weight {task.rule.weights[order[row], indices[column]]:+.3f}",
        }
        for row, column in zip(*np.nonzero(widths), strict=True)
    ]
    return render(
        "sankey.svg",
        task=task.name,
        height=height,
        bands=sorted(bands, key=lambda band: band["positive"]),
        concepts=[
            (ids[index], concepts[index].description, top, size)
            for index, top, size in zip(indices, concept_tops, widths.sum(axis=0), strict=True)
        ],
        classes=[(task.classes[index], top, size) for index, top, size in zip(order, class_tops, totals, strict=True)],
    )


def contribution_chart(explanation: Explanation, graph: int, most: int = 12) -> str:
    task, margins = explanation.task, explanation.margins[graph]
    strongest = [index for index in np.argsort(-np.abs(margins), kind="stable")[:most] if margins[index]]
    return render(
        "contributions.svg",
        title=f"{explanation.ids[graph]}: contributions towards {task.classes[explanation.towards[graph]]}",
        bars=[(task.concept_ids[i], task.bottleneck.concepts[i].description, margins[i]) for i in strongest],
        scale=130 / max(np.abs(margins).max(), 1e-12),
    )

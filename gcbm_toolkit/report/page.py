"""One self-contained HTML report, and its figures as SVG files."""

import base64
import gzip
import json
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup

from gcbm_toolkit.core.files import write_text
from gcbm_toolkit.explain.audit import low_agreement_warning
from gcbm_toolkit.explain.reasons import Explanation
from gcbm_toolkit.explain.rules import GlobalRule
from gcbm_toolkit.model.fitted import Model, TaskModel
from gcbm_toolkit.report.charts import contribution_chart, sankey, shown_concepts
from gcbm_toolkit.report.drawings import draw_graph, draw_pattern
from gcbm_toolkit.report.templating import render

# The page unpacks one block of graphs at a time, so its load time hardly grows with their number.
BLOCK = 50
MOST_GRAPHS = 10_000
_SCORE_WORDS = {
    "count": "log₂(1 + count): 0 when absent, 1 when found once, 2 when found three times. "
    "A concept that ends in “present” or “times” scores 0 or 1",
    "onehot": "its count over the length of the graph's vector of all counts at that height",
}


def write_report(path: str | Path, model: Model, task: TaskModel, explanation: Explanation | None = None) -> None:
    rule = GlobalRule(task)
    page = render(
        "report.html",
        model=model,
        task=task,
        noun="molecule" if model.familiarity.kind == "molecule" else "graph",
        score_words=_SCORE_WORDS.get(
            model.config.embedder, "the cosine between the graph's and the concept's embeddings"
        ),
        evidence=_evidence(model, task, explanation),
        sankey=Markup(sankey(rule)),
        cards=_cards(rule, explanation),
        concepts=rule.to_json(),
        data=_page_data(explanation) if explanation else None,
        left_out=max(len(explanation) - MOST_GRAPHS, 0) if explanation else 0,
    )
    write_text(path, page)


def write_figures(
    folder: str | Path, task: TaskModel, explanation: Explanation | None = None, graphs: int = 20
) -> None:
    """The Sankey diagram, each concept in it with an example, and the first graphs' contributions."""
    rule, folder = GlobalRule(task), Path(folder)
    write_text(folder / "sankey.svg", sankey(rule))
    for card in _cards(rule, explanation):
        for kind in ("concept", "example"):
            if card[kind]:
                write_text(folder / f"{kind}_{card['id']}.svg", card[kind])
    for graph in range(min(len(explanation), graphs)) if explanation else ():
        assert explanation is not None
        write_text(folder / f"contributions_{graph + 1}.svg", contribution_chart(explanation, graph))


def _evidence(model: Model, task: TaskModel, explanation: Explanation | None) -> dict[str, Any]:
    """The metrics that can be had, most trustworthy first, each with what it was measured on."""
    rows: list[dict[str, Any]] = []
    if explanation:
        seen = model.familiarity.trained_on(explanation.graphs)
        if (~seen).any():
            rows.append({"on": f"{(~seen).sum():,} new to the model", **explanation.audit(np.flatnonzero(~seen))})
    if (folds := task.facts.get("cross_validation")) and not model.edits:
        rows.append(
            {
                "on": f"{folds['folds']}-fold cross-validation" if folds["folds"] > 1 else "a held-out split",
                **folds["metrics"],
            }
        )
    if explanation and seen.any():
        rows.append(
            {"on": f"{seen.sum():,} seen in training", "flattering": True, **explanation.audit(np.flatnonzero(seen))}
        )
    if not rows:
        facts = {name: task.facts[name] for name in ("agreement", "concept_r2")}
        rows.append({"on": f"the {task.facts['audited_on']} part, when trained", **facts})
    return {"rows": rows, "warning": low_agreement_warning(rows[0]["agreement"], model.config, "measured")}


def _cards(rule: GlobalRule, explanation: Explanation | None) -> list[dict[str, Any]]:
    task, cards = rule.task, []
    for class_index, index in shown_concepts(rule):
        concept = task.bottleneck.concepts[index]
        card = {
            "id": task.concept_ids[index],
            "for": task.classes[class_index],
            "about": concept,
            "share": concept.support_by_class.get(str(class_index), 0) / concept.support,
            "weight": task.rule.weights[class_index, index],
            "concept": Markup(draw_pattern(concept.example)) if concept.example else None,
            "example": None,
        }
        if explanation and len(holders := np.flatnonzero(explanation.counts[:, index] >= max(concept.at_least, 1))):
            # A graph of the class that the concept speaks for, and of a size that draws well.
            misfit = np.abs(explanation.graphs.sizes[holders] - 20) + 1000 * (
                explanation.decisions[holders] != class_index
            )
            graph = int(holders[misfit.argmin()])
            drawing = draw_graph(explanation.graphs, graph, explanation.nodes(graph)[index], (300, 200))
            card.update(example=Markup(drawing.svg), example_id=explanation.ids[graph])
        cards.append(card)
    return cards


def _page_data(explanation: Explanation) -> dict[str, Any]:
    task, count = explanation.task, min(len(explanation), MOST_GRAPHS)
    strange = explanation.model.familiarity.unfamiliar(explanation.coverage)

    def details(graph: int) -> dict[str, Any]:
        drawing, nodes = draw_graph(explanation.graphs, graph), explanation.nodes(graph)
        scores, counts = explanation.scores[graph], explanation.counts[graph]
        return {
            "svg": drawing.svg,
            "positions": drawing.positions,
            "coverage": round(float(explanation.coverage[graph]), 3),
            "unfamiliar": bool(strange[graph]),
            "concepts": {
                index: [
                    float(f"{scores[index]:.7g}"),
                    int(counts[index]),
                    nodes.get(index, []) if drawing.positions else [],
                ]
                for index in np.flatnonzero(task.rule.active & ((scores != 0) | (counts > 0))).tolist()
            },
        }

    def packed(start: int) -> str:
        block = [details(graph) for graph in range(start, min(start + BLOCK, count))]
        return base64.b64encode(gzip.compress(json.dumps(block, separators=(",", ":")).encode(), 6, mtime=0)).decode()

    chances = explanation.probabilities[np.arange(len(explanation)), explanation.towards].round(4)
    listed = zip(
        explanation.ids, explanation.decisions.tolist(), chances.tolist(), explanation.classes.tolist(), strict=True
    )
    return {
        "classes": task.classes,
        "positive": task.positive,
        "threshold": task.threshold,
        "weights": task.rule.weights.tolist(),
        "bias": task.rule.bias.tolist(),
        "ids": task.concept_ids,
        "descriptions": [concept.description for concept in task.bottleneck.concepts],
        "graphs": list(listed)[:count],
        "block": BLOCK,
        "blocks": [packed(start) for start in range(0, count, BLOCK)],
    }

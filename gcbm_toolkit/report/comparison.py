"""An ablation's comparison as Markdown, LaTeX and a plot; and GCSE scores as a chart."""

import re
from pathlib import Path
from typing import Any

from gcbm_toolkit.core.files import atomic_path
from gcbm_toolkit.errors import ConfigError
from gcbm_toolkit.explain.gcse import ProbeResult

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "±": r"$\pm$",
}
BLUE, ORANGE, GREY = "#2166ac", "#d6604d", "#8a919c"


def table_cells(rows: list[dict[str, Any]], metric: str) -> list[list[str]]:
    """The header and rows, as text."""

    def pair(centre: float | None, spread: float | None, sign: str = "") -> str:
        return "" if centre is None else f"{centre:{sign}.3f}" + ("" if spread is None else f" ± {spread:.3f}")

    body = [
        [
            row["dataset"],
            row["variant"],
            pair(row["mean"], row["std"]),
            pair(row["agreement"], None),
            pair(row["difference"], row["interval"], "+"),
            " ".join(row["verdict"].split()),
        ]
        for row in rows
    ]
    return [["data set", "variant", f"{metric} ± sd", "agreement", "difference ± 95% CI", "verdict"], *body]


def markdown_table(cells: list[list[str]]) -> str:
    header, *body = [[re.sub(r"([\\|<>*`\[\]])", r"\\\1", cell) for cell in row] for row in cells]
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *body])


def latex_table(cells: list[list[str]]) -> str:
    header, *body = [" & ".join("".join(_LATEX.get(c, c) for c in cell) for cell in row) + r" \\" for row in cells]
    lines = [r"\begin{tabular}{llrrrl}", r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""]
    return "\n".join(lines)


def _bar_figure(labels: list[str]) -> tuple[Any, Any]:
    """A figure with one row per label, the first on top."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.4 + 0.4 * len(labels)), layout="constrained")
    axes = figure.subplots()
    axes.set_yticks(range(len(labels)), [label[:60] for label in labels], parse_math=False)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def check_figure_path(path: Path) -> None:
    if path.suffix.lower() not in (".svg", ".png", ".pdf"):
        raise ConfigError(f"A chart's name must end in .svg, .png or .pdf, not {path.name!r}.")


def save_figure(figure: Any, path: Path) -> None:
    check_figure_path(path)
    with atomic_path(path) as scratch:
        figure.savefig(scratch, format=path.suffix[1:].lower(), dpi=150)


def plot_differences(rows: list[dict[str, Any]], metric: str, path: Path, caution: str = "") -> None:
    shown = [row for row in rows if row["mean"] is not None]
    figure, axes = _bar_figure([f"{row['dataset']}: {row['variant']} ({row['mean']:.3f})" for row in shown] or [""])
    for place, row in enumerate(shown):
        colour = {"higher": BLUE, "lower": ORANGE}.get(row["verdict"], GREY)
        axes.errorbar(row["difference"] or 0, place, xerr=row["interval"], fmt="o", color=colour, capsize=3)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_xlabel(f"{metric}: difference from the reference, with 95% interval\n{caution}".strip())
    save_figure(figure, path)


def plot_probe(result: ProbeResult, path: Path) -> None:
    figure, axes = _bar_figure([concept.name for concept in result.concepts])
    for place, concept in enumerate(result.concepts):
        if concept.separability is None or concept.purity is None:
            axes.text(0.01, place, concept.message, va="center", color=GREY, parse_math=False)
            continue
        axes.barh(place, concept.separability / 2, color=BLUE, label="separability τ / 2")
        axes.barh(place, concept.purity / 2, left=concept.separability / 2, color="#92c5de", label="purity δ / 2")
        axes.plot(concept.baseline, place, "k|", markersize=18, label="shuffled concept")
    handles, labels = axes.get_legend_handles_labels()
    by_label = dict(zip(labels, handles, strict=True))
    if by_label:
        figure.legend(by_label.values(), by_label, loc="outside upper center", ncols=3, frameon=False)
    axes.set(xlim=(0, 1), xlabel="concept score")
    save_figure(figure, path)

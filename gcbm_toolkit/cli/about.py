"""Commands that only look: list, doctor and inspect."""

from typing import Any

from gcbm_toolkit import __version__, registry
from gcbm_toolkit.cli import options
from gcbm_toolkit.cli.command import Result, aligned, command
from gcbm_toolkit.core.presets import PRESETS

_GPU_ADVICE = (
    "For a GPU, install a CUDA build of torch: the torch engine then runs there. PyPI's DGL is CPU-only; "
    "conda-forge and DGL's own index have CUDA builds, which need an older torch (see docs/performance.md)."
)


@command("list")
def list_components() -> Result:
    """Name every component and preset."""
    names = {f"{kind}s": entry.names() for kind, entry in registry.REGISTRIES.items()} | {"presets": list(PRESETS)}
    return Result(lambda: names, lambda: aligned([[kind, ", ".join(found)] for kind, found in names.items()]))


@command("doctor")
def doctor() -> Result:
    """Say which versions, engine and device are in use."""
    import platform
    from importlib.metadata import distributions

    from joblib import cpu_count

    from gcbm_toolkit.core.files import cache_folder
    from gcbm_toolkit.errors import PluginError
    from gcbm_toolkit.nn.engine import choose_device, choose_engine, dgl_fault

    versions: dict[str, str | None] = {"gcbm-toolkit": __version__, "python": platform.python_version()}
    for package in ("torch", "dgl", "numpy", "scikit-learn", "rdkit", "transformers", "distributed"):
        versions[package] = next((found.version for found in distributions(name=package)), None)
    broken = []
    for entry in registry.REGISTRIES.values():
        for name in entry.names():
            try:
                entry.get(name)
            except PluginError as error:
                broken.append(str(error))
    device = choose_device("auto")
    facts = {
        "device": str(device),
        "engine": choose_engine("auto", device),
        "dgl_fault": dgl_fault(device),
        "cores": cpu_count(),
        "cache": str(cache_folder()),
    }
    rows = [[name, version or "not installed"] for name, version in versions.items()]
    rows += [[name, str(value)] for name, value in facts.items() if value]
    return Result(
        lambda: {"versions": versions, **facts, "broken_plugins": broken, "gpu": _GPU_ADVICE},
        lambda: "\n".join([aligned(rows), *broken, "", _GPU_ADVICE]),
    )


@command("inspect")
@options.data
@options.threads
def inspect(**flags: Any) -> Result:
    """Read a data set and report on it."""
    _, summary = options.load(flags)
    return Result(lambda: summary, lambda: _summary_text(summary))


def _summary_text(summary: dict[str, Any], most: int = 50) -> str:
    graphs = summary["graphs"]
    rows = [
        ["graphs", f"{graphs:,} ({summary['kind']})"],
        ["nodes", f"{summary['nodes']:,} (mean {summary['nodes'] / graphs:.1f}, most {summary['largest_graph']:,})"],
        ["edges", f"{summary['edges']:,} (mean {summary['edges'] / graphs:.1f})"],
        ["node labels", f"{summary['node_labels']:,}"],
    ]
    for name, task in summary["tasks"].items():
        total = max(sum(task["class_counts"].values()), 1)
        parts = [f"{value}: {size:,} ({size / total:.1%})" for value, size in task["class_counts"].items()]
        parts += [f"untested: {task['untested']:,}"] if task["untested"] else []
        rows.append([name, ", ".join(parts) + (f"; positive is {task['positive']}" if task["positive"] else "")])
    if not summary["tasks"]:
        rows.append(["classes", "none"])
    if summary["kind"] == "molecule":
        rows.append(
            [
                "duplicates",
                f"{len(summary['duplicates'])} molecules, {len(summary['conflicts'])} with conflicting labels",
            ]
        )
        rows += [["", "conflict: " + ", ".join(places)] for places in summary["conflicts"][:most]]
        rows.append(["salts", f"{summary['salts']:,}"])
    rows.append(["skipped", f"{summary['skipped']:,}"])
    rows += [["", f"{row['where']}: {row['cause']}"] for row in summary["skipped_rows"][:most]]
    rows += [["", "… --json lists them all"]] if max(summary["skipped"], len(summary["conflicts"])) > most else []
    return f"{summary['name']}\n{aligned(rows)}"

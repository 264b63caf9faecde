import pytest
from conftest import TINY

from gcbm_toolkit.core.config import parse_assignments, resolve


def test_list_and_doctor(cli):
    names = cli.json("list")
    assert list(names) == ["backbones", "extractors", "selectors", "embedders", "readers", "presets"]
    assert {"gcbm", "gcbm-e", "faithful", "rule"} <= set(names["presets"]) and "gin" in names["backbones"]
    doctor = cli.json("doctor")
    assert doctor["engine"] == ("torch" if doctor["dgl_fault"] else "dgl") and doctor["broken_plugins"] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--dataset", "asay.csv"], "Did you mean 'assay.csv'"),
        (["--backbone", "gnc"], "Did you mean 'gcn'"),
        (["--preset", "faithfull"], "Did you mean 'faithful'"),
        (["--set", "train.lrr=1"], "Did you mean 'train.lr'"),
        (["--set", "trian.lr=1"], "Did you mean 'train'"),
        (["--set", "embedder.head=2"], "Did you mean 'transformer.heads'"),
        (["--set", "glove.window=2"], "doesn't use"),
        (["--set", "train.lr"], "section.key=value"),
        (["--set", "train.lr=fast"], "train.lr can't be 'fast'"),
        (["--height", "0"], "height can't be 0"),
        (["--epocs", "3"], "--epochs"),
        (["--config", "assay.csv"], "config file assay.csv"),
        (["--dataset", "assay.csv", "--folds", "1"], "--test-size"),
        (["--dataset", "assay.csv", "--folds", "99"], "too few for 99 folds"),
        (["--dataset", "assay.csv", "--split", "scafold"], "Did you mean 'scaffold'"),
        (["--out", "assay.csv"], "is a file"),
        (["--dataset", "assay.csv", "--scheduler", "nonsense://x"], "Dask scheduler"),
        (["--decision-threshold", "1.5"], "between 0 and 1"),
    ],
)
def test_mistakes_exit_with_2_and_a_remedy(cli, assay, arguments, message):
    assert message in cli.error("run", *arguments)


def test_precedence(cli, assay, tmp_path):
    (tmp_path / "c.toml").write_text(
        'preset = "rule"\nheight = 3\nseed = 5\nmax_concepts = 9\n[residual]\npenalty = 2.0\n'
    )
    flags = [
        "--config",
        "c.toml",
        "--height",
        1,
        "--max-concepts",
        7,
        "--set",
        "max_concepts=2",
        "--folds",
        2,
        "--jobs",
        1,
    ]
    config = cli.json("run", "--dataset", assay, *flags)["config"]
    assert [config[key] for key in ("backbone", "seed", "height", "max_concepts")] == ["exact", 5, 1, 2]
    assert config["options"]["residual"]["penalty"] == 2


def test_set_takes_lists_and_kinds():
    config = resolve(
        {"embedder": "glove"}, parse_assignments(["wl-subtree.labellings=[label, any]", "embedder.window=3"])
    )
    assert config.options["wl-subtree"]["labellings"] == ["label", "any"] and config.options["glove"]["window"] == 3


def test_nothing_is_written_without_out(cli, assay, tmp_path):
    cli("run", "--dataset", assay, "--preset", "gcbm", "--folds", 2, *TINY)
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [assay]

from functools import partial

import numpy as np
import pytest
import torch
from conftest import TINY, random_graphs

import gcbm_toolkit as gcbm
from gcbm_toolkit.core.config import resolve
from gcbm_toolkit.data.splits import make_folds
from gcbm_toolkit.experiments.crossval import cross_validate
from gcbm_toolkit.experiments.jobs import Runner
from gcbm_toolkit.nn import stack, training
from gcbm_toolkit.nn.batch import placement_for
from gcbm_toolkit.nn.network import Examples

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.fixture
def double_precision(monkeypatch):
    """Adam magnifies rounding, so only in double precision do whole fits agree closely."""
    monkeypatch.setattr(training, "placement_for", partial(placement_for, dtype=torch.float64))
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture
def stack_sizes(monkeypatch):
    sizes = []
    monkeypatch.setattr(
        training, "stacked_network", lambda each: sizes.append(len(each)) or stack.stacked_network(each)
    )
    return sizes


def problem(seed, size, labels, levels, optimistic):
    random, graphs = np.random.default_rng(seed), gcbm.as_graphs(random_graphs(seed, size, labels=labels))
    scores = random.normal(size=(size, len(levels)))
    examples = Examples(graphs, graphs.sizes % 3, random.uniform(0.5, 2, size), scores)
    held_out = np.arange(size) % 4 == 0
    return training.Problem(levels, 3, examples.take(~held_out), examples.take(held_out), optimistic)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize(
    ("settings", "optimistic"),
    [
        ({}, False),
        ({"backbone": "gcn", "network.engine": "torch"}, False),
        ({"backbone": "sage", "train.scheme": "sequential", "train.schedule": "one-cycle"}, False),
        ({"preset": "gnn", "network.fold": "never"}, True),
    ],
)
def test_a_stack_trains_each_fold_as_it_would_alone(settings, optimistic, device, double_precision, stack_sizes):
    small = {"height": 2, "network.width": 8, "train.batch_size": 20, "train.lr_patience": 1, "train.clip": 0.5}
    config = resolve({"preset": "gcbm", "epochs": 25, "patience": 3, **small, **settings})
    # They differ in graphs, labels and concepts, and the third takes more steps than the rest.
    shapes = [(40, "ab", [1, 2, 2]), (45, "abcd", [2, 1, 1, 1, 1]), (70, "ab", [1]), (33, "a", [2, 2])]
    problems = [problem(seed, *shape, optimistic) for seed, shape in enumerate(shapes)]
    together = training.train(config, problems, device)
    for stacked, each in zip(together, problems, strict=True):
        [alone] = training.train(config, [each], device)
        assert (stacked.epochs_run, stacked.best_epoch) == (alone.epochs_run, alone.best_epoch)
        assert stacked.lr_at_best == alone.lr_at_best
        torch.testing.assert_close(stacked.network.state_dict(), alone.network.state_dict(), atol=1e-6, rtol=0)
    assert stack_sizes == [3]
    assert len({together[fold].best_epoch for fold in (0, 1, 3)}) > 1


def test_the_flag_gives_each_fold_its_own_result_for_any_jobs(cli, assay, stack_sizes):
    command = ["run", "--dataset", assay, "--preset", "gcbm", "--folds", 5, *TINY, "--set", "train.lr=1e-4"]
    alone, stacked = cli.json(*command), cli.json(*command, "--stack", 3)
    assert stack_sizes == [3, 2]
    for own, other in zip(alone["per_fold"], stacked["per_fold"], strict=True):
        assert own["concept_r2"] == pytest.approx(other["concept_r2"], abs=1e-3)
    assert stacked["tasks"] == cli.json(*command, "--stack", 3, "--jobs", 2)["tasks"]


def test_a_stack_is_one_job_and_shares_only_its_labels_with_other_stacks(assay, tmp_path):
    data = gcbm.load_dataset(assay)

    def jobs_run(most, **settings):
        with Runner(1, folder=tmp_path / "jobs", stack=most) as runner:
            config = resolve({"preset": "gcbm", "height": 1, "epochs": 1, **settings})
            cross_validate(data, config, make_folds(data, folds=4), runner)
        return runner.ran

    assert (jobs_run(2), jobs_run(2), jobs_run(4), jobs_run(1)) == (4 + 2, 0, 1, 4)
    assert jobs_run(4, backbone="exact") == 4, "with no network there is nothing to stack"


def test_networks_that_cannot_be_stacked_train_alone(cli, assay, stack_sizes):
    @gcbm.register("backbone", "unstackable")
    class Unstackable(gcbm.registry.backbones.get("gin")):
        stackable = False

    for flags in (["--preset", "faithful"], ["--preset", "gnn", "--backbone", "unstackable"]):
        command = ["run", "--dataset", assay, "--folds", 2, *TINY, *flags]
        assert cli.json(*command, "--stack", 2)["tasks"] == cli.json(*command)["tasks"]
    assert stack_sizes == []

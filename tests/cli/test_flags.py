from dataclasses import replace

import numpy as np
import pytest

from experiments import mnist_cmmva, mnist_dpbn
from mmgen.cli.flags import CommandLine

EXPERIMENT = mnist_cmmva.EXPERIMENT


def members(*flags):
    grid = CommandLine("", ["x", *flags], [EXPERIMENT.fast]).grid(EXPERIMENT.fast)
    recipe = EXPERIMENT.paper if "recipe" in grid else EXPERIMENT.fast
    return [replace(recipe, **chosen) for chosen in EXPERIMENT.points(grid)]


def test_comma_lists_make_a_grid_and_plain_lists_do_not():
    grid = members("--C=0,1e3", "--seed", "0,1", "--classes=3,8", "--tag=a,b", "--binarize")
    assert {(each.C, each.seed) for each in grid} == {(0, 0), (0, 1), (1000, 0), (1000, 1)}
    assert {(each.classes, each.tag, each.binarize) for each in grid} == {(("3", "8"), "a,b", True)}


def test_a_flag_overrides_the_recipe_even_with_the_default_value():
    (paper,) = members("--recipe=paper", f"--batch_size={EXPERIMENT.fast.batch_size}")
    assert (paper.epochs, paper.batch_size) == (600, EXPERIMENT.fast.batch_size)


def test_help_shows_each_default(train, tmp_path, capsys):
    with pytest.raises(SystemExit, match="0"):
        train(mnist_cmmva, tmp_path, "--helpshort")
    text = " ".join(capsys.readouterr().out.split())
    assert "--workdir:" in text and "With --recipe=paper: 600. (default: '40')" in text


@pytest.mark.parametrize(
    ("module", "flag", "message"),
    [
        (mnist_cmmva, "--C=-1", "--C must be from 0"),
        (mnist_cmmva, "--C=nan", "--C must be from 0"),
        (mnist_cmmva, "--C=1,,2", "--C takes a number"),
        (mnist_cmmva, "--epochs=1.5", "--epochs takes a whole number"),
        (mnist_cmmva, "--epoch=1", "Did you mean: epochs"),
        (mnist_cmmva, "--recipe=slow", "one of fast, paper"),
        (mnist_cmmva, "1000", "Unexpected argument"),
        (mnist_cmmva, "--init_from=nowhere", "holds no run"),
        (mnist_cmmva, "--cost=1,1;1,0", "zeros on its diagonal"),
        (mnist_cmmva, "--cost=0,1;1,0", "has 2 rows, but the data has 3 classes"),
        (mnist_cmmva, "--patience=2", "needs validation data"),
        (mnist_cmmva, "--import=absent", "--import=absent failed"),
        (mnist_dpbn, "--layers=48x24", "joined by hyphens"),
        (mnist_dpbn, "--classes=3,4", "--classes names 4"),
    ],
)
def test_a_mistake_ends_in_one_message_and_leaves_nothing(train, tmp_path, module, flag, message):
    with pytest.raises(SystemExit, match=message):
        train(module, tmp_path, flag)
    assert not list(tmp_path.iterdir())


def test_a_cost_matrix_reads_alike_in_every_spelling(tmp_path):
    (tmp_path / "commas.csv").write_text("0, 1\r\n5, 0\r\n")
    (tmp_path / "semicolons.csv").write_text("\ufeff0;1\n5;0")
    np.save(tmp_path / "array.npy", [[0, 1], [5, 0]])
    for text in ("0,1;5,0", "[[0, 1], [5, 0]]", *tmp_path.iterdir()):
        assert [each.cost for each in members(f"--cost={text}")] == [((0, 1), (5, 0))]

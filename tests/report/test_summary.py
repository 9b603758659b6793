from mmgen.report.summary import summary_table


def test_seeds_are_averaged_and_the_best_is_picked_on_validation_within_each_task():
    errors = {
        ("a", 1): [0.01, 0.09],
        ("a", 2): [0.03, 0.05],
        ("b", 1): [0.2, 0.2],
        ("b", 2): [0.3, 0.3],
    }
    results = [
        {"dataset": dataset, "C": C, "seed": seed, "val_error": error, "test_error": C / 10}
        for (dataset, C), values in errors.items()
        for seed, error in enumerate(values)
    ]
    table = summary_table(results, ["dataset", "C", "seed"], ["dataset"], "val_error")
    rows = table.splitlines()[2:]
    assert ["by val_error" in row for row in rows] == [False, True, True, False]
    assert "4.00% ± 1.41%" in rows[1]

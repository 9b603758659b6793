"""A sweep with its seeds averaged, and its best settings picked on validation data."""

import statistics
from collections.abc import Sequence

from mmgen.report.tables import METRICS, format_metric, format_setting, markdown_table
from mmgen.store.folder import Result


def summary_table(
    results: Sequence[Result], varied: Sequence[str], tasks: Sequence[str], criterion: str
) -> str:
    """Mean ± standard deviation for each setting.

    Args:
        varied: The settings that tell the results apart.
        tasks: Those that change the question, so that no best is picked across them.
        criterion: The validation metric whose least value is best.
    """
    names = [name for name in varied if name != "seed"]
    groups: dict[tuple, list[Result]] = {}
    for result in results:
        groups.setdefault(tuple(result[name] for name in names), []).append(result)

    def is_best(group: list[Result]) -> bool:
        rivals = [
            other
            for other in groups.values()
            if criterion in other[0] and all(other[0][name] == group[0][name] for name in tasks)
        ]
        return len(rivals) > 1 and group is min(
            rivals, key=lambda runs: statistics.fmean(run[criterion] for run in runs)
        )

    metrics = [name for name in METRICS if any(name in result for result in results)]
    rows = [
        [
            *map(format_setting, values),
            str(len(group)),
            *(_spread(name, [run[name] for run in group if name in run]) for name in metrics),
            f"by {criterion}" * is_best(group),
        ]
        for values, group in groups.items()
    ]
    return markdown_table([*names, "seeds", *metrics, "best"], rows)


def _spread(name: str, values: list[float]) -> str:
    if len(values) < 2:
        return "".join(format_metric(name, value) for value in values)
    mean, deviation = statistics.fmean(values), statistics.stdev(values)
    return f"{format_metric(name, mean)} ± {format_metric(name, deviation)}"

"""The summary of a results record: one table that leads with the task's metric."""

from typing import Any

from glimpse_gym.evaluation.tables import (
    Column,
    Record,
    ResultTable,
    Row,
    build_table,
    collect_metrics,
    evaluate_intervals,
    format_metric_name,
    get_glimpse_counts,
    list_accuracy_rows,
    list_rows,
    list_scalar_columns,
)

BASELINE = "coverage"
"""The built-in policy that the summary tests the others against."""
TASK_METRICS = (
    *("miou", "accuracy", "own_accuracy", "target_found"),
    *("evidence_seen", "scanmatch", "error", "mean_error", "return"),
)
"""The task's metric is the first of these that a policy has."""
METRIC_SIGNS = {
    **dict.fromkeys((*TASK_METRICS, "scanmatch_duration", "bits_per_fixation"), 1),
    **dict.fromkeys(("error", "mean_error", "scanmatch_mmd"), -1),
}
"""1 if a higher value is better, and -1 if a lower one is. Other metrics get no stars."""

SCANPATH_METRICS = ("scanmatch", "scanmatch_mmd", "bits_per_fixation", "scanmatch_duration")
CONVERSATION_METRICS = ("corrected", "spoiled", "tokens", "invalid_calls")
EXCLUDED_CURVES = (
    "mean_error",
    "latent_accuracy",
    "uncertainty",
    "class_entropy",
    "calibration",
    "pixel_share",
)
SHORT_NAMES = {"own_accuracy": "own acc", "target_found": "found", "evidence_seen": "evidence"}
# A curve is shown after its last glimpse, and after as many of these as fit, in this priority.
EARLY_GLIMPSES = (2, 4, 8, 1, 3)
MAX_EARLY_COLUMNS, MAX_COLUMNS = 3, 8


def find_task_metric(record: Record) -> str:
    """Return the name of the metric that measures how well the task is solved."""
    rows = record["policies"].values()
    names = {name for row in rows for name in row}
    # It is 0 for every policy if the frame is smaller than the source, and then ranks none of them.
    if "scanmatch" in names and not any(value for row in rows for value in row.get("evidence_seen", ())):
        names.discard("evidence_seen")
    return next(name for name in TASK_METRICS if name in names)


def find_baseline(record: Record) -> str | None:
    """Return the displayed name of `BASELINE`, or None if `record` has no differences from it."""
    names = [name for name in record["differences"] if record["provenance"][name].get("builtin") == BASELINE]
    return next((name for name in (*names, BASELINE) if record["differences"].get(name)), None)


def compute_stars(metric: str, intervals: list) -> Any:
    """Return whether the interval of a difference in `metric`, or each of a curve, shows an improvement."""
    return evaluate_intervals(intervals, lambda low, high: low > 0 if METRIC_SIGNS[metric] > 0 else high < 0)


def list_starred_rows(record: Record) -> list[Row]:
    """Return `list_rows`, with a star wherever the paired interval shows a policy to beat the baseline."""
    stars = {
        policy: {
            metric: compute_stars(metric, difference["interval"])
            for metric, difference in differences.items()
            if metric in METRIC_SIGNS
        }
        for policy, differences in record["differences"].get(find_baseline(record), {}).items()
    }
    return [
        row if row.view == "observers" else row._replace(stars=stars.get(row.name, {}))
        for row in list_rows(record)
    ]


def list_sweep_rows(record: Record) -> list[Row]:
    """Return one row per policy of a sweep. Each metric is a curve of its final value over the sweep."""
    records = record["sweep"]["records"]
    sweep_rows: dict[tuple[str, str], Row] = {}
    for index, value_record in enumerate(records):
        for row in list_starred_rows(value_record) + list_accuracy_rows(value_record):
            sweep_row = sweep_rows.setdefault(
                (row.name, row.view), row._replace(metrics={}, intervals={}, stars={})
            )
            for field in ("metrics", "intervals", "stars"):
                for metric, entry in getattr(row, field).items():
                    curve = getattr(sweep_row, field).setdefault(metric, [None] * len(records))
                    curve[index] = entry[-1] if isinstance(row.metrics[metric], list) else entry
    return list(sweep_rows.values())


def build_summary_table(record: Record) -> ResultTable:
    """Build one table of every policy's main metrics that fits a terminal."""
    columns = list_summary_columns(record)
    if "sweep" in record:
        metric = columns[0].metric
        rows = [row for row in list_sweep_rows(record) if metric in row.metrics]
        return build_table(f"Summary: {format_metric_name(metric)} at the end of an episode", rows, columns)
    has_curves = any(column.curve_index is not None for column in columns)
    title = "Summary (@n is after n glimpses)" if has_curves else "Summary"
    return build_table(title, list_starred_rows(record) + list_accuracy_rows(record), columns)


def list_summary_columns(record: Record) -> list[Column]:
    """Return the task's metric and then the other main ones, or in a sweep the former for each value."""
    task_metric = find_task_metric(record)
    if sweep := record.get("sweep"):
        return [Column(str(value), task_metric, i, sweep["key"]) for i, value in enumerate(sweep["values"])]
    settings, metrics = record["settings"], collect_metrics(list_rows(record))
    curves = [name for name in metrics if isinstance(metrics[name], list) and name not in EXCLUDED_CURVES]
    # Beside another task metric, similarity to the observers is of interest only if they are people.
    scanpath_metrics: tuple[str, ...] = SCANPATH_METRICS[:1] if settings.get("observers") == "human" else ()
    if task_metric in SCANPATH_METRICS:
        scanpath_metrics = SCANPATH_METRICS
    lengths = ["length"] if settings.get("stop") else []
    # A conversation has one answer, at its end, so its metrics replace the early columns and the return.
    has_conversations = "invalid_calls" in metrics
    totals = CONVERSATION_METRICS if has_conversations else ("return",)
    names = dict.fromkeys(
        name for name in (task_metric, *curves, *scanpath_metrics, *lengths, *totals) if name in metrics
    )
    columns, spare_count = [], MAX_COLUMNS - len(names)
    for name in names:
        if not isinstance(metrics[name], list):
            columns += list_scalar_columns([name])
            continue
        counts = get_glimpse_counts(settings, metrics[name])
        early_counts = [count for count in EARLY_GLIMPSES if count in counts[1:-1] and not has_conversations]
        early_counts = early_counts[: MAX_EARLY_COLUMNS if name == task_metric else max(spare_count, 0)]
        spare_count -= len(early_counts)
        prefix = format_metric_name(name, SHORT_NAMES.get(name))
        columns += [
            Column(f"@{count}", name, counts.index(count), prefix)
            for count in (*sorted(early_counts), counts[-1])
        ]
    return columns

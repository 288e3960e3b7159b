"""An evaluation as sentences and tables, for a terminal and for the report."""

from edge_convert.evaluation import Evaluation, Scores

Rows = list[list[object]]
"""A table, headings first."""


def share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def _span(interval: tuple[float, float]) -> str:
    return f"{interval[0]:.1%} to {interval[1]:.1%}"


def table_text(rows: Rows) -> str:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            str(cell).rjust(width) if place else str(cell).ljust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    )


def heading(evaluation: Evaluation) -> str:
    data = "simulated" if evaluation.simulated else "measured"
    return (
        f"{evaluation.windows} windows of {evaluation.records} records "
        f"in {evaluation.groups} groups, {data} data."
    )


def models(evaluation: Evaluation) -> dict[str, Scores]:
    named = {"int8": evaluation.int8, "float": evaluation.float32, "linear": evaluation.linear}
    return {name: scores for name, scores in named.items() if scores}


def by_model(evaluation: Evaluation) -> Rows:
    rows: Rows = [
        ["model", "accuracy", "95% interval", "by record", "precision", "recall", "F1", "AUC"]
    ]
    return rows + [
        [
            *(name, share(each.accuracy), _span(each.accuracy_interval)),
            *map(share, (each.record_accuracy, each.precision, each.recall, each.f1)),
            area(each.auc),
        ]
        for name, each in models(evaluation).items()
    ]


def area(auc: float | None) -> str:
    return "-" if auc is None else f"{auc:.3f}"


def _confusion(evaluation: Evaluation) -> Rows:
    readings = {each.label: each for each in evaluation.readings}
    rows: Rows = [
        ["true \\ best class", *range(1, len(evaluation.labels) + 1), "reads healthy", "declined"]
    ]
    return rows + [
        [f"{number} {label}", *row, share(each.healthy), share(each.unknown)]
        for number, (label, row) in enumerate(
            zip(evaluation.labels, evaluation.int8.confusion, strict=True), 1
        )
        if (each := readings.get(label))
    ]


def by_temperature(evaluation: Evaluation) -> Rows:
    rows: Rows = [["temperature", "windows", "accuracy", "95% interval", "float", "declined"]]
    return rows + [
        [
            *(f"{each.low_c:g} to {each.high_c:g} C", each.windows, share(each.accuracy)),
            *(_span(each.accuracy_interval), share(each.float_accuracy), share(each.unknown_rate)),
        ]
        for each in evaluation.by_temperature
    ]


def declined(evaluation: Evaluation) -> str:
    causes = ", ".join(f"{cause} {part:.1%}" for cause, part in evaluation.declined.items())
    return f"Declined: {evaluation.unknown_rate:.1%}" + (f" ({causes})" if causes else "")


def as_text(evaluation: Evaluation) -> str:
    tables = (by_model(evaluation), _confusion(evaluation), by_temperature(evaluation))
    opening = "\n".join([heading(evaluation), *evaluation.notes])
    drawn = [table_text(rows) for rows in tables if len(rows) > 1]
    return "\n\n".join([opening, *drawn, declined(evaluation)])

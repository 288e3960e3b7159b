"""An evaluation as text for a terminal."""

from edge_convert.evaluation import Evaluation


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def _span(interval: tuple[float, float]) -> str:
    return f"{interval[0]:.1%} to {interval[1]:.1%}"


def _table(rows: list[list[object]]) -> str:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            str(cell).rjust(width) if place else str(cell).ljust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    )


def as_text(evaluation: Evaluation) -> str:
    data = "simulated" if evaluation.simulated else "measured"
    heading = (
        f"{evaluation.windows} windows of {evaluation.records} records "
        f"in {evaluation.groups} groups, {data} data."
    )
    models: list[list[object]] = [
        ["model", "accuracy", "95% interval", "by record", "precision", "recall", "F1", "AUC"]
    ]
    named = {"int8": evaluation.int8, "float": evaluation.float32, "linear": evaluation.linear}
    models += [
        [
            *(name, _share(each.accuracy), _span(each.accuracy_interval)),
            *map(_share, (each.record_accuracy, each.precision, each.recall, each.f1)),
            "-" if each.auc is None else f"{each.auc:.3f}",
        ]
        for name, each in named.items()
        if each
    ]
    readings = {each.label: each for each in evaluation.readings}
    confusion: list[list[object]] = [
        ["true \\ best class", *range(1, len(evaluation.labels) + 1), "reads healthy", "declined"]
    ]
    confusion += [
        [f"{number} {label}", *row, _share(each.healthy), _share(each.unknown)]
        for number, (label, row) in enumerate(
            zip(evaluation.labels, evaluation.int8.confusion, strict=True), 1
        )
        if (each := readings.get(label))
    ]
    bands: list[list[object]] = [["temperature", "windows", "accuracy", "95% interval", "declined"]]
    bands += [
        [
            *(f"{each.low_c:g} to {each.high_c:g} C", each.windows, _share(each.accuracy)),
            *(_span(each.accuracy_interval), _share(each.unknown_rate)),
        ]
        for each in evaluation.by_temperature
    ]
    causes = ", ".join(f"{cause} {share:.1%}" for cause, share in evaluation.declined.items())
    declined = f"Declined: {evaluation.unknown_rate:.1%}" + (f" ({causes})" if causes else "")
    tables = [_table(rows) for rows in (models, confusion, bands) if len(rows) > 1]
    return "\n\n".join(["\n".join([heading, *evaluation.notes]), *tables, declined])

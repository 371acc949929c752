"""The task `regression`, for a model whose first output is one or more numbers per sample."""

from modelpress.api import Metric, Task, TaskHandler, hookimpl


@hookimpl
def modelpress_tasks():
    return [
        Task(
            name="regression",
            summary="One or more numbers for each sample.",
            handler="modelpress_regression:Regression",
            label="number",
            metrics=("mae",),
            fidelity="drift",
        )
    ]


@hookimpl
def modelpress_metrics():
    return [
        Metric(name="mae", better="lower", needs_labels=True, measure="modelpress_regression:mae"),
        Metric(name="drift", better="lower", perfect=0, measure="modelpress_regression:drift"),
    ]


def distance(output, wanted):
    """The mean absolute difference for each sample, of NumPy arrays or torch tensors."""
    return abs(output - wanted.reshape(output.shape)).reshape(len(output), -1).mean(1)


def mae(rows):
    return distance(rows.output, rows.labels)


def drift(rows):
    return distance(rows.output, rows.source)


class Regression(TaskHandler):
    def losses(self, source, labels, options, warn):
        return (
            lambda outputs, source: {0: distance(outputs[0], source[0]).mean()},
            lambda outputs, labels: distance(outputs[0], labels).mean(),
        )

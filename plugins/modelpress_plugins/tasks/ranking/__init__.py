"""Ranking passages for a query with a cross-encoder, and the metrics of rankings."""

from typing import Literal

from modelpress.api import Metric, Options, Task, hookimpl

_HERE = "modelpress_plugins.tasks.ranking"


class RankingOptions(Options):
    activation: Literal["sigmoid", "tanh", "none"] = "sigmoid"
    """What makes a score of the model's output. `transformers` fills in the repository's."""


@hookimpl
def modelpress_tasks() -> list[Task]:
    return [
        Task(
            name="text-ranking",
            summary="A score for how well a passage answers a query.",
            handler=f"{_HERE}.handler:Ranking",
            label="number",
            metrics=("ndcg10",),
            fidelity="rank_agreement",
            options=RankingOptions,
            takes_pairs=True,
        )
    ]


@hookimpl
def modelpress_metrics() -> list[Metric]:
    return [
        Metric(
            name="ndcg10",
            summary="The normalized discounted gain of each query's ten best passages.",
            better="higher",
            unit="%",
            needs_labels=True,
            measure=f"{_HERE}.metrics:Ndcg10",
            needs="evaluate, the task text-ranking and several judged passages for a query",
            title="nDCG@10",
            decimals=2,
            gives_way_to=("ndcg10_drop",),
        ),
        Metric(
            name="rank_agreement",
            summary="How often two passages keep the source's order, weighted by its scores' gap.",
            better="higher",
            unit="%",
            measure=f"{_HERE}.metrics:RankAgreement",
            perfect=100,
            budget=99.8,
            limit=90,
            needs="evaluate, and the task text-ranking",
            title="Rank agreement",
            short_title="Rank agree",
            decimals=2,
            gives_way_to=("ndcg10",),
        ),
    ]

"""Finding out whether a run can work on the cluster, before anything is written."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from reelcap.base.files import refuse_disposable, sha256_of
from reelcap.cluster.nodes import Nodes, plan_cluster
from reelcap.cluster.plan import Plan
from reelcap.cluster.probe import MarkerFile
from reelcap.cluster.session import is_embedded, ray_session
from reelcap.datasets.shards.manifest import Manifest
from reelcap.training.run.run import Run


def data_marker(run: Run) -> MarkerFile:
    return MarkerFile(run.data, Manifest.FILE, sha256_of(run.data / Manifest.FILE))


@contextmanager
def checked_cluster(runs: Sequence[Run]) -> Iterator[list[Plan]]:
    """Join the user's cluster for the block, and raise if it cannot hold a run, or does not see its data.

    Yields each run's plan or, if the cluster will be reelcap's own, none.
    """
    for run in runs:
        refuse_disposable(run.out)
    if is_embedded() or not runs:
        yield []
        return
    with ray_session(0):
        plans = [plan_cluster(run.recipe) for run in runs]
        for plan, marker in {(plan, data_marker(run)) for plan, run in zip(plans, runs, strict=True)}:
            Nodes(plan, [marker]).preflight()
        yield plans

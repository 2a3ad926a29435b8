"""Keeping a run going on whichever nodes there are: restarting it after a failure, and growing it when nodes come."""

import logging
import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing

from reelcap.base.errors import ReelcapError
from reelcap.base.files import sha256_of
from reelcap.base.storage.lease import check_leases
from reelcap.cluster.attempt import POLL_SECONDS, Attempt
from reelcap.cluster.nodes import Nodes, plan_cluster
from reelcap.cluster.plan import REWARD, TOKEN_AMOUNT, Plan, embedded_cpus
from reelcap.cluster.preflight import data_marker
from reelcap.cluster.probe import MarkerFile
from reelcap.cluster.rewards import RewardPool
from reelcap.cluster.session import ray_session
from reelcap.training.run.record import RunRecord
from reelcap.training.run.run import Run
from reelcap.training.tracking.events import Event, Notice

# How long nodes have to answer, and old workers to leave, before a job settles for fewer workers than it wants.
SETTLE_SECONDS = 3


def launch(run: Run, stopping: Callable[[], bool]) -> Generator[list[Event], None, None]:
    """Train to the end of the recipe or, once `stopping`, to a checkpoint. Yields the new events a few times a second.

    Raises if a node cannot do the job, if a worker finds an error, or if `cluster.restarts` is used up.
    """
    logging.getLogger("ray.train").setLevel(logging.ERROR)
    config = run.recipe.cluster
    with ray_session(embedded_cpus(config)), ExitStack() as stack:
        plan = plan_cluster(config)
        output = MarkerFile(run.out, RunRecord.FILE, sha256_of(run.out / RunRecord.FILE), must_write=True)
        nodes = Nodes(plan, [data_marker(run), output])
        stack.callback(nodes.request_workers, 0)
        standby = [Attempt(plan)]
        stack.callback(_close_all, standby)
        nodes.preflight()
        pool = stack.enter_context(closing(_start_rewards(run, plan))) if run.recipe.scst.steps else None
        step, attempts_without_progress, restarted = run.train_state().step, 0, False
        while step < run.total_steps:
            worker_nodes = yield from _wait_for_nodes(nodes, stopping, strict=not restarted)
            if not worker_nodes:
                return
            with nodes.reserve(worker_nodes), closing(standby.pop() if standby else Attempt(plan)) as attempt:
                attempt.start(run, worker_nodes, pool)
                if restarted or len(worker_nodes) < plan.max_workers:
                    yield [Notice(f"Training on {len(worker_nodes)} of {plan.max_workers} workers after step {step}")]
                for events in _supervise(attempt, nodes, stopping):
                    if events and not standby and not plan.embedded:  # one machine loses no node
                        standby.append(Attempt(plan))
                    yield events
            before, restarted = step, True
            if attempt.failure:
                nodes.probe_again()
                yield _warnings([attempt.failure, *run.recover()])
            step = run.train_state().step
            attempts_without_progress = attempts_without_progress + 1 if step <= before else 0
            if attempt.failure and step < run.total_steps and max(attempts_without_progress, 1) > config.restarts:
                raise ReelcapError(
                    f"{attempt.failure}, and cluster.restarts={config.restarts} is used up with no new "
                    "checkpoint: raise deepspeed.accumulate if nodes are short of memory, or cluster.lost_after if "
                    "they are slow; the same command resumes"
                )


def _close_all(attempts: list[Attempt]) -> None:
    for attempt in attempts:
        attempt.close()


def _start_rewards(run: Run, plan: Plan) -> RewardPool:
    config, resources = run.recipe.cluster, {REWARD: TOKEN_AMOUNT} if plan.reward_nodes else {}
    pool = RewardPool.start(run.rewards(), config.reward_actors, resources=resources, timeout=config.lost_after)
    pool.warm_up()
    return pool


def _wait_for_nodes(
    nodes: Nodes, stopping: Callable[[], bool], strict: bool
) -> Generator[list[Event], None, list[str]]:
    """Wait until enough workers fit, and return a node for each, or none once `stopping`.

    A node that fails its probe is an error if `strict`, and otherwise a warning.
    """
    plan, settled, waiting = nodes.plan, time.monotonic() + SETTLE_SECONDS, False
    while not stopping():
        if (faults := nodes.refresh()) and strict:
            raise ReelcapError(faults[0])
        yield _warnings(faults)
        slots, late = nodes.free_slots(), time.monotonic() > settled
        if len(slots) >= (plan.min_workers if late else plan.max_workers):
            nodes.request_workers(0)
            return slots
        if late:
            nodes.request_workers(plan.min_workers)
            if not waiting:
                yield [Notice(f"Waiting for nodes: the job needs {plan.describe()}, and {len(slots)} fit now")]
            waiting = True
        time.sleep(POLL_SECONDS)
    return []


def _supervise(attempt: Attempt, nodes: Nodes, stopping: Callable[[], bool]) -> Generator[list[Event], None, None]:
    """Yield an attempt's events until it ends. It is asked to stop if `stopping`, or if another worker would fit."""
    plan, running, growing = nodes.plan, len(attempt.worker_nodes), False
    while not (attempt.finished or attempt.failure or (stopping() and not attempt.started)):
        events, error = attempt.poll(stop=stopping() or growing)
        yield events
        if error:
            raise error
        check_leases()
        if attempt.started and running < plan.max_workers and not growing:
            yield _warnings(nodes.refresh())
            growing = bool(nodes.free_slots())
            # An autoscaler whose limits are unknown, such as KubeRay's, is asked for one worker at a time.
            nodes.request_workers(0 if growing else max(1, min(plan.max_workers, plan.capacity) - running))


def _warnings(texts: list[str]) -> list[Event]:
    return [Notice(f"warning: {text}") for text in texts]

"""Keeping a run going on whichever nodes there are: restarting it after a loss, and growing it when there is room."""

import logging
import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing

from reelcap.base.errors import ReelcapError
from reelcap.base.files import sha256_of
from reelcap.base.storage.lease import check_leases
from reelcap.cluster.attempt import POLL_SECONDS, Attempt
from reelcap.cluster.nodes import Nodes, plan_cluster
from reelcap.cluster.plan import REWARD, TOKEN_AMOUNT, embedded_cpus
from reelcap.cluster.preflight import data_witness
from reelcap.cluster.probe import Witness
from reelcap.cluster.rewards import RewardPool
from reelcap.cluster.session import ray_session
from reelcap.training.run.run import Run, RunRecord
from reelcap.training.tracking.events import Event, Notice

# How long nodes have to answer, and old workers to leave, before a job settles for fewer workers than it wants.
SETTLE_SECONDS = 3


def launch(run: Run, stopping: Callable[[], bool]) -> Generator[list[Event], None, None]:
    """Train to the end of the recipe or, once `stopping`, to a checkpoint. Yields what has happened, every moment."""
    logging.getLogger("ray.train").setLevel(logging.ERROR)
    with ray_session(embedded_cpus(run.recipe.cluster)), ExitStack() as stack:
        output = Witness(run.out, RunRecord.FILE, sha256_of(run.out / RunRecord.FILE), written=True)
        nodes = Nodes(plan_cluster(run.recipe.cluster), [data_witness(run), output])
        stack.callback(nodes.ask_for, 0)
        standby = [Attempt()]
        stack.callback(_close_all, standby)
        nodes.preflight()
        pool = stack.enter_context(closing(_start_rewards(run, nodes))) if run.recipe.scst.steps else None
        step, fruitless, restarted = run.position().step, 0, False
        while step < run.total_steps and (seats := (yield from _gather(nodes, stopping, strict=not restarted))):
            with nodes.taking(seats), closing(standby.pop() if standby else Attempt()) as attempt:
                attempt.begin(run, nodes.plan, seats, pool)
                if restarted or len(seats) < nodes.plan.most:
                    yield [Notice(f"Training on {len(seats)} of {nodes.plan.most} workers after step {step}")]
                for events in _follow(attempt, nodes, stopping):
                    if events and not standby and not nodes.plan.embedded:  # one machine loses no node
                        standby.append(Attempt())
                    yield events
            before, restarted = step, True
            if attempt.loss:
                nodes.doubt()
                yield _warnings([attempt.loss, *run.recover()])
            step = run.position().step
            fruitless = fruitless + 1 if step <= before else 0
            if attempt.loss and step < run.total_steps and max(fruitless, 1) > run.recipe.cluster.restarts:
                raise ReelcapError(
                    f"{attempt.loss}, and cluster.restarts={run.recipe.cluster.restarts} is used up with no new "
                    "checkpoint: raise deepspeed.accumulate if nodes are short of memory, or cluster.lost_after if "
                    "they are slow; the same command resumes"
                )


def _close_all(attempts: list[Attempt]) -> None:
    for attempt in attempts:
        attempt.close()


def _start_rewards(run: Run, nodes: Nodes) -> RewardPool:
    cluster, own_nodes = run.recipe.cluster, {REWARD: TOKEN_AMOUNT} if nodes.plan.reward_nodes else {}
    pool = RewardPool.start(run.rewards(), cluster.reward_actors, own_nodes, cluster.lost_after)
    pool.warm_up()
    return pool


def _gather(nodes: Nodes, stopping: Callable[[], bool], strict: bool) -> Generator[list[Event], None, list[str]]:
    """Wait until enough workers fit, and return their nodes. If `strict`, a node that fails its check is an error."""
    plan, settled, waiting = nodes.plan, time.monotonic() + SETTLE_SECONDS, False
    while not stopping():
        if (faults := nodes.refresh()) and strict:
            raise ReelcapError(faults[0])
        yield _warnings(faults)
        seats, late = nodes.seats(), time.monotonic() > settled
        if len(seats) >= (plan.fewest if late else plan.most):
            nodes.ask_for(0)
            return seats
        if late:
            nodes.ask_for(plan.fewest)
            if not waiting:
                yield [Notice(f"Waiting for nodes: the job needs {plan.describe()}, and {len(seats)} fit now")]
            waiting = True
        time.sleep(POLL_SECONDS)
    return []


def _follow(attempt: Attempt, nodes: Nodes, stopping: Callable[[], bool]) -> Generator[list[Event], None, None]:
    plan, running, growing = nodes.plan, len(attempt.seats), False
    while not (attempt.finished or attempt.loss or (stopping() and not attempt.started)):
        events, error = attempt.poll(stopping() or growing)
        yield events
        if error:
            raise error
        check_leases()
        if attempt.started and running < plan.most and not growing:
            yield _warnings(nodes.refresh())
            growing = bool(nodes.seats())
            # An autoscaler whose limits are unknown, such as KubeRay's, is asked for one worker at a time.
            nodes.ask_for(0 if growing else max(1, min(plan.most, plan.capacity) - running))


def _warnings(texts: list[str]) -> list[Event]:
    return [Notice(f"warning: {text}") for text in texts]

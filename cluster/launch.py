"""Keeping a run going on whichever nodes there are: restarting it after a failure, and growing it when nodes come."""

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
from reelcap.cluster.ray_internals import actor_process
from reelcap.cluster.rewards import RewardPool
from reelcap.cluster.session import training_session
from reelcap.cluster.slots import Slots
from reelcap.training.run.record import RunRecord
from reelcap.training.run.run import Run
from reelcap.training.tracking.events import Event, Notice

# How long nodes have to answer, and another run's workers to leave, before a job settles for fewer workers.
SETTLE_SECONDS = 3
JUDGE_SECONDS = 2  # that a pretrained model may take over a sample and its share of the references, on one core


def launch(
    run: Run, stopping: Callable[[], bool], meanwhile: Callable[[], object]
) -> Generator[list[Event], None, None]:
    """Train to the end of the recipe or, once `stopping`, to a checkpoint. Yields the new events a few times a second.

    `meanwhile` is called once, while the first workers start. It may rewrite the run's record.
    Raises if a node cannot do the job, if a worker finds an error, or if `cluster.restarts` is used up.
    """
    config = run.recipe.cluster
    with training_session(embedded_cpus(config)), ExitStack() as stack:
        plan = plan_cluster(run.recipe)
        nodes, slots, standby = Nodes(plan, _markers(run)), Slots(plan), [Attempt(plan)]
        stack.callback(nodes.request_workers, 0)
        stack.callback(slots.move_to, [])
        stack.callback(_close_all, standby)
        nodes.preflight()
        pool = stack.enter_context(closing(_start_rewards(run, plan))) if run.recipe.scst.steps else None
        warming = pool.warm_up() if pool else []
        step, attempts_without_progress, restarted, proven = run.train_state().step, 0, False, set[str]()
        while step < run.total_steps:
            yield from _wait_for_nodes(nodes, slots, stopping, restarted)
            if stopping():
                return
            with closing(standby.pop() if standby else Attempt(plan)) as attempt:
                attempt.start(run, slots, proven)
                if restarted or len(slots) < plan.max_workers:
                    yield [Notice(f"Training on {len(slots)} of {plan.max_workers} workers after step {step}")]
                if not restarted:
                    meanwhile()
                    nodes.expect(_markers(run))
                attempt.train(run, pool)
                for events in _supervise(attempt, nodes, slots, stopping):
                    RewardPool.check(warming)
                    # Only on several nodes can a spare outlive the loss of one.
                    if attempt.started and events and not standby and len(set(slots.nodes)) > 1:
                        standby.append(Attempt(plan))
                        attempt.prepare_spares()
                    yield events
            before, restarted = step, True
            proven |= set(slots.nodes) if attempt.started else set()
            if attempt.unfit_nodes and (plan.embedded or not proven):
                raise ReelcapError(attempt.failure)
            if attempt.failure:
                nodes.unfit |= attempt.unfit_nodes
                nodes.keep_apart(attempt.cut_links)
                silent = nodes.forget_silent()
                if pool:
                    _move_rewards_off(silent, pool)
                yield _warnings([attempt.failure, *run.recover()])
            step = run.train_state().step
            attempts_without_progress = attempts_without_progress + 1 if step <= before else 0
            if attempt.failure and step < run.total_steps and max(attempts_without_progress, 1) > config.restarts:
                raise ReelcapError(
                    f"{attempt.failure}, and cluster.restarts={config.restarts} is used up with no new "
                    "checkpoint: raise deepspeed.accumulate if nodes are short of memory, or cluster.lost_after if "
                    "they are slow; the same command resumes"
                )


def _markers(run: Run) -> list[MarkerFile]:
    output = MarkerFile(run.out, RunRecord.FILE, sha256_of(run.out / RunRecord.FILE), must_write=True)
    return [data_marker(run), output]


def _close_all(attempts: list[Attempt]) -> None:
    for attempt in attempts:
        attempt.close()


def _start_rewards(run: Run, plan: Plan) -> RewardPool:
    config, resources = run.recipe.cluster, {REWARD: TOKEN_AMOUNT} if plan.reward_nodes else {}
    samples = run.recipe.scst.batch_clips * (run.recipe.scst.samples + 1) / config.reward_actors
    timeout = 2 * config.lost_after + JUDGE_SECONDS * samples * bool(run.recipe.judged_rewards)
    return RewardPool.start(run.rewards(), config.reward_actors, resources, timeout, gpu=bool(run.recipe.reward_gpus))


def _move_rewards_off(silent_nodes: set[str], pool: RewardPool) -> None:
    """Ray would restart these actors only after a minute, and each new worker would first wait for them."""
    for number, actor in enumerate(pool.actors):
        if actor_process(actor).node in silent_nodes:
            pool.restart_here(number)


def _wait_for_nodes(
    nodes: Nodes, slots: Slots, stopping: Callable[[], bool], restarted: bool
) -> Generator[list[Event], None, None]:
    """Wait until enough workers fit and take a slot for each, or until `stopping`.

    A node that fails its probe is an error at the start, and a warning once `restarted`.
    """
    plan, settled, waiting = nodes.plan, time.monotonic() + SETTLE_SECONDS, False
    while not stopping():
        if (faults := nodes.refresh()) and not restarted:
            raise ReelcapError(faults[0])
        yield _warnings(faults)
        chosen = nodes.choose([slot.node for slot in slots if not slot.was_taken])
        late = time.monotonic() > settled
        if len(chosen) >= (plan.min_workers if late or restarted else plan.max_workers):
            nodes.request_workers(0)
            slots.move_to(chosen)
            return
        if late:
            slots.move_to([])  # two jobs that each held some would wait for each other
            nodes.request_workers(plan.min_workers)
            if not waiting:
                yield [Notice(f"Waiting for nodes: the job needs {plan.describe()}, and {len(chosen)} fit now")]
            waiting = True
        time.sleep(POLL_SECONDS)


def _supervise(
    attempt: Attempt, nodes: Nodes, slots: Slots, stopping: Callable[[], bool]
) -> Generator[list[Event], None, None]:
    """Yield an attempt's events until it ends. It is asked to stop if `stopping`, or if more workers would fit."""
    plan, running, growing = nodes.plan, len(slots), False
    while not (attempt.finished or attempt.failure or (stopping() and not attempt.started)):
        events, error = attempt.poll(stop=stopping() or growing)
        yield events
        if error:
            raise error
        check_leases()
        if attempt.started and running < plan.max_workers and not growing:
            yield _warnings(nodes.refresh())
            growing = len(nodes.choose(slots.nodes)) > running
            # An autoscaler whose limits are unknown, such as KubeRay's, is asked for one worker at a time.
            nodes.request_workers(0 if growing else max(1, min(plan.max_workers, plan.capacity) - running))


def _warnings(texts: list[str]) -> list[Event]:
    return [Notice(f"warning: {text}") for text in texts]

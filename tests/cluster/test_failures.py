"""Which errors in a worker are worth a restart."""

import errno

import pytest
import ray
from torch.distributed import DistBackendError

from reelcap import ReelcapError
from reelcap.cluster.worker import classify_failure


@pytest.mark.parametrize(
    "error",
    [
        DistBackendError("NCCL error\nLast error:\nno socket interface found"),
        RuntimeError("[gloo/transport/tcp/pair.cc:547] Connection closed by peer"),
        ray.exceptions.RayError("the actor is unavailable"),
    ],
)
def test_what_another_process_caused_is_retried_and_keeps_its_cause(error):
    failure = classify_failure(error)
    assert failure.error is None and failure.cause.endswith(str(error).splitlines()[-1])


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (KeyError("a bug"), RuntimeError),
        (ray.exceptions.RayTaskError("score", "", KeyError("a bug in a reward actor")), RuntimeError),
        (ReelcapError("a cut shard"), ReelcapError),
        (OSError(errno.ENOSPC, "No space left on device"), OSError),
    ],
)
def test_bugs_and_bad_input_are_not(error, kind):
    assert type(classify_failure(error).error) is kind

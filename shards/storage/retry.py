"""Which failures of remote storage pass, and for how long to try again."""

import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from trajfeed.shards.errors import UsageError
from trajfeed.shards.storage.checksum import ChecksumError
from trajfeed.shards.storage.counters import Counters

Result = TypeVar("Result")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0
_SLOWEST_BYTES_PER_SECOND = 1e6
_FIRST_CONTACT_SECONDS = 8.0
_SAME_DAMAGE_LIMIT = 8
_PASSING_CODES = {"RequestTimeout", "ConditionalRequestConflict", "IncompleteBody", "BadDigest"}
_LASTING_NAMES = ("Credential", "ParamValidation", "Certificate", "ProfileNotFound", "Token")
_LASTING_TYPES = (
    *(FileNotFoundError, FileExistsError, PermissionError, IsADirectoryError, NotADirectoryError),
    *(ValueError, TypeError, NotImplementedError, ImportError, MemoryError),
)
_jitter = random.SystemRandom()  # leaves the user's seeded generator alone, and differs in forks


@dataclass(frozen=True)
class Retry:
    """How patient to be with remote storage.

    A request is tried again, with growing and jittered pauses, for `deadline` seconds from its
    first failure. An attempt counts as stalled after `timeout` seconds plus one for each MB;
    each stall doubles that.
    """

    deadline: float = 120.0
    timeout: float = 5.0

    def __post_init__(self) -> None:
        if not (self.deadline >= 0 and self.timeout > 0):
            raise UsageError(f"{self} needs a deadline of 0 or more and a timeout above 0.")


def keep_trying(
    attempt: Callable[[float], Result], retry: Retry, size: int, counters: Counters, reached: bool
) -> Result:
    """`attempt(timeout)`, repeated until it works, fails for good, or the deadline passes.

    An address that has never been `reached` and refuses to connect is more likely mistyped than
    down, and the same wrong bytes again and again are damage at rest: both give up early.
    """
    failing_since = None
    allowance = retry.timeout + size / _SLOWEST_BYTES_PER_SECOND
    timeout, pause = allowance, _FIRST_PAUSE
    damage: Counter[str] = Counter()
    while True:
        try:
            return attempt(timeout)
        except Exception as error:
            deadline = retry.deadline
            if isinstance(error, ChecksumError):
                damage[repr(error.args)] += 1
                if damage[repr(error.args)] >= _SAME_DAMAGE_LIMIT:
                    raise
            elif not _may_pass(error):
                raise
            elif not reached and any("Connector" in type(e).__name__ for e in _causes(error)):
                deadline = min(deadline, _FIRST_CONTACT_SECONDS)
            failing_since = failing_since or time.monotonic()  # a long upload may fail late
            left = deadline - (time.monotonic() - failing_since)
            if left <= 0:
                raise
            if isinstance(error, TimeoutError):
                timeout *= 2
            timeout = min(timeout, left + allowance)
        counters.retries += 1
        time.sleep(min(left, pause * _jitter.uniform(0.5, 1)))
        pause = min(2 * pause, _LONGEST_PAUSE)


def status_of(error: BaseException) -> tuple[int | None, str | None]:
    """The HTTP status and the S3 error code behind `error`, where it has them."""
    for cause in _causes(error):
        response = getattr(cause, "response", None)
        if isinstance(response, dict) and "ResponseMetadata" in response:
            status = response["ResponseMetadata"].get("HTTPStatusCode")
            return status, response.get("Error", {}).get("Code")
        if isinstance(status := getattr(cause, "status", None), int):
            return status, None
    return None, None


def _may_pass(error: Exception) -> bool:
    status, code = status_of(error)
    if status is not None and status >= 400:
        return status in (408, 429) or (status >= 500 and status != 501) or code in _PASSING_CODES
    names = " ".join(type(cause).__name__ for cause in _causes(error))
    return not isinstance(error, _LASTING_TYPES) and not any(n in names for n in _LASTING_NAMES)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(8):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__

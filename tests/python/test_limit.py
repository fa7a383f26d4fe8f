"""The rate-limited map, and the limiter under it."""

import asyncio
import itertools
import pickle
import threading
import time

import firehaul
import pytest


def test_results_keep_the_order_of_an_endless_input():
    items = itertools.count()
    results = firehaul.rate_limited(lambda n: n * 2, items, max_parallelism=4)
    assert list(itertools.islice(results, 10)) == list(range(0, 20, 2))
    assert next(items) <= 14


def test_results_can_come_as_they_finish():
    first_may_end = threading.Event()
    results = firehaul.rate_limited(
        lambda n: (n or first_may_end.wait(60)) and n, [0, 1], in_order=False
    )
    assert next(results) == 1
    first_may_end.set()
    assert list(results) == [0]


def test_calls_start_no_faster_than_the_rate():
    before = time.monotonic()
    starts = sorted(firehaul.rate_limited(lambda _: time.monotonic(), range(11), rate=100))
    assert starts[-1] - before >= 0.09


def test_a_calls_exception_comes_in_its_place():
    results = firehaul.rate_limited(lambda n: 1 / n, [1, 0, 1])
    assert next(results) == 1
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_the_calls_that_fit_run_at_once():
    together = threading.Barrier(3, timeout=60)
    limiter = firehaul.RateLimiter(max_parallelism=3)
    assert sorted(limiter.map(lambda _: together.wait(), range(6))) == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize(
    "twin",
    [
        lambda limiter: pickle.loads(pickle.dumps(limiter)),
        lambda _: firehaul.RateLimiter(max_parallelism=1, name="api"),
    ],
    ids=["pickled", "named"],
)
def test_copies_of_a_limiter_share_its_slots(twin):
    async def main():
        limiter = firehaul.RateLimiter(max_parallelism=1, name="api")
        with limiter.acquire(), pytest.raises(TimeoutError):
            await asyncio.wait_for(twin(limiter).acquire_async(), 0.05)
        (await twin(limiter).acquire_async()).release()

    asyncio.run(main())


@pytest.mark.parametrize("limits", [{"rate": float("nan")}, {"max_parallelism": 0}])
def test_a_wrong_limit_is_refused_at_once(limits):
    with pytest.raises(firehaul.UsageError, match=next(iter(limits))):
        firehaul.rate_limited(str, [], **limits)

"""`RateLimited`. Pipelines run in this process, so functions can share its globals."""

import threading
import time

import apache_beam as beam
import pytest
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker
from apache_beam.metrics import Metrics
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms.userstate import CombiningValueStateSpec
from apache_beam.transforms.window import FixedWindows, IntervalWindow, TimestampedValue
from apache_beam.utils.windowed_value import WindowedValue
from beam_support import counters, pipeline, tap
from firehaul.beam import RateLimited

TWO_THREADS = ["--direct_num_workers=2", "--direct_running_mode=multi_threading"]
events = []
four_at_once = threading.Barrier(4, timeout=30)


@pytest.fixture(autouse=True)
def no_events():
    events.clear()


def call(n, *_):
    events.append((time.monotonic(), 1))
    time.sleep(0.01)
    events.append((time.monotonic(), -1))
    return n


def most_at_once():
    steps = [step for _, step in sorted(events)]
    return max(sum(steps[: end + 1]) for end in range(len(steps)))


@pytest.mark.parametrize("is_lazy", [False, True])
def test_the_rate_holds_across_bundles_threads_and_steps_of_one_name(is_lazy):
    with pipeline(*TWO_THREADS) as job:
        numbers = job | beam.Create(range(20))
        side = [beam.pvalue.AsIter(numbers)] if is_lazy else []
        limits = {"rate": 40, "limit_name": "api"}
        first = numbers | "First" >> RateLimited(call, *side, **limits)
        assert_that(first | "Second" >> RateLimited(call, *side, **limits), equal_to(range(20)))
    assert max(events)[0] - min(events)[0] >= 0.9 * 39 / 40


def meet(n):
    four_at_once.wait()
    return call(n)


def test_calls_reach_the_parallelism_and_keep_their_order(tmp_path):
    with pipeline() as job:
        numbers = job | beam.Create(range(40), reshuffle=False)
        outputs = tap(numbers | RateLimited(meet, max_parallelism=4), tmp_path / "outputs")
    assert list(outputs) == list(range(40))


def test_the_parallelism_holds_across_bundles():
    with pipeline(*TWO_THREADS) as job:
        job | beam.Create(range(60)) | RateLimited(call, max_parallelism=3)
    assert len(events) == 120
    assert most_at_once() <= 3


class Everything(beam.DoFn):
    def setup(self):
        events.append("setup")

    def start_bundle(self):
        events.append("start")

    def process(self, n, add, at=beam.DoFn.TimestampParam, scale=1, own=beam.DoFn.WindowParam):
        time.sleep(0.02)
        events.append("process")
        Metrics.counter("mine", "seen").inc()
        yield n * scale + add, int(at), int(own.start)
        yield TimestampedValue("moved", at + 100)
        yield beam.TaggedOutput("other", n)

    def finish_bundle(self):
        events.append("finish")
        yield beam.TaggedOutput("other", WindowedValue("last", 5, [IntervalWindow(0, 10)]))

    def teardown(self):
        events.append("teardown")


def placed(value, at=beam.DoFn.TimestampParam, own=beam.DoFn.WindowParam):
    return value, at, own


def test_a_dofn_behaves_as_under_pardo(tmp_path):
    def run(kind):
        job = pipeline()
        add = beam.pvalue.AsSingleton(job | "Side" >> beam.Create([1000]))
        numbers = job | beam.Create(range(30)) | beam.Map(lambda n: TimestampedValue(n, n))
        step = kind(Everything(), add, 2).with_outputs("other", main="main")
        outputs = numbers | beam.WindowInto(FixedWindows(10)) | step
        kept = [
            tap(outputs[tag] | tag >> beam.Map(placed), tmp_path / f"{kind.__name__} {tag}")
            for tag in ("main", "other")
        ]
        seen, calls = counters(job.run())["seen"], events.copy()
        events.clear()
        return [list(one) for one in kept], seen, calls

    limited = run(RateLimited)
    assert limited == run(beam.ParDo)
    assert limited[1:] == (30, ["setup", "start", *["process"] * 30, "finish", "teardown"])


def test_a_function_behaves_as_under_map():
    def describe(pair, prefix, suffix="?", key=beam.DoFn.KeyParam, *, names):
        return f"{prefix}{names[key]}{pair[1]}{suffix}"

    with pipeline() as job:
        names = beam.pvalue.AsDict(job | "Names" >> beam.Create([("a", "ada")]))
        texts = job | beam.Create([("a", 1)]) | RateLimited(describe, "<", names=names)
        assert_that(texts | RateLimited(str.upper), equal_to(["<ADA1?"]))


class Running(beam.DoFn):
    TOTAL = CombiningValueStateSpec("total", sum)

    def process(self, pair, total=beam.DoFn.StateParam(TOTAL)):  # noqa: B008
        total.add(call(pair[1]))
        yield total.read()


class Count(beam.DoFn, beam.RestrictionProvider):
    def initial_restriction(self, n):
        return OffsetRange(0, n)

    def create_tracker(self, restriction):
        return OffsetRestrictionTracker(restriction)

    def restriction_size(self, _, restriction):
        return restriction.size()

    def process(self, n, tracker=beam.DoFn.RestrictionParam()):  # noqa: B008
        position = tracker.current_restriction().start
        while tracker.try_claim(position):
            yield position
            position += 1


def test_stateful_and_splittable_dofns_work():
    job = pipeline()
    totals = job | beam.Create([("k", 1)] * 3) | RateLimited(Running(), rate=5)
    assert_that(totals | RateLimited(Count()), equal_to([0, 0, 1, 0, 1, 2]))
    assert counters(job.run())["calls"] == 6
    assert max(events)[0] - min(events)[0] >= 0.9 * 2 / 5


def test_an_exception_fails_the_bundle_or_is_blamed_on_its_own_element():
    with pytest.raises(Exception, match="by zero"), pipeline() as job:
        job | beam.Create([1, 0, 2]) | RateLimited(lambda n: 2 // n)
    with pipeline() as job:
        step = RateLimited(lambda n: 2 // n).with_exception_handling()
        good, bad = job | beam.Create([1, 0, 2]) | step
        assert_that(good, equal_to([2, 1]), label="Good")
        assert_that(bad | beam.Keys(), equal_to([0]), label="Bad")

"""The writer that a worker's bundles share."""

import pickle
import uuid
from concurrent.futures import ThreadPoolExecutor

import firehaul
import pyarrow as pa
import pytest
from firehaul.worker import SharedWriter


@pytest.fixture
def users(sandbox):
    """Shared writers outlive a test, so each has an address of its own."""
    return f"firestore://demo/{uuid.uuid4().hex}"


def names(address):
    return sorted(record["__name__"] for record in firehaul.read(address))


def test_concurrent_bundles_get_just_their_own_outcomes(users):
    shared = SharedWriter(users, buffer_max_count=20)

    def task(number):
        bundle = pickle.loads(pickle.dumps(shared)).bundle()
        for n in range(100):
            bundle.set(f"{number}-{n:02}", {"task": number, "v": [[1]] if n < number else 1})
        return bundle.flush(), bundle.flush()

    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(task, range(8)))
    size = results[0][0].written.bytes / 100
    assert size > 50
    for number, (result, again) in enumerate(results):
        assert result.written == firehaul.WriteSuccessSummary(100 - number, (100 - number) * size)
        assert [failure.record["task"] for failure in result.failures] == [number] * number
        assert (again.written.count, again.failures) == (0, [])
    assert SharedWriter(users, buffer_max_count=20).metrics()["read"] == 800
    with pytest.raises(firehaul.FailedWritesError, match="7 writes failed"):
        results[7][0].raise_for_failures()


def test_a_bundle_does_not_wait_for_an_earlier_one(users, sandbox):
    shared = SharedWriter(users, initial_backoff="2m")
    slow, quick = shared.bundle(), shared.bundle()
    sandbox.configure(aborted=1)
    slow.set("slow", {})
    while shared.metrics()["limit"] != "retry backoff":
        pass
    sandbox.configure(aborted=0)
    quick.set("quick", {})
    assert quick.flush().written.count == 1
    assert names(users) == ["quick"]


def test_a_writer_that_has_stopped_is_replaced_for_the_next_bundle(users, sandbox):
    shared = SharedWriter(users, give_up_after="50ms")
    sandbox.configure(outage=True)
    first = shared.bundle()
    first.set("a", {})
    with pytest.raises(firehaul.GaveUpError):
        first.flush()
    sandbox.configure(outage=False)
    second = shared.bundle()
    second.set("a", {})
    assert second.flush().written.count == 1


@pytest.mark.parametrize(("allow_unsafe", "written"), [(False, ["c"]), (True, ["a", "b", "c"])])
def test_writes_that_are_unsafe_to_repeat_need_an_opt_in(users, allow_unsafe, written):
    bundle = SharedWriter(users, allow_unsafe=allow_unsafe).bundle()
    bundle.merge("a", {"n": firehaul.Increment(1)})
    bundle.write_all(pa.table({"__name__": ["b"], "__op__": ["create"]}))
    bundle.merge("c", {"n": firehaul.Maximum(1)})
    failures = bundle.flush().failures
    assert names(users) == written
    assert sum("allow_unsafe=True" in one.message for one in failures) == 3 - len(written)


def test_generated_ids_depend_only_on_the_seed_and_the_serial(users):
    def run(seed, write):
        bundle = SharedWriter(users, auto_id=True).bundle(seed)
        write(bundle)
        bundle.flush().raise_for_failures()
        return len(names(users))

    assert run("task 1", lambda bundle: bundle.write_all([{"n": 0}, {"n": 1}])) == 2
    assert run("task 1", lambda bundle: bundle.write_all(pa.table({"n": [0, 1]}))) == 2
    assert run("task 1", lambda bundle: bundle.write({"n": 1}, serial=1)) == 2
    assert run("task 2", lambda bundle: bundle.write({"n": 0})) == 3

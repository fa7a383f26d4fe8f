"""Iterators and handles that several threads share. Each runs apart, since it might crash."""

import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import firehaul
import pytest
from firehaul.worker import SharedWriter

USERS = "firestore://demo/users"
COUNT = 2000

PRELUDE = f"""
import itertools, pyarrow
from concurrent.futures import ThreadPoolExecutor
KEYS = [str(n) for n in range({COUNT})]
scan, reader = firehaul.read(USERS), firehaul.FirestoreReader("firestore://demo")
def shared(iterator):
    with ThreadPoolExecutor(4) as threads:
        return [item for share in threads.map(list, [iterator] * 4) for item in share]
"""

# Each gives the keys of what the threads took between them.
READS = {
    "records": "[one['__name__'] for one in shared(iter(scan))]",
    "get": "[one['__name__'] for one in shared(scan.get(KEYS))]",
    "batches": """[
        key
        for batch in shared(scan.batches(pyarrow.schema([('__name__', pyarrow.string())])))
        for key in batch['__name__'].to_pylist()
    ]""",
    "list_documents": """[
        one.name.rpartition('/')[2]
        for one in shared(reader.list_documents(dict(parent=reader.name(), collection_id='users')))
    ]""",
    # A chain lets go of an iterator that ends in one thread while others are still inside it.
    "chained": "[one['__name__'] for one in shared(itertools.chain(scan))]",
}


@pytest.fixture
def output_of(start, sandbox):
    firehaul.write(USERS, ({"__name__": str(n)} for n in range(COUNT)))
    sandbox.configure(latency="20ms", stream_rate=5000)

    def output_of(program):
        child = start(PRELUDE + textwrap.dedent(program))
        output, errors = child.communicate(timeout=60)
        assert (child.returncode, errors) == (0, "")
        return output.split()

    return output_of


@pytest.mark.parametrize("read", READS)
def test_threads_that_share_a_read_get_each_record_once(output_of, read):
    assert output_of(f"print(sorted({READS[read]}) == sorted(KEYS))") == ["True"]


def test_every_thread_that_shares_a_read_hears_of_its_failure(output_of):
    program = """
        batches = scan.batches(pyarrow.schema([("__name__", pyarrow.int64())]))
        with ThreadPoolExecutor(4) as threads:
            for share in [threads.submit(list, batches) for _ in range(4)]:
                print(type(share.exception()).__name__)
    """
    assert output_of(program) == ["UsageError"] * 4


def test_a_read_goes_on_after_a_signal_handler_raises_or_tries_to_share_it(output_of, sandbox):
    # Signals are looked for every 50 ms, and the first record must not come before that.
    sandbox.configure(latency="200ms")
    program = """
        import signal
        records = iter(scan)
        signal.signal(signal.SIGALRM, lambda *_: next(records))
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        try:
            next(records)
        except RuntimeError:
            print(len(list(records)))
    """
    assert output_of(program) == [str(COUNT)]


def test_a_read_that_lost_records_to_an_exception_does_not_end_as_if_whole(sandbox, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    firehaul.write(USERS, [{"__name__": "a", "at": firehaul.GeoPoint(1, 2)}])
    monkeypatch.setattr("firehaul._values.GeoPoint", interrupt)
    records = iter(firehaul.read(USERS))
    with pytest.raises(KeyboardInterrupt):
        next(records)
    with pytest.raises(firehaul.ClosedError, match="read again"):
        next(records)


def test_a_flush_reports_no_write_that_another_thread_made_while_it_waited(sandbox):
    sandbox.configure(latency="500ms")
    bundle = SharedWriter(USERS, emulator=sandbox.address).bundle()
    bundle.set("first", {})
    with ThreadPoolExecutor(1) as threads:
        first = threads.submit(bundle.flush)
        while not sandbox.stats()["requests"]:
            time.sleep(0.01)
        time.sleep(0.1)
        bundle.update("absent", {"n": 1})
        results = [first.result(), bundle.flush()]
    assert sum(result.written.count for result in results) == 1
    assert sum(len(result.failures) for result in results) == 1

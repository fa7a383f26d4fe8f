"""Pipelines on Beam's FnApiRunner, and ways to see what their workers did."""

import os
import pickle
from collections import Counter
from pathlib import Path

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

TWO_PROCESSES = ["--direct_num_workers=2", "--direct_running_mode=multi_processing"]

# Workers unpickle the tests' functions by name.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
)


def pipeline(*flags):
    return beam.Pipeline(runner=FnApiRunner(), options=PipelineOptions(list(flags)))


class Tap:
    """Keeps a step's outputs in a file for each process, so that they outlive a killed worker."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(exist_ok=True)

    def keep(self, value):
        with (self.folder / str(os.getpid())).open("ab") as file:
            file.write(pickle.dumps(value))

    @property
    def processes(self):
        return {int(path.name) for path in self.folder.iterdir()}

    def __iter__(self):
        for path in self.folder.iterdir():
            with path.open("rb") as file:
                while file.peek():
                    yield pickle.load(file)


def tap(values, folder):
    kept = Tap(folder)
    values | f"Tap {folder.name}" >> beam.Map(kept.keep)
    return kept


def counters(result, step=""):
    totals = Counter()
    for one in result.metrics().query()["counters"]:
        if step in one.key.step:
            totals[one.key.metric.name] += one.committed
    return totals

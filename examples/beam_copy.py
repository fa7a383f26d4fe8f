"""Copies the adults among Firestore's users to a Bigtable table, on two worker processes.

python examples/beam_copy.py --project demo
"""

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from firehaul.beam import ReadFromFirestore, WriteToBigtable

options = PipelineOptions(direct_num_workers=2, direct_running_mode="multi_processing")

with beam.Pipeline(runner=FnApiRunner(), options=options) as pipeline:
    (
        pipeline
        | ReadFromFirestore("firestore:///users", where=("age", ">=", 21))
        | beam.Map(lambda user: {"__key__": user["__name__"], "profile": {"age": user["age"]}})
        | WriteToBigtable("bigtable:///people/adults", create_table=True)
        | beam.Map(lambda summary: summary.count)
        | beam.CombineGlobally(sum)
        | beam.Map(lambda count: print(f"copied {count} rows", flush=True))
    )

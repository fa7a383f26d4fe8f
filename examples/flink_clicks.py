"""Keeps each user's last page in Bigtable: flink_clicks.py bigtable://PROJECT/INSTANCE/TABLE"""

import sys

import firehaul.flink
from pyflink.datastream import StreamExecutionEnvironment

env = StreamExecutionEnvironment.get_execution_environment()
env.set_parallelism(2)
env.enable_checkpointing(10_000)

clicks = env.from_collection([{"user": f"u{n % 3}", "page": f"/item/{n}"} for n in range(300)])
firehaul.flink.write(
    clicks, sys.argv[1], ordering_mode="per-key", id="user", family="last", create_table=True
)
env.execute("clicks")

"""Transforms for Apache Beam. They need the `beam` extra."""

from firehaul._outcomes import FailedWritesError, WriteFailure, WriteSuccessSummary
from firehaul.beam._limit import RateLimited
from firehaul.beam._read import (
    BatchGetDocuments,
    ListCollectionIds,
    ListDocuments,
    PartitionQuery,
    ReadFromBigtable,
    ReadFromFirestore,
    RunQuery,
)
from firehaul.beam._settings import FirehaulOptions
from firehaul.beam._write import WriteToBigtable, WriteToFirestore

__all__ = [
    "BatchGetDocuments",
    "FailedWritesError",
    "FirehaulOptions",
    "ListCollectionIds",
    "ListDocuments",
    "PartitionQuery",
    "RateLimited",
    "ReadFromBigtable",
    "ReadFromFirestore",
    "RunQuery",
    "WriteFailure",
    "WriteSuccessSummary",
    "WriteToBigtable",
    "WriteToFirestore",
]

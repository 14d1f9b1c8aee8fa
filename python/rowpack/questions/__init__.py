"""Typed questions: yes/no, choice and score, with probabilities, for one state or a table."""

from rowpack.concurrency import Aborted, Outcome, afan_out, fan_out
from rowpack.errors import BudgetError
from rowpack.questions.client import Client
from rowpack.questions.endpoint import Endpoint, auth_state, backend_host
from rowpack.questions.types import (
    CallError,
    Choice,
    ChoiceAnswer,
    Noul,
    NoulAnswer,
    Result,
    Results,
    Score,
    ScoreAnswer,
    ValidationError,
)
from rowpack.questions.validation import chunk_request

__all__ = [
    "Aborted",
    "BudgetError",
    "CallError",
    "Choice",
    "ChoiceAnswer",
    "Client",
    "Endpoint",
    "Noul",
    "NoulAnswer",
    "Outcome",
    "Result",
    "Results",
    "Score",
    "ScoreAnswer",
    "ValidationError",
    "afan_out",
    "auth_state",
    "backend_host",
    "chunk_request",
    "fan_out",
]

"""Resumes checkpoints of format version 1, whose trees were grown under rules version 1.

Such a file holds the candidates' results and not a plan. The candidates' settings are derived
again, so `tests/test_released_files.py` fails if the rules of version 1 ever change.
"""

import hashlib
import json
import math
from dataclasses import replace
from typing import Any

from hornbeam.formats import native
from hornbeam.formats.checks import each, one
from hornbeam.model.scoring import Scorer
from hornbeam.params import Params
from hornbeam.training.automatic.candidates import (
    propose_candidates,
    propose_first_candidate,
    propose_options,
)
from hornbeam.training.automatic.results import CandidateResult, SearchResults
from hornbeam.training.plan import MAX_ROUNDS
from hornbeam.training.problem import Problem

_HEADER_KEYS = (
    "objective", "link", "classes", "needs_offset", "parameters", "named", "loose_names",
    "absent_is_missing", "columns", "derived", "trees_per_round", "averaged", "shapes",
)  # fmt: skip
_COLUMN_KEYS = (
    "name", "kind", "categories", "special_values", "special_labels", "single_precision", "knots",
    "blank", "hashes",
)  # fmt: skip


def use_released_rules(params: Params) -> Params:
    return replace(params, plan={**(params.plan or {}), "rules_version": 1})


def read_search_results(findings: Any, problem: Problem) -> SearchResults:
    """Raises whatever a malformed entry causes, for the caller to attribute."""
    columns = problem.schema.columns
    features = tuple(native.read_arithmetic(entry, columns) for entry in findings["features"])
    options = replace(propose_options(problem), pair_features=features)
    first_round_count = one(findings["outcomes"][0]["rounds"], int)
    settings = [
        propose_first_candidate(problem),
        *propose_candidates(problem, options, first_round_count),
    ]
    candidates = [
        CandidateResult(
            candidate_settings,
            one(entry["rounds"], int),
            one(entry["loss"], float),
            {name: list(each(values, float)) for name, values in entry["curves"].items()},
        )
        for candidate_settings, entry in zip(settings, findings["outcomes"], strict=False)
    ]
    growth = one(findings["growth"], float)
    if not (
        all(0 < each.round_count <= MAX_ROUNDS for each in candidates) and 0 < growth < math.inf
    ):
        raise ValueError("the candidates' results are out of range")
    return SearchResults(candidates, options, growth)


def write_released_model(model: Scorer) -> bytes:
    """The file of format version 1, from which such a checkpoint took its digest of init_model."""
    content = native.to_bytes(model)
    *_, header_size = native.PREAMBLE.unpack_from(content)
    header_end = native.PREAMBLE.size + header_size
    header = json.loads(content[native.PREAMBLE.size : header_end])
    header["columns"] = [
        {key: column[key] for key in _COLUMN_KEYS if key in column} for column in header["columns"]
    ]
    for feature in header["derived"]:
        feature.pop("has_missing", None)
    text = json.dumps({key: header[key] for key in _HEADER_KEYS}, separators=(",", ":")).encode()
    arrays = content[header_end : -hashlib.sha256().digest_size]
    body = native.PREAMBLE.pack(native.MAGIC, 1, len(text)) + text + arrays
    return body + hashlib.sha256(body).digest()

"""The rounds of a fit, kept for its checkpoint.

Random draws are keyed on the round, so replaying the saved trees restores everything else: scores,
metrics, and the state of each kind of boosting.
"""

import itertools
import json
import time
from collections.abc import Callable, Mapping
from typing import Any

from hornbeam.errors import ModelFileError, ParameterError
from hornbeam.formats.checks import each, one
from hornbeam.training.blend import Blend
from hornbeam.training.booster import Booster
from hornbeam.training.checkpoint_file import Checkpoint, reading, seal, unseal
from hornbeam.training.fingerprint import describe_inputs, describe_setup
from hornbeam.training.problem import Examples, Problem
from hornbeam.training.saved_trees import pack, unpack

# Raise it when a tree's record changes, or when the same call would grow other trees.
_VERSION = 2
_LENGTH_BYTES = 8


class Journal:
    """A checkpoint's content. A file that is resumed keeps its ``version``.

    ``findings`` is the automatic mode's outcome as JSON, which saves a resumed fit its search.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.name, self._checkpoint, self._writes = checkpoint.name, checkpoint, False
        self._due = time.monotonic() + checkpoint.interval
        self.version = _VERSION
        self.findings: Any = None
        self._fingerprint: dict[str, Any] = {}
        self._rounds: list[memoryview] = []
        if checkpoint.content is not None:
            with reading(self.name):
                self._read(unseal(checkpoint.content))
        self._n_saved = len(self._rounds)

    def check_inputs(
        self, problem: Problem, evaluations: Mapping[str, Examples], init_model_file: bytes
    ) -> None:
        """Refuse a call that differs from the one that wrote the checkpoint."""
        self._writes = problem.examples.target.peers.rank == 0
        self._agree(describe_inputs(problem, evaluations, init_model_file))

    def _read(self, body: memoryview) -> None:
        start = _LENGTH_BYTES + int.from_bytes(body[:_LENGTH_BYTES], "little")
        header = json.loads(bytes(body[_LENGTH_BYTES:start]))
        self.version = one(header["version"], int)
        if not 1 <= self.version <= _VERSION:
            raise ModelFileError("another version of Hornbeam wrote it")
        self._fingerprint, self.findings = one(header["fingerprint"], dict), header["findings"]
        ends = itertools.accumulate(each(header["lengths"], int), initial=start)
        self._rounds = [body[first:stop] for first, stop in itertools.pairwise(ends)]

    def _refusal(self, names: list[str]) -> ParameterError:
        return ParameterError(
            f"cannot resume from {self.name}: its fit differed in {', '.join(names)}. It is left "
            "as it is; to start afresh, delete it or give another checkpoint path"
        )

    def _agree(self, described: dict[str, str]) -> None:
        saved = self._fingerprint
        if names := [name for name, value in described.items() if saved.get(name, value) != value]:
            raise self._refusal(names)
        self._fingerprint = saved | described

    def follow(self, problem: Problem, booster: Booster | Blend) -> Callable[[], None]:
        """A function in place of ``booster.advance``: it replays a round, or grows and keeps it."""
        self._agree(describe_setup(problem, booster.next_up.engine.bins))

        def advance() -> None:
            if booster.rounds < len(self._rounds):
                self._replay(booster, callable(problem.params.objective))
                return
            booster.advance()
            if self._writes:
                self._rounds.append(memoryview(pack(booster.last_round)))
                if time.monotonic() >= self._due:
                    self.save()

        return advance

    def _replay(self, booster: Booster | Blend, custom_loss: bool) -> None:
        saved = self._rounds[booster.rounds]
        with reading(self.name):
            trees = unpack(saved, booster.next_up)
        if not (custom_loss and booster.rounds == len(self._rounds) - 1):
            booster.advance(trees)
            return
        # A function has no fingerprint, so it has to grow the last round again.
        booster.advance()
        grown = [tree.values for tree in booster.last_round]
        if grown != [tree.values for tree in trees]:
            raise self._refusal(["objective"])

    def save(self) -> None:
        """Write the checkpoint, unless it already holds every complete round."""
        if len(self._rounds) > self._n_saved:
            header = {
                "version": self.version,
                "fingerprint": self._fingerprint,
                "findings": self.findings,
                "lengths": list(map(len, self._rounds)),
            }
            text = json.dumps(header, separators=(",", ":")).encode()
            length = len(text).to_bytes(_LENGTH_BYTES, "little")
            self._checkpoint.write(seal(b"".join([length, text, *self._rounds])))
            self._n_saved = len(self._rounds)
            self._due = time.monotonic() + self._checkpoint.interval

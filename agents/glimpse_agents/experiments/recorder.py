"""Step 3 of a comparison: play the episodes that are not stored yet, and collect all recordings."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

from glimpse_agents.chat.controls import add_answer_changes, describe_chat_policy
from glimpse_agents.experiments.inputs import Identity, identify_model
from glimpse_agents.experiments.jobs import TrainingJob
from glimpse_agents.experiments.models import Models, create_provenance, list_runs
from glimpse_agents.experiments.plan import Plan, reload_reference
from glimpse_agents.experiments.registry import POLICIES
from glimpse_agents.experiments.rows import Row, describe_runs, write_rows
from glimpse_agents.experiments.store import RECORDS_NAME, RecordStore, identify_episodes
from glimpse_agents.experiments.tables import Options
from glimpse_agents.experiments.user_modules import attribute_errors, is_reference
from glimpse_gym import Feature, GlimpseError, distributed
from glimpse_gym.errors import escape_control_characters
from glimpse_gym.evaluation import Evaluation, Journal, Recording, adapt_world, get_member_perceivers
from glimpse_gym.evaluation.protocols import SupportsReferences
from glimpse_gym.progress import console
from glimpse_gym.validation import to_json


@dataclass(frozen=True)
class Recordings:
    """All episodes of one table. Each list has a recording per training seed, or a single one."""

    plan: Plan
    models: Models
    evaluation: Evaluation
    rows: dict[str, Row]
    policies: dict[str, list[Recording]]
    observers: list[Recording]
    references: list[Recording]


def record_episodes(plans: Sequence[Plan], models: Sequence[Models], options: Options) -> list[Recordings]:
    """Return the recordings of each plan, which include its stored rows. Without `out` nothing is stored."""
    sweep = options.sweep
    prefixes = [f"{sweep.key}={label}: " for label in sweep.labels] if sweep else [""]
    # A model changes as it runs, and the values of a sweep may share it, so all are identified first.
    recorders = [_Recorder(*arguments, options) for arguments in zip(plans, models, prefixes, strict=True)]
    return [recorder.record_table() for recorder in recorders]


class _Recorder:
    """Collects the recordings of one table."""

    def __init__(self, plan: Plan, models: Models, log_prefix: str, options: Options) -> None:
        self._plan, self._models, self._log_prefix, self._out = plan, models, log_prefix, options.out
        seed, repeats = options.seeds[0], options.repeats
        self._evaluation = Evaluation(models.world, seed, repeats, options.batch_size)
        self._store = None
        if options.out is not None:
            self._store = RecordStore(
                options.out / RECORDS_NAME, identify_episodes(models.world, seed, repeats)
            )
        self._evaluators = [(evaluator, self._identify(evaluator)) for evaluator in models.evaluators]
        # The references do not depend on the other members of a composite, which a further policy may add.
        self._reference_evaluators = [
            (member, self._identify(member))
            for evaluator in models.evaluators
            for member in [p for p in get_member_perceivers(evaluator) if isinstance(p, SupportsReferences)][
                :1
            ]
        ]
        self._identities = {
            name: list(map(self._identify, agents)) for name, agents in models.policies.items()
        }

    def record_table(self) -> Recordings:
        rows, policies, stored_rows = {}, {}, self._plan.stored_rows
        for name, agents in self._models.policies.items():
            with attribute_errors(name, "evaluating"):
                policies[name] = self._record_policy(name, self._identities[name], agents)
            rows[name] = self._create_row(name, any(recording.guided for recording in policies[name]))
            self._write_rows({**stored_rows, **rows})  # the row stays if a later policy fails
        if joined_rows := self._select_stored_rows(rows):
            for name, row in joined_rows.items():
                policies[name] = self._record_policy(name, list(map(Identity, row.model_keys)))
            # New policies go below the stored ones.
            rows = {name: row for name, row in {**stored_rows, **rows}.items() if name in policies}
        self._write_rows(rows)
        observers, references = self._record_observers(), self._record_references()
        return Recordings(
            self._plan,
            self._models,
            self._evaluation,
            rows,
            add_answer_changes(policies),
            observers,
            references,
        )

    def _record_policy(
        self, name: str, identities: list[Identity], agents: Sequence[Any] = ()
    ) -> list[Recording]:
        """Return the recordings of a policy. A stored row has no `agents`, and needs none."""
        if len({adapt_world(agent, self._models.world).view for agent in agents}) > 1:
            raise GlimpseError(f"The models of {name} must have the same view, got both foveated and full.")

        def play(index: int, evaluator: Any, journal: Journal | None) -> Recording:
            self._log(f"Evaluating {name}")
            if not identities[index].is_verifiable:
                self._log(
                    f"The source or state of {name} cannot be read, so this evaluation cannot be resumed."
                )
            return self._evaluation.record_agent(agents[index], evaluator, journal)

        recordings = []
        # Each training is scored by the perceiver of its seed. A single model is paired with every seed.
        for seed_index in range(max(len(identities), len(self._evaluators))):
            index = seed_index % len(identities)
            evaluator, evaluator_identity = self._evaluators[seed_index % len(self._evaluators)]
            rescore = partial(self._evaluation.rescore, perceiver=evaluator)
            recordings.append(
                self._get_recording(
                    identities[index], evaluator_identity, partial(play, index, evaluator), rescore
                )
            )
        return recordings

    def _record_observers(self) -> list[Recording]:
        if Feature.OBSERVERS not in self._models.world.has:
            return []
        return [
            self._get_recording(
                Identity("observers"), identity, partial(self._evaluation.record_observers, evaluator)
            )
            for evaluator, identity in self._evaluators
        ]

    def _record_references(self) -> list[Recording]:
        def play(evaluator: Any, journal: Journal | None) -> Recording:
            return cast(Recording, self._evaluation.record_references(evaluator))

        return [
            self._get_recording(Identity("references"), identity, partial(play, evaluator))
            for evaluator, identity in self._reference_evaluators
        ]

    def _get_recording(
        self,
        agent: Identity,
        evaluator: Identity,
        play: Callable[[Journal | None], Recording],
        rescore: Callable[[Recording], Recording] | None = None,
    ) -> Recording:
        return (
            play(None) if self._store is None else self._store.get_recording(agent, evaluator, play, rescore)
        )

    def _identify(self, model: Any) -> Identity:
        return Identity("") if self._store is None else identify_model(model)

    def _create_row(self, name: str, is_guided: bool) -> Row:
        agents = self._models.policies[name]
        source, entry = self._plan.sources[name], self._plan.policies[name]
        job = entry if isinstance(entry, TrainingJob) else None
        builtin = source if isinstance(source, str) and source in POLICIES else None
        has_paths = job is None or self._out is not None
        override_names = {name, job.spec.name} if job else set()
        overrides = {key: values for key, values in self._plan.overrides.items() if key in override_names}
        return Row(
            model_keys=[identity.key for identity in self._identities[name]],
            provenance={
                outcome: asdict(create_provenance(agents, world, is_guided, has_paths))
                | {"builtin": builtin}
                | describe_chat_policy(agents[0])
                for outcome, world in self._evaluation.worlds.items()
            },
            runs=describe_runs(list_runs(agents), self._out) if self._out else {},
            reference=str(Path(source).absolute()) if is_reference(source) else None,
            trainer=job.spec.name if job else None,
            run_hash=job.run_hash if job else None,
            overrides=json.loads(to_json(overrides)),
        )

    def _select_stored_rows(self, named_rows: dict[str, Row]) -> dict[str, Row]:
        """Return the stored rows that stay in the table beside those that the command names."""
        named_keys = [row.model_keys for row in named_rows.values()]
        rows = {}
        for name, row in self._plan.stored_rows.items():
            if name in named_rows or row.model_keys in named_keys:  # it is replaced, or renamed
                continue
            if self._is_current(row):
                rows[name] = row
            else:
                self._log(f"Omitting {name}, whose code or inputs have changed. Name it to play it again.")
        return rows

    def _is_current(self, row: Row) -> bool:
        """Return whether a stored row can be shown without playing or training anything."""
        assert self._store is not None and self._out is not None
        finished_paths = [self._store.find_recordings(Identity(key))[1] for key in row.model_keys]
        is_current = all(finished_paths) and row.has_same_runs(self._out)
        if is_current and (file := row.get_loadable_reference(self._out)):
            try:
                agents = reload_reference(file, [self._out / path for path in row.runs], self._models.world)
                is_current = [identify_model(agent).key for agent in agents] == row.model_keys
            except Exception:  # a policy that the command does not name must not stop it
                is_current = False
        return all(distributed.all_gather(is_current))

    def _write_rows(self, rows: dict[str, Row]) -> None:
        if self._plan.rows_path is not None and not distributed.get_rank():
            write_rows(self._plan.rows_path, rows)

    def _log(self, message: str) -> None:
        if not distributed.get_rank():
            console.print(escape_control_characters(self._log_prefix + message), soft_wrap=True)

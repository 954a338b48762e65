"""One job of the fair comparison: tune an optimizer, train once for each seed, and test.

The result is a long-format frame with a `metric` and a `value` in each row. The column `part` is
"search" for each trial's validation error, "final" for each seed's test scores and settings,
"curve" for the first seed's test error by `seconds`, and "baseline" for the problem's baselines.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from higflow._support.files import PathLike
from higflow._support.jax_setup import jax
from higflow._support.provenance import collect_provenance
from higflow._support.storage import write_archive
from higflow.datasets.read import Dataset
from higflow.errors import InputError
from higflow.experiments.fair.model import Model
from higflow.experiments.fair.power_flow import PowerFlowProblem, create_power_flow_problem
from higflow.experiments.fair.problem import Problem, PyTree
from higflow.experiments.fair.search import (
    Hyperparameters,
    list_boundary_names,
    run_final_seeds,
    run_search,
)
from higflow.experiments.fair.training import Trainer
from higflow.experiments.named_functions import call_function, get_function_fingerprint
from higflow.experiments.paper.run_file import write_run
from higflow.experiments.report.frames import build_long_rows
from higflow.optimizers.loop import Checkpoint, TrainingRun
from higflow.surrogate.paper_network import PaperArchitecture, build_test_metadata

type Record = dict[str, Any]

TEST_METRICS = ("rmse", "worst_error", "mismatch")


@dataclass(frozen=True)
class SearchSettings:
    problem: str | None  # a qualified function name; None for a case of the paper
    problem_options: dict[str, Any]
    network: str | None  # a qualified function name; None for the problem's network
    network_options: dict[str, Any]
    sigmoid_head: bool
    optimizer: str  # a qualified function name
    options: dict[str, Any]
    has_weight_decay: bool  # The optimizer applies the searched weight decay itself.
    space: dict[str, list[float]]  # the ascending values of each hyperparameter
    rounds: list[tuple[float, int]]  # the budget fraction and the maximum trial count
    budget: float  # of one final run
    budget_unit: str  # "seconds" or "epochs"
    seeds: list[int]

    @property
    def functions(self) -> list[str]:
        return [name for name in (self.problem, self.network, self.optimizer) if name]


class Search:
    """Saves each finished run to `checkpoint_path`, so that a restarted job does not repeat it."""

    def __init__(
        self, settings: SearchSettings, dataset: Dataset | None, checkpoint_path: PathLike | None
    ) -> None:
        self._settings, self._dataset = settings, dataset
        self._problem = problem = _create_problem(settings, dataset)
        network = problem.network
        if settings.network:
            network = call_function(settings.network, problem, **settings.network_options)
        self._model = Model(problem, network)
        self._trainer = Trainer(
            self._model, settings.optimizer, settings.options, settings.has_weight_decay
        )
        identity = settings, list(map(get_function_fingerprint, settings.functions))
        self._checkpoint = Checkpoint.from_run_inputs(
            checkpoint_path, __file__, identity, (problem.train, problem.validation, problem.test)
        )
        # The state is the weights of the first seed's final run, and each run has one record.
        weights, self._constants = self._model.initialize_parameters(settings.seeds[0])
        self._saved = TrainingRun(weights, [])
        if self._checkpoint:
            self._saved = self._checkpoint.resume(self._saved)
        self._run_count = 0

    def compute_results(self, method: str) -> pd.DataFrame:
        settings, rows = self._settings, []

        def run_trial(fraction: float, hyperparameters: Hyperparameters) -> float:
            record = self._load_or_run(partial(self._train, hyperparameters, fraction))
            error = math.inf if record["diverged"] else record["validation_rmse"]
            labels: dict[str, Any] = hyperparameters | {
                "fraction": fraction,
                "seconds": record["seconds"],
            }
            rows.extend(build_long_rows({"rmse": error}, part="search", **labels))
            return error

        def run_seed(hyperparameters: Hyperparameters, seed: int) -> Record:
            return self._load_or_run(partial(self._train, hyperparameters, final_seed=seed))

        space = _limit_batch_sizes(settings.space, len(self._problem.train.inputs))
        start = {name: values[len(values) // 2] for name, values in space.items()}
        if "damping" in space:
            start["damping"] = settings.options.get("damping", start["damping"])
        selected = run_search(space, start, settings.rounds, run_trial)
        selected, records = run_final_seeds(space, selected, settings.seeds, run_seed)
        for seed, record in zip(settings.seeds, records, strict=True):
            values = {name: record[name] for name in (*TEST_METRICS, "seconds", "steps")}
            labels = {"seed": seed, "diverged": record["diverged"]}
            rows += build_long_rows(values | selected, part="final", **labels)
            for seconds, rmse in record["curve"]:
                rows += build_long_rows({"rmse": rmse}, part="curve", seconds=seconds, **labels)
        results = pd.DataFrame(rows).assign(
            method=method,
            function=settings.optimizer,
            exponent=str(settings.options.get("exponent", "")),
            boundary_names=",".join(list_boundary_names(space, selected)),
        )
        results = pd.concat([results, self._score_baselines()], ignore_index=True)
        return results.assign(diverged=results.diverged.eq(True))

    def write_weights(self, path: PathLike) -> None:
        """Write the first seed's final weights. The paper's network opens with `load_model`."""
        weights, problem, record = self._saved.state, self._problem, self._get_first_final_record()
        header = {
            "diverged": record["diverged"],
            "provenance": collect_provenance(asdict(self._settings)),
        }
        if self._dataset and isinstance(problem, PowerFlowProblem) and not self._settings.network:
            unknowns = self._model.predict_outputs(weights, self._constants, problem.test)
            assemble = jax.vmap(PaperArchitecture(problem.grid).assemble_voltage, out_axes=1)
            voltage = jax.device_get(jax.jit(assemble)(unknowns))
            header |= build_test_metadata(voltage, problem.test_flow, self._dataset.header)
            write_run(path, problem.grid, header, weights, {})
        else:
            leaves = jax.tree.leaves_with_path(weights)
            arrays = {f"params{jax.tree_util.keystr(key)}": array for key, array in leaves}
            write_archive(path, "weights", header, arrays)

    def _get_first_final_record(self) -> Record:
        return self._saved.history[-len(self._settings.seeds)]

    def _load_or_run(self, train: Callable[[], tuple[Record, PyTree]]) -> Record:
        """Return the next run's record. The search is deterministic given the earlier records."""
        if self._run_count == len(self._saved.history):
            record, weights = train()
            state = self._saved.state if weights is None else weights
            self._saved = TrainingRun(state, [*self._saved.history, record])
            if self._checkpoint:
                self._checkpoint.save(self._saved)
        self._run_count += 1
        return self._saved.history[self._run_count - 1]

    def _train(
        self, hyperparameters: Hyperparameters, fraction: float = 1.0, final_seed: int | None = None
    ) -> tuple[Record, PyTree]:
        """Return a run's record, and its weights if it is the first seed's final run.

        Only a final run reads the test split.
        """
        settings, problem, score = self._settings, self._problem, self._model.score_weights
        is_first_final = final_seed == settings.seeds[0]
        seed = settings.seeds[0] if final_seed is None else final_seed
        snapshots = self._trainer.iterate_chunks(
            hyperparameters, seed, settings.budget, settings.budget_unit, fraction
        )
        weights, constants, steps, seconds = next(snapshots)
        initial_loss, curve = score(weights, constants, problem.validation)["loss"], []
        for snapshot in snapshots:
            weights, constants, steps, seconds = snapshot
            if is_first_final:
                curve.append((seconds, score(weights, constants, problem.test)["rmse"]))
        validation = score(weights, constants, problem.validation)
        record: Record = {
            "steps": steps,
            "seconds": seconds,
            "validation_rmse": validation["rmse"],
            "diverged": not validation["loss"] <= initial_loss,
        }
        print(f"seed {seed}, {hyperparameters}: {record}")
        if final_seed is not None:
            record |= score(weights, constants, problem.test) | {"curve": curve}
        return record, jax.device_get(weights) if is_first_final else None

    def _score_baselines(self) -> pd.DataFrame:
        rows = []
        for method, outputs in self._problem.baselines.items():
            scores = self._model.score_outputs(outputs, self._problem.test)
            values = {name: scores[name] for name in TEST_METRICS}
            rows += build_long_rows(values, part="baseline", method=method)
        return pd.DataFrame(rows)


def _create_problem(settings: SearchSettings, dataset: Dataset | None) -> Problem:
    if dataset:
        problem = create_power_flow_problem(dataset, **settings.problem_options)
        return problem if settings.sigmoid_head else replace(problem, head=Problem.head)
    problem = call_function(str(settings.problem), **settings.problem_options)
    if not isinstance(problem, Problem):
        raise InputError(f"{settings.problem} must return a Problem, not {type(problem).__name__}")
    return problem


def _limit_batch_sizes(space: dict[str, list[float]], sample_count: int) -> dict[str, list[float]]:
    if "batch" not in space:
        return space
    return space | {"batch": sorted({min(size, sample_count) for size in space["batch"]})}

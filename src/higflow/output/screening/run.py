"""Solve a screening in batches of bounded memory, with checkpoints and shards."""

import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, lru_cache
from math import ceil
from pathlib import Path

import numpy as np

from higflow._support.batching import get_device_batch_size
from higflow._support.checks import validate_boolean
from higflow._support.code_digest import compute_code_digest
from higflow._support.files import PathLike, reserve_output
from higflow._support.machine import count_usable_cores
from higflow._support.progress import create_progress_bar
from higflow._support.threads import ROW_MULTIPLE
from higflow.errors import InputError
from higflow.grid.model import Grid
from higflow.output.labels import get_names
from higflow.output.screening.accumulator import (
    EMPTY_ACCUMULATOR,
    INTACT_INDEX,
    MAX_SCENARIOS,
    ViolationAccumulator,
    merge_accumulators,
)
from higflow.output.screening.archive import ARCHIVE_TYPE, ScreeningArchive
from higflow.output.screening.batch import BaseCases, solve_base_cases, solve_outages
from higflow.output.screening.limits import Ratings, build_limit_checks
from higflow.output.screening.monitor import Monitor
from higflow.powerflow.controls.registry import select_outer_loops
from higflow.powerflow.host import count_looped_chunk_values
from higflow.powerflow.options import SolverOptions
from higflow.scenarios.contingencies import INTACT, get_outage_catalog
from higflow.scenarios.fields import IN_SERVICE
from higflow.scenarios.model import Scenarios
from higflow.scenarios.outage_names import OUTAGE_SEPARATOR, OutageList, convert_to_outage_list
from higflow.scenarios.stream import ScenarioProduct, ScenarioSource, get_shard_range

# A batch is a range of scenarios under a range of outages. One thread solves one batch at a time.
VALUES_PER_BATCH = 500_000
MIN_SCENARIOS_PER_BATCH = 64  # which amortizes the factorization of each outage
BATCHES_PER_THREAD_AND_ROUND = 8
# One thread prepares a batch while the device solves another. More would only take its memory.
MAX_DEVICE_THREADS = 2
SECONDS_BETWEEN_CHECKPOINTS = 30.0


class Screening:
    """The scenarios, outages and limits of one screening.

    Attributes:
        outage_ids: "" for the intact grid, then the screened outages, then the outages that only
            single scenarios have.
    """

    def __init__(
        self,
        grid: Grid,
        source: ScenarioSource,
        options: SolverOptions,
        *,
        scenario_count: int | None = None,
        seed: int = 0,
        each_outage: OutageList = "all",
        vm_band: tuple[float, float] | None = None,
        max_loading_percent: float | None = None,
        monitor: Monitor = None,
        ratings: Ratings = "emergency",
    ) -> None:
        self.study = ScenarioProduct(
            grid, source, scenario_count, seed, [None, *convert_to_outage_list(each_outage)]
        )
        self.options, grid, scenario_count = options, self.study.grid, self.study.scenario_count
        if scenario_count > MAX_SCENARIOS:
            raise InputError(
                f"a screening takes up to {MAX_SCENARIOS:,} scenarios, not {scenario_count:,}"
            )
        self.checks = build_limit_checks(grid, vm_band, max_loading_percent, monitor, ratings)
        monitored_ids = [check.element_ids.tolist() for check in self.checks[:2]]
        self._limit_settings = {
            "vm_band": None if vm_band is None else list(map(float, vm_band)),
            "max_loading_percent": max_loading_percent and float(max_loading_percent),
            "monitor": None if monitor is None else [*monitored_ids[0], *monitored_ids[1]],
            "ratings": ratings,
        }

        self.screened_ids = tuple(dict.fromkeys(self.study.outages))
        scenario_outages, contingency = INTACT, np.zeros(1, np.int64)
        if isinstance(source := self.study.source, Scenarios):
            scenario_outages, contingency = source.contingencies, source.contingency
        used, inverse = np.unique(contingency, return_inverse=True)
        names = scenario_outages.get_names()
        outages, indices = get_outage_catalog(grid).resolve_names(
            (*self.screened_ids, *(names[index] for index in used))
        )
        self.outage_ids, self._contingencies = outages.ids.astype(object), outages
        self.scenario_outage_indices = np.broadcast_to(
            indices[len(self.screened_ids) :][inverse], scenario_count
        )

        self._scenarios_per_batch, self._outages_per_batch = _plan_batch_shape(
            grid.node_count, scenario_count, options
        )
        self._outage_range_count = -(-len(self.screened_ids) // self._outages_per_batch)
        scenario_range_count = -(-scenario_count // self._scenarios_per_batch)
        self._batch_count = self._outage_range_count * scenario_range_count

    @cached_property
    def settings(self) -> dict[str, object]:
        grid = {"grid": self.study.grid.fingerprint}
        return self.study.get_settings() | self.options.settings | self._limit_settings | grid

    @cached_property
    def outage_names(self) -> np.ndarray:
        """The name of each entry of `outage_ids`, or ""."""
        return get_names(self.study.grid, self.outage_ids)

    def expand_outage_id(self, outage_id: str) -> str:
        """Replace each user-defined name in `outage_id` by the ids of its elements."""
        members = outage_id.split(OUTAGE_SEPARATOR)
        return OUTAGE_SEPARATOR.join(self.study.definitions.get(id_, id_) for id_ in members)

    def run(
        self,
        shard: tuple[int, int] = (0, 1),
        progress: bool = False,
        checkpoint: PathLike | None = None,
    ) -> ViolationAccumulator:
        """Solve one `shard`. Resume from the file `checkpoint`, and update it periodically."""
        batches, progress = (
            get_shard_range(self._batch_count, shard),
            validate_boolean("progress", progress),
        )
        if not isinstance(checkpoint, str | os.PathLike | None):
            raise InputError(f"checkpoint must be a file path or None, not {checkpoint!r}")
        with reserve_output(checkpoint, ARCHIVE_TYPE) if checkpoint else nullcontext() as path:
            return self._solve_batches(batches, progress, path)

    def run_to_file(self, path: PathLike, shard: tuple[int, int], checkpoint: PathLike) -> None:
        with reserve_output(path, ARCHIVE_TYPE):
            accumulator = self.run(shard, progress=True, checkpoint=checkpoint)
            batches = get_shard_range(self._batch_count, shard)
            self._archive.write_batches(path, accumulator, batches)
        Path(checkpoint).expanduser().unlink(missing_ok=True)

    def merge_shards(self, paths: Sequence[PathLike]) -> ViolationAccumulator:
        """Merge the shard files that `run_to_file` wrote. `paths` must list each shard once."""
        return self._archive.merge_shards(paths, self._batch_count)

    def add_outages(self, scenarios: Scenarios, outages: np.ndarray) -> Scenarios:
        """Return `scenarios.under` the screened `outages`, without resolving their ids again."""
        if scenarios.contingencies is not INTACT or IN_SERVICE in scenarios.fields:
            return scenarios.under([self.screened_ids[index] for index in outages])
        return replace(
            scenarios,
            contingencies=self._contingencies,
            scenario=scenarios.scenario.repeat(len(outages)),
            contingency=np.tile(outages, len(scenarios)),
        )

    def get_scenario_outage_ids(self, outage: np.ndarray, scenario: np.ndarray) -> np.ndarray:
        """Return the id of the outage that each `scenario` has in addition to `outage`, or ""."""
        indices = self.scenario_outage_indices[scenario]
        return self.outage_ids[np.where(indices == outage, INTACT_INDEX, indices)]

    def _solve_batches(
        self, batches: range, progress: bool, checkpoint: Path | None
    ) -> ViolationAccumulator:
        thread_count = self.options.threads or count_usable_cores()
        if self.options.device == "jax":
            thread_count = min(thread_count, MAX_DEVICE_THREADS)
        next_batch, restored = batches.start, EMPTY_ACCUMULATOR
        if checkpoint:
            next_batch, restored = self._archive.load_checkpoint(checkpoint, batches)
        accumulators = [restored]
        # With one batch per thread, the reduction runs in parallel too.
        options = self.options._replace(threads=1) if len(batches) >= thread_count else self.options

        @lru_cache(maxsize=2)
        def get_base_cases(scenario_range: range) -> BaseCases:
            return solve_base_cases(self, scenario_range, options)

        def solve_batch(batch_index: int) -> list[ViolationAccumulator]:
            outage_range, scenario_range = self._get_batch_ranges(batch_index)
            base = get_base_cases(scenario_range)
            accumulator = solve_outages(self, base, outage_range, options)
            return [accumulator, base.accumulator] if outage_range.start == 0 else [accumulator]

        def save_checkpoint() -> None:
            if checkpoint:
                accumulators[:] = [merge_accumulators(accumulators)]
                solved_batches = range(batches.start, next_batch)
                self._archive.write_batches(checkpoint, accumulators[0], solved_batches)

        label, saved_at = self.study.grid.name if progress else None, time.monotonic()
        first_row, next_row, end_row = map(
            self._count_rows_before, (batches.start, next_batch, batches.stop)
        )
        with (
            create_progress_bar(label, end_row - first_row, "rows", next_row - first_row) as bar,
            ThreadPoolExecutor(thread_count) as pool,
        ):
            try:
                while next_batch < batches.stop:
                    pending = range(next_batch, batches.stop)
                    pending = pending[: thread_count * BATCHES_PER_THREAD_AND_ROUND]
                    # Compile and factorize once, before the worker threads start.
                    get_base_cases(self._get_batch_ranges(next_batch)[1])
                    for index, results in zip(pending, pool.map(solve_batch, pending), strict=True):
                        next_batch, accumulators = index + 1, accumulators + results
                        bar.update(
                            self._count_rows_before(next_batch) - self._count_rows_before(index)
                        )
                    # Merging only when new records outnumber merged ones keeps the time linear.
                    if _count_records(accumulators[1:]) > _count_records(accumulators[:1]):
                        accumulators = [merge_accumulators(accumulators)]
                    if time.monotonic() - saved_at > SECONDS_BETWEEN_CHECKPOINTS:
                        save_checkpoint()
                        saved_at = time.monotonic()
            except KeyboardInterrupt:
                save_checkpoint()
                raise
        return merge_accumulators(accumulators)

    def _get_batch_ranges(self, batch_index: int) -> tuple[range, range]:
        """Return a batch's outage and scenario indices. The outage range varies fastest."""
        scenario_step, outage_step = divmod(batch_index, self._outage_range_count)
        outages = range(outage_step * self._outages_per_batch, len(self.screened_ids))
        scenarios = range(scenario_step * self._scenarios_per_batch, self.study.scenario_count)
        return outages[: self._outages_per_batch], scenarios[: self._scenarios_per_batch]

    def _count_rows_before(self, batch_index: int) -> int:
        outages, scenarios = self._get_batch_ranges(batch_index)
        first_scenario = min(scenarios.start, self.study.scenario_count)
        return first_scenario * len(self.screened_ids) + len(scenarios) * outages.start

    @cached_property
    def _archive(self) -> ScreeningArchive:
        batch_shape = self._scenarios_per_batch, self._outages_per_batch
        identity = repr([self.settings, *batch_shape, _compute_code_digest()])
        return ScreeningArchive(identity, self.settings)


def _plan_batch_shape(
    node_count: int, scenario_count: int, options: SolverOptions
) -> tuple[int, int]:
    """Return the number of scenarios and the number of outages in a batch."""
    if options.device == "jax":
        row_count, lane_count = get_device_batch_size(node_count), 1
    else:
        value_count = VALUES_PER_BATCH
        if select_outer_loops(options):
            value_count = max(value_count, count_looped_chunk_values(node_count))
        # The CPU puts one outage in each lane, so a batch takes whole vectors of outages.
        lane_count = ROW_MULTIPLE
        row_count = max(value_count // node_count // lane_count, 1) * lane_count
    max_scenarios = max(row_count // lane_count, MIN_SCENARIOS_PER_BATCH)
    scenarios_per_batch = ceil(scenario_count / ceil(scenario_count / max_scenarios))
    return scenarios_per_batch, max(row_count // scenarios_per_batch // lane_count, 1) * lane_count


def _count_records(accumulators: Sequence[ViolationAccumulator]) -> int:
    return sum(len(records) for accumulator in accumulators for records in accumulator)


@lru_cache(maxsize=1)
def _compute_code_digest() -> str:
    return compute_code_digest(Path(__file__))

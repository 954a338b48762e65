"""lightsim2grid solvers, configured for maximum speed on the same grid as higflow."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import pandapower as pp

from higflow.experiments.benchmarks.lightsim_grid import (
    ScreeningLimits,
    build_initial_voltage,
    build_lightsim_model,
    get_load_powers,
    lightsim,
    register_outages,
    set_distributed_slack,
    set_limits,
    set_q_limit_rule,
)
from higflow.grid.load import load_grid
from higflow.grid.model import Grid
from higflow.grid.readers.pandapower.sources import build_net
from higflow.powerflow.kernels.constants import MIN_VM_PU
from higflow.scenarios.model import Scenarios

TOLERANCE_PU = 1e-8
DEFAULT_ALGORITHM = "NRSing_KLUStaticPivot"
# Each pair is (policy, max_iterations). The policies refactorize always, every second step, never.
REFACTORIZATION_POLICIES = ((0, 10), (1, 15), (2, 30))


def load_common_grid(name: str) -> tuple[pp.pandapowerNet, Grid]:
    net = build_net(name)
    # lightsim2grid models magnetizing branches differently, so remove them for both solvers.
    net.trafo[["i0_percent", "pfe_kw"]] = 0.0
    return net, load_grid(net).replace(name=name)


def get_solved_mask(voltage: np.ndarray) -> np.ndarray:
    """Return a mask [row]. lightsim2grid writes zeros on failure, and may converge near zero."""
    vm_pu = np.abs(voltage)
    is_deenergized = vm_pu == 0
    return (is_deenergized | (vm_pu > MIN_VM_PU)).all(axis=1) & ~is_deenergized.all(axis=1)


class LightsimSolver:
    """A solver for one batch. The inputs are converted beforehand, so that only solving is timed.

    With `from_intact`, all scenarios of `batch` must have the same outages. The intact solution
    of each scenario is then the initial voltage for its outages.
    """

    def __init__(
        self,
        net: pp.pandapowerNet,
        batch: Scenarios,
        thread_count: int,
        policy: int,
        max_iterations: int,
        *,
        from_intact: bool = False,
        limits: ScreeningLimits | None = None,
        enforce_q_limits: bool = False,
        distributed_slack: bool = False,
    ) -> None:
        self.grid, self._max_iterations = batch.grid, max_iterations
        model, algorithm = build_lightsim_model(net), DEFAULT_ALGORITHM
        if limits:
            set_limits(model, self.grid, limits, len(net.line))
        if enforce_q_limits:
            algorithm = "NROuter_KLUStaticPivot"
            set_q_limit_rule(model, net, self.grid)
        if distributed_slack:
            algorithm = "NR_KLUStaticPivot"
            set_distributed_slack(model, net, self.grid)

        is_injection_only = not (limits or batch.changes_network.any())
        sweep_class = lightsim.InjectionSweepCPP if is_injection_only else lightsim.ScenarioSweepCPP
        self.sweep: Any = sweep_class(model)
        self.sweep.change_algorithm(algorithm)
        self.sweep.nb_thread = thread_count
        self.sweep.set_algo_config(set_refactorization_policy(self.sweep.get_algo_config(), policy))
        if limits:
            self.sweep.compute_limit_violations = True

        self._intact, self._rows_per_sweep = None, len(batch)
        if from_intact:
            self._rows_per_sweep //= len(batch.labels)
            scenarios = batch[:: self._rows_per_sweep]
            intact = Scenarios.of(self.grid, scenarios.pd_mw, scenarios.qd_mvar)
            self._intact = LightsimSolver(net, intact, thread_count, policy, max_iterations)
        # Register outages once, because each registration repeats the symbolic analysis.
        register_outages(self.sweep, net, batch[: self._rows_per_sweep])
        self._load_p, self._load_q = get_load_powers(net, batch)
        self._initial_voltage = build_initial_voltage(model, self.grid)

    def solve(self) -> np.ndarray:
        """Return complex voltages [row, bus]."""
        results = self.run_sweeps(lambda sweep: sweep.get_voltages()[:, : self.grid.bus_count])
        return results[0] if len(results) == 1 else np.concatenate(results)

    def run_sweeps(self, read_result: Callable[[Any], Any]) -> list[Any]:
        """Return `read_result(sweep)` for one sweep, or for each scenario with `from_intact`."""
        if self._intact is None:
            return [read_result(self._compute_sweep(0, self._initial_voltage))]
        results = []
        for index, voltage in enumerate(self._intact.solve()):
            initial_voltage = self._initial_voltage.copy()
            if voltage.all():
                initial_voltage[: len(voltage)] = voltage
            results.append(
                copy(
                    read_result(self._compute_sweep(index * self._rows_per_sweep, initial_voltage))
                )
            )
        return results

    def _compute_sweep(self, first_row: int, initial_voltage: np.ndarray) -> Any:
        rows = slice(first_row, first_row + self._rows_per_sweep)
        self.sweep.modify_load_p(self._load_p[rows])
        self.sweep.modify_load_q(self._load_q[rows])
        self.sweep.compute(initial_voltage, self._max_iterations, TOLERANCE_PU * self.grid.base_mva)
        return self.sweep


class LightsimImpedanceSolver:
    """A row-by-row solver for varying impedances, with one grid model per thread.

    lightsim2grid's batch class accepts impedances too, but its setup takes longer than the solve.
    """

    def __init__(
        self,
        net: pp.pandapowerNet,
        batch: Scenarios,
        thread_count: int,
        policy: int,
        max_iterations: int,
    ) -> None:
        self.grid, self._max_iterations = batch.grid, max_iterations
        self._models = [build_lightsim_model(net) for _ in range(thread_count)]
        for model in self._models:
            model.change_algorithm(DEFAULT_ALGORITHM)
            model.set_ac_algo_config(set_refactorization_policy(model.get_ac_algo_config(), policy))
            model.deactivate_result_computation()
        branches, self._line_count = [*model.get_lines(), *model.get_trafos()], len(net.line)
        self._r_pu = batch.get_array("r_scale") * [branch.r_pu for branch in branches]
        self._x_pu = batch.get_array("x_scale") * [branch.x_pu for branch in branches]
        self._shunts_pu = np.array(
            [[branch.h1_pu for branch in branches], [branch.h2_pu for branch in branches]]
        )
        # lightsim2grid's only vectorized load setter takes float32.
        self._load_p, self._load_q = (
            power.astype(np.float32) for power in get_load_powers(net, batch)
        )
        self._initial_voltage = build_initial_voltage(model, self.grid)

    def solve(self) -> np.ndarray:
        """Return complex voltages [row, bus]."""
        voltage = np.zeros((len(self._r_pu), self.grid.bus_count), complex)
        chunks = np.array_split(np.arange(len(voltage)), len(self._models))
        with ThreadPoolExecutor(len(self._models)) as pool:
            list(pool.map(partial(self._solve_rows, voltage), self._models, chunks))
        return voltage

    def _solve_rows(self, voltage: np.ndarray, model: Any, rows: np.ndarray) -> None:
        lines, transformers = slice(self._line_count), slice(self._line_count, None)
        line_shunts_pu = tuple(self._shunts_pu[:, lines])
        transformer_shunts_pu = self._shunts_pu[:, transformers].sum(axis=0)
        load_mask = np.ones(self._load_p.shape[1], bool)
        for row in rows:
            r_pu, x_pu = self._r_pu[row], self._x_pu[row]
            model.update_powerlines_parameters(r_pu[lines], x_pu[lines], *line_shunts_pu)
            model.update_trafos_parameters(
                r_pu[transformers], x_pu[transformers], transformer_shunts_pu
            )
            model.update_loads_p(load_mask, self._load_p[row])
            model.update_loads_q(load_mask, self._load_q[row])
            solution = model.ac_pf(
                self._initial_voltage, self._max_iterations, TOLERANCE_PU * self.grid.base_mva
            )
            if len(solution):
                voltage[row] = solution[: self.grid.bus_count]


def set_refactorization_policy(options: Any, policy: int) -> Any:
    parameters = list(options.int_params)
    parameters[1], parameters[3], parameters[4] = (
        policy,
        2,
        2,
    )  # Parameter 4 selects minimum-fill ordering.
    options.int_params = parameters
    return options

"""The Numba backend. It passes continuation and small pivots on to the SciPy backend."""

import numpy as np

from higflow._support.checks import check_fits_in_memory
from higflow._support.threads import run_in_chunks
from higflow.powerflow.backends.cpu_branches import build_branch_inputs
from higflow.powerflow.backends.cpu_engine import get_engine
from higflow.powerflow.backends.cpu_outages import run_outage_chord
from higflow.powerflow.backends.reference import ReferenceBackend
from higflow.powerflow.batch import NetworkBatch
from higflow.powerflow.controls.registry import list_control_unknowns
from higflow.powerflow.flows import get_flow_scale_factors
from higflow.powerflow.interfaces import LinearSolution
from higflow.powerflow.kernels import adjoint, iterations
from higflow.powerflow.kernels.compilation import to_kernel_input
from higflow.powerflow.kernels.constants import (
    CHORD_CONTRACTION,
    FLOW_ARRAY_COUNTS,
    MAX_CHORD_ITERATIONS,
    MAX_NEWTON_ITERATIONS,
    NEWTON_CONTRACTION,
)
from higflow.powerflow.kernels.lanes import allocate_lanes
from higflow.powerflow.kernels.targets import import_kernels, select_lane_count
from higflow.powerflow.state import NO_CONTROLS, ControlState, IterationMethod, SolverState, Stage

# A balance has no convergence test, so any stage serves.
_BALANCE_STAGE = Stage(IterationMethod.NEWTON, tolerance_pu=1e-8)
_CHORD_LIMITS = iterations.IterationLimits(MAX_CHORD_ITERATIONS, CHORD_CONTRACTION)
# Near the solution, one LU serves several iterations with little loss in convergence. A first step
# with the base factors is cheap, but useless from an earlier solution.
_NEWTON_LIMITS = iterations.IterationLimits(MAX_NEWTON_ITERATIONS, NEWTON_CONTRACTION, 3, 1)


class CpuBackend:
    """`threads` applies to the flows. The other operations run on the calling thread."""

    methods: tuple[IterationMethod, ...] = (
        IterationMethod.CHORD,
        IterationMethod.NEWTON,
        IterationMethod.DAMPED_NEWTON,
        IterationMethod.CONTINUATION,
    )

    def __init__(self, threads: int | None = 1) -> None:
        self.threads = threads

    def run_stage(
        self, stage: Stage, batch: NetworkBatch, state: SolverState, is_active: np.ndarray
    ) -> SolverState:
        if stage.method is IterationMethod.CONTINUATION:
            return ReferenceBackend().run_stage(stage, batch, state, is_active)
        if stage.method is IterationMethod.OUTAGE_CHORD:
            run_outage_chord(self.run_stage, stage, batch, state, is_active.nonzero()[0])
            return state
        engine = get_engine(batch.grid, select_lane_count(len(batch)))
        if stage.method is IterationMethod.CHORD:
            if len(rows := _mask_base_jacobian(batch, state, is_active).nonzero()[0]):
                arguments = engine.build_arguments(stage, batch, state, rows, engine.precision)
                engine.iterations.iterate_newton(*arguments, None, None, _CHORD_LIMITS)
            return state

        if stage.method is IterationMethod.NEWTON:
            topology = engine.build_topology(batch, state)
            rows, factors = is_active.nonzero()[0], engine.get_factors(engine.precision, True)
            arguments = engine.build_arguments(stage, batch, state, rows, engine.precision)
            limits = _NEWTON_LIMITS
            if state.has_voltages:
                limits = limits._replace(
                    iterations_per_lu=engine.warm_lu_interval, base_step_count=0
                )
            engine.iterations.iterate_newton(*arguments, topology, factors, limits)
            return state

        engine = get_engine(batch.grid)  # This stage is too rare to compile it twice.
        topology = engine.build_topology(batch, state)
        is_at_base_voltage = not state.has_voltages and "vg_pu" not in batch.scenarios.fields
        is_at_base = _mask_base_jacobian(batch, state, is_active & is_at_base_voltage)
        for mask, starts_at_base in ((is_at_base, True), (is_active & ~is_at_base, False)):
            if len(rows := mask.nonzero()[0]):
                arguments = engine.build_arguments(stage, batch, state, rows, np.float64)
                factors = engine.get_factors(np.float64, False)
                iterations.iterate_damped_newton(*arguments, topology, factors, starts_at_base)
        return state

    def compute_balance_pu(
        self, batch: NetworkBatch, state: SolverState, is_active: np.ndarray, entries: np.ndarray
    ) -> np.ndarray:
        engine = get_engine(batch.grid, select_lane_count(len(batch)))
        balance_pu = np.zeros((len(batch), len(entries)))
        if len(rows := is_active.nonzero()[0]):
            arguments = engine.build_arguments(_BALANCE_STAGE, batch, state, rows, np.float64)
            topology = engine.build_topology(batch, state)
            engine.iterations.compute_balance(
                *arguments, topology, to_kernel_input(entries), balance_pu
            )
        return balance_pu

    def solve_jacobian(
        self, batch: NetworkBatch, state: SolverState, right_hand_side: np.ndarray, transpose: bool
    ) -> LinearSolution:
        engine, rows = get_engine(batch.grid), np.arange(len(batch))
        solution = LinearSolution(np.array(right_hand_side, order="C"), np.zeros(len(batch), bool))
        adjoint.solve_jacobians(
            *engine.build_arguments(_BALANCE_STAGE, batch, state, rows, np.float64),
            engine.build_topology(batch, state),
            engine.get_factors(np.float64, stores_lower=transpose),
            transpose,
            *solution,
        )
        if len(rows := rows[~solution.is_valid]):
            solution.values[rows], solution.is_valid[rows] = ReferenceBackend().solve_jacobian(
                batch.select_rows(rows), state.select_rows(rows), right_hand_side[rows], transpose
            )
        return solution

    def compute_flows(
        self,
        batch: NetworkBatch,
        vm_pu: np.ndarray,
        va_deg: np.ndarray,
        is_solved: np.ndarray,
        quantity: str,
    ) -> np.ndarray:
        grid, row_count, array_count = batch.grid, len(batch), FLOW_ARRAY_COUNTS[quantity]
        width = grid.node_count if quantity == "node_powers_mva" else len(grid.branch_ids)
        size_bytes = 8 * array_count * row_count * width
        check_fits_in_memory(f"the flows of {row_count:,} rows", size_bytes)
        output, lane_count = np.empty((array_count, row_count, width)), select_lane_count(row_count)
        voltages = [to_kernel_input(array) for array in (vm_pu, va_deg, is_solved)]

        def compute_chunk(rows: slice) -> None:
            import_kernels("flows", lane_count).compute_flows(
                list(FLOW_ARRAY_COUNTS).index(quantity),
                get_flow_scale_factors(grid),
                build_branch_inputs(batch, lane_count),
                np.arange(*rows.indices(row_count)),
                *voltages,
                allocate_lanes(4 * grid.node_count + 1, lane_count),
                allocate_lanes(array_count * width, lane_count).reshape(
                    array_count, width, lane_count
                ),
                output,
            )

        value_count = max(row_count * grid.node_count, 1)  # one chunk for each thread
        run_in_chunks(compute_chunk, row_count, grid.node_count, self.threads, value_count)
        if quantity == "node_powers_mva" and batch.shunt_change_pu is not None:
            change_pu = batch.shunt_pu.T - grid.shunt_pu
            output += (
                np.nan_to_num(vm_pu) ** 2
                * np.array([change_pu.real, -change_pu.imag])
                * grid.base_mva
            )
        return output


def _mask_base_jacobian(batch: NetworkBatch, state: SolverState, mask: np.ndarray) -> np.ndarray:
    """Restrict `mask` [row] to the rows with the grid's admittances and unknowns."""
    if (taps := batch.bind_controls(_select_taps(state.controls))).may_change_network:
        mask = mask & ~taps.changes_jacobian
    if state.controls is not NO_CONTROLS:
        for _, is_switched in list_control_unknowns(batch, state.controls):
            mask = mask & ~is_switched.any(axis=1)
    return mask


def _select_taps(controls: ControlState) -> ControlState:
    return (
        ControlState(tap_position=controls.tap_position)
        if controls.tap_position.size
        else NO_CONTROLS
    )

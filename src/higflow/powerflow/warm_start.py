"""Start rows that add an outage from the solution and the controls before that outage."""

from typing import NamedTuple

import numpy as np

from higflow.powerflow.batch import NetworkBatch
from higflow.powerflow.continuation import get_base_case
from higflow.powerflow.controls.remote_voltage import reset_local_controllers
from higflow.powerflow.generators import compute_node_q_limits_pu
from higflow.powerflow.kernels.constants import NO_SOLUTION
from higflow.powerflow.options import SolverOptions
from higflow.powerflow.result import Flow
from higflow.powerflow.state import ControlState, SolverState
from higflow.scenarios.model import Scenarios


class WarmStart(NamedTuple):
    """Solved rows before an outage. Each one starts `outage_count` consecutive rows."""

    vm_pu: np.ndarray  # [pre-outage row, node]
    va_rad: np.ndarray
    controls: ControlState
    is_valid: np.ndarray  # [pre-outage row]
    shares_factors: bool  # whether to factorize once for each outage instead of for each row
    outage_count: int = 1

    @classmethod
    def from_flow(
        cls, flow: Flow, options: SolverOptions, has_many_scenarios: bool
    ) -> WarmStart | None:
        """Return None if rows under `options` must start from the base case."""
        # If a node cannot switch back to PV, its mode before the outage would change the result.
        is_reversible = options.max_pq_to_pv_switches > 0 or not options.enforce_q_limits
        if options.device != "cpu" or not is_reversible:
            return None
        base_va_rad, base_vm_pu = np.split(get_base_case(flow.grid).voltage, 2)
        is_deenergized = np.isnan(flow.node_vm_pu)
        has_controls = any(array.size for array in flow.controls)
        return cls(
            np.where(is_deenergized, base_vm_pu, flow.node_vm_pu),
            np.where(is_deenergized, base_va_rad, np.radians(flow.node_va_deg)),
            flow.controls,
            flow.converged & ~flow.scenarios.has_moved_reference,
            has_many_scenarios and not (has_controls or flow.scenarios.may_change_network),
        )

    def initialize_state(self, scenarios: Scenarios, state: SolverState, first_row: int) -> None:
        """Fill `state`, whose rows begin at `first_row`. Rows that cannot start here fail."""
        source = (first_row + np.arange(len(scenarios))) // self.outage_count
        self.vm_pu.take(source, axis=0, out=state.vm_pu, mode="clip")
        self.va_rad.take(source, axis=0, out=state.va_rad, mode="clip")
        for target, values in (
            (state.controls.bus_mode, self.controls.bus_mode),
            (state.controls.voltage_target_pu, self.controls.voltage_target_pu),
            (state.controls.estimated_level_pu, self.controls.distributed_power_pu),
        ):
            if target.size:
                target[:] = values[source]
        batch = NetworkBatch.from_scenarios(scenarios)
        if state.controls.bus_mode.size:  # A node that loses its generators is at no limit.
            state.controls.bus_mode[:] *= np.isfinite(compute_node_q_limits_pu(batch)).any(axis=0)
        if state.controls.voltage_target_pu.size:
            reset_local_controllers(batch, state)
        state.status[~self.is_valid[source] | scenarios.has_moved_reference] = NO_SOLUTION

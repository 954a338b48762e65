"""Solve one batch of a screening, and decide under which outage each row is reported."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from higflow.output.screening.accumulator import (
    EMPTY_ACCUMULATOR,
    INTACT_INDEX,
    RowLabels,
    RowValues,
    RowViolations,
    ViolationAccumulator,
    merge_accumulators,
    reduce_rows,
)
from higflow.powerflow.backends.cpu_violations import find_batch_violations
from higflow.powerflow.options import SolverOptions
from higflow.powerflow.result import Flow, Status
from higflow.powerflow.solve import solve_rows
from higflow.powerflow.warm_start import WarmStart
from higflow.scenarios.fields import DEVICE_POSITIONS, FieldValues, get_array_layouts
from higflow.scenarios.model import Scenarios

if TYPE_CHECKING:
    from higflow.output.screening.run import Screening


# From this many scenarios, one more solve and one factorization for each outage pay off.
MIN_SCENARIOS_TO_SHARE_FACTORS = 8


class BaseCases(NamedTuple):
    """A range of scenarios before the screened outages. A scenario may have its own outage."""

    accumulator: ViolationAccumulator
    # The other fields have only the solved scenarios, because no other one says anything about
    # further outages.
    scenarios: Scenarios  # with the final tap positions and shunt sections
    indices: np.ndarray  # [scenario], in the screening
    outage_indices: np.ndarray  # [scenario], the outage under which the base case is reported
    values: RowValues
    start: WarmStart | None


def solve_base_cases(
    screening: Screening, scenario_range: range, options: SolverOptions
) -> BaseCases:
    """Solve the scenarios as given. Compare those that have an outage with the intact grid."""
    scenarios, checks = screening.study.get_scenarios(scenario_range), screening.checks
    values, indices = _get_values(flow := solve_rows(scenarios, options)), np.array(scenario_range)
    outage_indices, accumulators = screening.scenario_outage_indices[indices], []
    is_solved = values.status != Status.NOT_CONVERGED
    if len(rows := np.flatnonzero(outage_indices != INTACT_INDEX)):
        before = _get_values(solve_rows(scenarios[rows].drop_outages(), options))
        # A scenario that has no solution even without its outage is reported as intact.
        is_included = is_solved[rows] | (before.status != Status.NOT_CONVERGED)
        labels = RowLabels(
            outage_indices[rows], indices[rows], np.arange(len(rows)), is_included[None]
        )
        after = values.select_rows(rows).check_limits(checks.list_limits(after_outage=True))
        accumulators.append(reduce_rows(after, before, checks, labels))
        outage_indices[rows[~is_included]] = INTACT_INDEX

    is_intact, rows = outage_indices == INTACT_INDEX, np.arange(len(indices))
    labels = RowLabels(np.array([INTACT_INDEX]), *(a[:, None] for a in (indices, rows, is_intact)))
    intact = values.check_limits(checks.list_limits(after_outage=False))
    accumulators.append(reduce_rows(intact, values, checks, labels))
    if not is_solved.all():
        flow, scenarios, values = (
            flow[is_solved],
            scenarios[is_solved],
            values.select_rows(is_solved),
        )
    has_many_scenarios = screening.study.scenario_count >= MIN_SCENARIOS_TO_SHARE_FACTORS
    return BaseCases(
        merge_accumulators(accumulators),
        _keep_final_positions(scenarios, flow),
        indices[is_solved],
        outage_indices[is_solved],
        values,
        WarmStart.from_flow(flow, options, has_many_scenarios),
    )


def solve_outages(
    screening: Screening, base: BaseCases, outage_range: range, options: SolverOptions
) -> ViolationAccumulator:
    """Solve each base case under each outage of `outage_range`, except the intact grid."""
    outages = np.array([index for index in outage_range if index != INTACT_INDEX], np.int64)
    if not len(outages) or not len(base.indices):
        return EMPTY_ACCUMULATOR
    rows = screening.add_outages(base.scenarios, outages)
    all_limits = screening.checks.list_limits(after_outage=True)
    if options.device == "jax":
        from higflow.output.screening.device import solve_device_values  # JAX is slow to import

        after = solve_device_values(rows, options).check_limits(all_limits)
    else:
        start = base.start and base.start._replace(outage_count=len(outages))
        flow = solve_rows(rows, options, start)
        voltages = flow.node_vm_pu, flow.node_va_deg, flow.has_voltages
        violations = find_batch_violations(flow.network_batch, *voltages, all_limits)
        after = RowViolations(violations, flow.lost_load_mw, flow.status)
    labels = RowLabels(
        outages,
        base.indices[:, None],
        np.arange(len(base.indices))[:, None],
        outages != base.outage_indices[:, None],  # each base case is reported once
    )
    return reduce_rows(after, base.values, screening.checks, labels)


def _get_values(flow: Flow) -> RowValues:
    return RowValues(*(getattr(flow, name) for name in RowValues._fields))


def _keep_final_positions(scenarios: Scenarios, flow: Flow) -> Scenarios:
    """An outage finds the devices where the controls have put them before it."""
    layouts = get_array_layouts(scenarios.grid)
    fields = {
        name: FieldValues(layouts[name], position.astype(float))
        for name in DEVICE_POSITIONS
        if (position := getattr(flow.controls, name)).size
    }
    return scenarios.replace_fields(fields) if fields else scenarios

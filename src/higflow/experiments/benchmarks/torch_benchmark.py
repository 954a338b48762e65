"""Time `TorchPhysics` against lightsim2grid's torch interface and `Physics`, on one thread.

All three compute the cost and the gradient of `gradient_benchmark`.
"""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
import pandapower as pp
import pandas as pd

from higflow.errors import InputError
from higflow.experiments.benchmarks import lightsim
from higflow.experiments.benchmarks.gradient_benchmark import (
    CostGradient,
    Measurement,
    build_physics_call,
    compare_measurements,
)
from higflow.experiments.benchmarks.lightsim_grid import (
    build_initial_voltage,
    build_lightsim_model,
    get_load_powers,
)
from higflow.experiments.timing import measure_min_seconds
from higflow.powerflow.differentiable.torch_physics import TorchPhysics
from higflow.scenarios.model import Scenarios
from higflow.scenarios.sampling import Sampling

try:
    import torch
    from lightsim2grid.differentiable import BatchCPUPowerFlow
except ImportError as error:
    raise InputError("the job torch_gradient needs PyTorch: install higflow[torch]") from error

# One call takes milliseconds, so the minimum of only a few would be noisy.
CALLS_PER_REPEAT = 10


def run_torch_benchmark(
    grid: str, scenarios: int, load: tuple[float, float], repeats: int
) -> pd.DataFrame:
    """Return a timing row for each baseline. The caller must pin the process to one core."""
    torch.set_num_threads(1)
    net, model = lightsim.load_common_grid(grid)
    batch, physics = Sampling(load=load).draw(model, scenarios), TorchPhysics(model)
    title = f"Value and gradient in PyTorch of {scenarios:,}, {grid}, loads {load[0]} to {load[1]}"
    call_count = repeats * CALLS_PER_REPEAT

    seconds, actual = _measure_gradient(
        lambda *loads: physics.solve(*loads, threads=1)[0], (batch.pd_mw, batch.qd_mvar), call_count
    )
    jax_measurement = measure_min_seconds(build_physics_call(batch), call_count)
    # lightsim2grid differentiates with respect to the loads, each of which has its bus's gradient.
    buses = pd.Index(model.bus_ids).get_indexer(net.load.bus)
    by_load = CostGradient(actual.cost, actual.pd_gradient[:, buses], actual.qd_gradient[:, buses])
    baselines = (
        _measure_gradient(
            _build_baseline(net, batch, *policy), get_load_powers(net, batch), call_count
        )
        for policy in lightsim.REFACTORIZATION_POLICIES
    )
    return pd.DataFrame(
        [
            compare_measurements(title, (seconds, by_load), "lightsim2grid", baselines),
            compare_measurements(title, (seconds, actual), "Physics in JAX", [jax_measurement]),
        ]
    )


def _measure_gradient(
    compute_vm_pu: Callable[..., torch.Tensor], loads: Sequence[np.ndarray], call_count: int
) -> Measurement:
    variables = [torch.tensor(power, requires_grad=True) for power in loads]
    one = torch.ones((), dtype=torch.float64)

    def compute_gradient() -> CostGradient:
        vm_pu = compute_vm_pu(*variables)
        cost = torch.nn.functional.mse_loss(vm_pu, one.expand_as(vm_pu), reduction="none").sum(1)
        gradients = torch.autograd.grad(cost.nansum(), variables)
        return CostGradient(cost.detach().numpy(), *(gradient.numpy() for gradient in gradients))

    return measure_min_seconds(compute_gradient, call_count)


def _build_baseline(
    net: pp.pandapowerNet, batch: Scenarios, policy: int, max_iterations: int
) -> Callable[..., torch.Tensor]:
    """Apply the settings of `LightsimSolver`. The interface accepts only its own sweep class."""
    grid, model = batch.grid, build_lightsim_model(net)
    with warnings.catch_warnings(action="ignore"):  # It wraps a read-only array in a tensor.
        solver = BatchCPUPowerFlow.init_from_grid(
            model,
            algorithm=lightsim.DEFAULT_ALGORITHM,
            max_iter=max_iterations,
            tol=lightsim.TOLERANCE_PU * grid.base_mva,
            v_init=build_initial_voltage(model, grid),
        )
    solver.sweep.set_algo_config(
        lightsim.set_refactorization_policy(solver.sweep.get_algo_config(), policy)
    )
    return lambda p_mw, q_mvar: solver(p_mw, q_mvar)[:, : grid.bus_count].abs()

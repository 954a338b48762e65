"""A pattern search over lists of hyperparameter values, with longer trials in each round."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

type Space = Mapping[str, Sequence[float]]  # the ascending values of each hyperparameter
type Hyperparameters = dict[str, float]

# The index changes in the order in which they are tried. A round with few trials reaches only the
# first ones, which correct the choices of shorter trials.
MOVES = (
    ("rate", -1),
    ("weight_decay", -1),
    ("weight_decay", 1),
    ("batch", 1),
    ("rate", 1),
    ("batch", -1),
    ("damping", 1),
    ("damping", -1),
)


def run_search(
    space: Space,
    start: Hyperparameters,
    rounds: Sequence[tuple[float, int]],
    run_trial: Callable[[float, Hyperparameters], float],
) -> Hyperparameters:
    """Return the best hyperparameters of the last round, which alone changes the weight decay.

    Args:
        space: the values of each hyperparameter.
        start: the hyperparameters of the first trial.
        rounds: the budget fraction and the maximum trial count of each round.
        run_trial: `run_trial(fraction, hyperparameters)` returns the validation error, which is
            infinite for a diverged run.
    """
    best = start
    if any(len(values) > 1 for values in space.values()):
        for index, (fraction, trial_count) in enumerate(rounds):
            # In short trials, weight decay helps to reach the mean output, but it harms long runs.
            is_decay_fixed = index < len(rounds) - 1
            names = space.keys() - {"weight_decay"} if is_decay_fixed else space.keys()
            round_space = {name: space[name] for name in names}
            best = _run_round(round_space, best, trial_count, partial(run_trial, fraction))
    return best


def _run_round(
    space: Space,
    best: Hyperparameters,
    trial_count: int,
    run_trial: Callable[[Hyperparameters], float],
) -> Hyperparameters:
    """Move along each direction while the error falls, until no neighbour of `best` is better."""
    moves = [move for move in MOVES if move[0] in space]
    best_error, tried, sweep_start = run_trial(best), [best], None
    while best != sweep_start:
        sweep_start = best
        for name, direction in moves:
            while 0 <= (index := space[name].index(best[name]) + direction) < len(space[name]):
                candidate = best | {name: space[name][index]}
                if candidate in tried or len(tried) == trial_count:
                    break
                tried.append(candidate)
                error = run_trial(candidate)
                # If both runs diverged, only a lower learning rate is likely to help.
                is_escaping = math.isinf(best_error) and (name, direction) == ("rate", -1)
                if not (error < best_error or is_escaping):
                    break
                best, best_error = candidate, error
    return best


def run_final_seeds(
    space: Space,
    selected: Hyperparameters,
    seeds: Sequence[int],
    run_seed: Callable[[Hyperparameters, int], dict[str, Any]],
) -> tuple[Hyperparameters, list[dict[str, Any]]]:
    """Return the final hyperparameters and each seed's record, which has the key "diverged".

    The best rate of short trials may be unstable in a longer run. If any seed diverges, all seeds
    therefore start again at the next lower rate, until the lowest one.
    """
    lower_rates = [rate for rate in space.get("rate", ()) if rate < selected["rate"]]
    for lower_rate in reversed(lower_rates):
        runs = map(partial(run_seed, selected), seeds)
        records = list(takewhile(lambda record: not record["diverged"], runs))
        if len(records) == len(seeds):
            return selected, records
        selected = selected | {"rate": lower_rate}
    return selected, [run_seed(selected, seed) for seed in seeds]


def list_boundary_names(space: Space, selected: Hyperparameters) -> list[str]:
    """Return the hyperparameters whose selected value is a nonzero end of their list."""
    return [
        name
        for name, values in space.items()
        if selected[name] and selected[name] in (values[0], values[-1])
    ]

"""Asks Optuna for the next parameters, and which running trials to prune.

Our records are the truth, so the study is built afresh in memory each time. A shared storage gets only
finished trials, and gives back those of the other nodes; nothing in it can be left half done.
"""

from __future__ import annotations

import json
import sys
import warnings
from typing import Any

try:
    import optuna
except ImportError:
    sys.exit("Optuna is not installed in the target's environment. Install it: pip install optuna")

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

_STATES = {
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
    "running": TrialState.RUNNING,
}


def distribution(choices: Any) -> BaseDistribution:
    if isinstance(choices, list):
        return CategoricalDistribution(choices)
    if choices["integer"]:
        return IntDistribution(int(choices["low"]), int(choices["high"]), log=choices["log"])
    return FloatDistribution(choices["low"], choices["high"], log=choices["log"])


def parse(text: str, space: BaseDistribution) -> Any:
    if isinstance(space, FloatDistribution):
        return min(space.high, max(space.low, float(text)))  # rounding may have crossed a bound
    return int(text) if isinstance(space, IntDistribution) else text


def frozen(trial: dict[str, Any], space: dict[str, BaseDistribution]) -> FrozenTrial:
    return optuna.trial.create_trial(
        state=_STATES[trial["state"]],
        value=trial["value"] if trial["state"] == "complete" else None,
        params={name: parse(trial["params"][name], space[name]) for name in space},
        distributions=space,
        intermediate_values={int(step): value for step, value in trial["curve"]},
        user_attrs={"run": trial["id"]},
    )


def share(question: dict[str, Any], direction: StudyDirection, ours: list[FrozenTrial]) -> list[FrozenTrial]:
    """Adds our finished trials to the storage, and returns the other nodes'."""
    if question["study"] is None:  # only a check that the database answers
        optuna.study.get_all_study_names(question["storage"])
        return []
    study = optuna.create_study(
        study_name=question["study"], storage=question["storage"], direction=direction, load_if_exists=True
    )
    stored = {trial.user_attrs.get("run"): trial for trial in study.get_trials(deepcopy=False)}
    for trial in ours:
        if stored.pop(trial.user_attrs["run"], None) is None and trial.state.is_finished():
            study.add_trial(trial)
    return [trial for trial in stored.values() if trial.state.is_finished()]


def advise(question: dict[str, Any]) -> dict[str, Any]:
    direction = StudyDirection.MAXIMIZE if question["maximize"] else StudyDirection.MINIMIZE
    space = {name: distribution(choices) for name, choices in question["space"].items()}
    trials = [frozen(trial, space) for trial in question["trials"]]
    trials += share(question, direction, trials) if question["storage"] else []
    # Long curves are thinned, so a running trial is judged at the reports that finished ones have too.
    compared = {
        step for trial in trials if trial.state == TrialState.COMPLETE for step in trial.intermediate_values
    }
    for trial in trials:
        if trial.state == TrialState.RUNNING:
            trial.intermediate_values = {
                step: value for step, value in trial.intermediate_values.items() if step in compared
            }
    sampler = optuna.samplers.TPESampler(seed=question["seed"], constant_liar=True)
    pruner = optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=max(compared, default=0) // 5)
    study = optuna.create_study(direction=direction, sampler=sampler, pruner=pruner)
    study.add_trials(trials)
    running = study.get_trials(deepcopy=False, states=[TrialState.RUNNING]) if question["prune"] else []
    hopeless = [trial.user_attrs["run"] for trial in running if pruner.prune(study, trial)]
    params = study.ask(space).params if question["seed"] is not None else {}
    texts = {
        name: f"{value:.6g}" if isinstance(value, float) else str(value) for name, value in params.items()
    }
    return {"suggestion": texts, "prune": hopeless}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        print("\n" + json.dumps(advise(json.load(sys.stdin))))
    except Exception as error:
        sys.exit(f"Optuna failed: {' '.join(str(error.__cause__ or error).split())[:250]}")

"""Which estimators suit which log. It needs no PyTorch, so that `inspect` starts quickly."""

DETERMINISTIC_TWIN = {"ips": "dpm", "ips-r": "dpm-r", "dr": "dc", "cdr": "cdc"}


def to_learn_with(stochastic: bool) -> list[str]:
    return [*[*DETERMINISTIC_TWIN] * stochastic, *DETERMINISTIC_TWIN.values(), "dm"]


def to_evaluate_with(stochastic: bool) -> list[str]:
    return [*DETERMINISTIC_TWIN, "dm"] * stochastic

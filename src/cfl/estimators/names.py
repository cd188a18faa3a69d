"""Which estimators suit which log. It needs no PyTorch, so that `inspect` starts quickly."""

DETERMINISTIC_TWIN = {"ips": "dpm", "ips-r": "dpm-r", "dr": "dc", "cdr": "cdc"}


def objective_names(stochastic: bool) -> list[str]:
    """Name the objectives that can train on a stochastic log, or on a deterministic one."""
    on_any_log = [*DETERMINISTIC_TWIN.values(), "dm"]
    return [*DETERMINISTIC_TWIN, *on_any_log] if stochastic else on_any_log


def estimator_names(stochastic: bool) -> list[str]:
    """Name the estimators of a policy's value. A deterministic log has none."""
    return [*DETERMINISTIC_TWIN, "dm"] if stochastic else []

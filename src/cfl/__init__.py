"""Improve a translation model, or any text generator, from logged user feedback.

Names load on first use, so that the command line starts without PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cfl.pipelines.bandit import bandit as bandit
    from cfl.pipelines.compare import compare as compare
    from cfl.pipelines.demo import demo as demo
    from cfl.pipelines.evaluate import evaluate as evaluate
    from cfl.pipelines.experiment import experiment as experiment
    from cfl.pipelines.export import export as export
    from cfl.pipelines.fit_dm import fit_dm as fit_dm
    from cfl.pipelines.import_log import import_log as import_log
    from cfl.pipelines.inspect_log import inspect_log as inspect_log
    from cfl.pipelines.learn import learn as learn
    from cfl.pipelines.log import log as log
    from cfl.pipelines.opening import load_policy as load_policy
    from cfl.pipelines.serve import Response as Response
    from cfl.pipelines.serve import Server as Server
    from cfl.pipelines.settings import BanditSettings as BanditSettings
    from cfl.pipelines.settings import CompareSettings as CompareSettings
    from cfl.pipelines.settings import DemoSettings as DemoSettings
    from cfl.pipelines.settings import EvaluateSettings as EvaluateSettings
    from cfl.pipelines.settings import ExperimentSettings as ExperimentSettings
    from cfl.pipelines.settings import ExportSettings as ExportSettings
    from cfl.pipelines.settings import FitDmSettings as FitDmSettings
    from cfl.pipelines.settings import ImportSettings as ImportSettings
    from cfl.pipelines.settings import InspectSettings as InspectSettings
    from cfl.pipelines.settings import LearnSettings as LearnSettings
    from cfl.pipelines.settings import LogSettings as LogSettings
    from cfl.pipelines.settings import ServeSettings as ServeSettings
    from cfl.pipelines.settings import TrainSettings as TrainSettings
    from cfl.pipelines.settings import TranslateSettings as TranslateSettings
    from cfl.pipelines.train import train as train
    from cfl.pipelines.translate import translate as translate
    from cfl.policies.base import Decoder as Decoder
    from cfl.rewards.base import Reward as Reward
    from cfl.rewards.model import load_reward_model as load_reward_model
    from cfl.support.errors import CflError as CflError
    from cfl.support.errors import CflWarning as CflWarning
    from cfl.support.records import Candidate as Candidate
    from cfl.support.records import Input as Input
    from cfl.support.records import Output as Output

_PIPELINES = (
    "evaluate",
    "bandit",
    "experiment",
    "export",
    "compare",
    "demo",
    "fit_dm",
    "learn",
    "log",
    "train",
    "translate",
)
_MODULES = {
    **{name: f"pipelines.{name}" for name in _PIPELINES},
    **{name.title().replace("_", "") + "Settings": "pipelines.settings" for name in _PIPELINES},
    **dict.fromkeys(("ImportSettings", "InspectSettings", "ServeSettings"), "pipelines.settings"),
    "import_log": "pipelines.import_log",
    "inspect_log": "pipelines.inspect_log",
    "Server": "pipelines.serve",
    "Response": "pipelines.serve",
    "load_policy": "pipelines.opening",
    "load_reward_model": "rewards.model",
    "Decoder": "policies.base",
    "Reward": "rewards.base",
    "CflError": "support.errors",
    "CflWarning": "support.errors",
    "Candidate": "support.records",
    "Input": "support.records",
    "Output": "support.records",
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'cfl' has no attribute {name!r}")
    return getattr(import_module(f"cfl.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

"""Improve a translation model, or any text generator, from logged user feedback.

Names load on first use, so that the command line starts without PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cfl.errors import CflError as CflError
    from cfl.errors import CflWarning as CflWarning
    from cfl.pipelines.bandit import bandit as bandit
    from cfl.pipelines.compare import compare as compare
    from cfl.pipelines.demo import demo as demo
    from cfl.pipelines.evaluate import evaluate as evaluate
    from cfl.pipelines.experiment import experiment as experiment
    from cfl.pipelines.export import export as export
    from cfl.pipelines.fit_dm import fit_dm as fit_dm
    from cfl.pipelines.forget import forget as forget
    from cfl.pipelines.import_log import import_log as import_log
    from cfl.pipelines.inspect_log import inspect_log as inspect_log
    from cfl.pipelines.learn import learn as learn
    from cfl.pipelines.log import log as log
    from cfl.pipelines.report import report as report
    from cfl.pipelines.review import review as review
    from cfl.pipelines.samples import samples as samples
    from cfl.pipelines.serve import serve as serve
    from cfl.pipelines.train import train as train
    from cfl.pipelines.translate import translate as translate
    from cfl.policies.loading import load_policy as load_policy
    from cfl.policies.protocols import Decoder as Decoder
    from cfl.records import Candidate as Candidate
    from cfl.records import Input as Input
    from cfl.records import Output as Output
    from cfl.rewards.protocol import Reward as Reward
    from cfl.rewards.registry import load_reward_model as load_reward_model
    from cfl.serving.server import Response as Response
    from cfl.serving.server import Server as Server
    from cfl.settings.judging import CompareSettings as CompareSettings
    from cfl.settings.judging import DemoSettings as DemoSettings
    from cfl.settings.judging import EvaluateSettings as EvaluateSettings
    from cfl.settings.judging import ExperimentSettings as ExperimentSettings
    from cfl.settings.judging import ReportSettings as ReportSettings
    from cfl.settings.judging import ReviewSettings as ReviewSettings
    from cfl.settings.judging import SamplesSettings as SamplesSettings
    from cfl.settings.learning import BanditSettings as BanditSettings
    from cfl.settings.learning import FitDmSettings as FitDmSettings
    from cfl.settings.learning import LearnSettings as LearnSettings
    from cfl.settings.learning import TrainSettings as TrainSettings
    from cfl.settings.logs import ForgetSettings as ForgetSettings
    from cfl.settings.logs import ImportSettings as ImportSettings
    from cfl.settings.logs import InspectSettings as InspectSettings
    from cfl.settings.logs import LogSettings as LogSettings
    from cfl.settings.shipping import ExportSettings as ExportSettings
    from cfl.settings.shipping import ServeSettings as ServeSettings
    from cfl.settings.shipping import TranslateSettings as TranslateSettings

_COMMANDS = (
    *("log", "import_log", "inspect_log", "fit_dm", "learn", "bandit", "train"),
    *("evaluate", "review", "compare", "experiment", "demo", "translate", "export", "serve"),
    *("report", "samples", "forget"),
)
_NAMES = {
    **{f"pipelines.{name}": [name] for name in _COMMANDS},
    "settings.logs": ["LogSettings", "ImportSettings", "InspectSettings", "ForgetSettings"],
    "settings.learning": ["FitDmSettings", "LearnSettings", "BanditSettings", "TrainSettings"],
    "settings.judging": [
        "EvaluateSettings",
        "ReviewSettings",
        "CompareSettings",
        "ExperimentSettings",
        "DemoSettings",
        "ReportSettings",
        "SamplesSettings",
    ],
    "settings.shipping": ["TranslateSettings", "ServeSettings", "ExportSettings"],
    "serving.server": ["Server", "Response"],
    "policies.loading": ["load_policy"],
    "policies.protocols": ["Decoder"],
    "rewards.registry": ["load_reward_model"],
    "rewards.protocol": ["Reward"],
    "errors": ["CflError", "CflWarning"],
    "records": ["Candidate", "Input", "Output"],
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'cfl' has no attribute {name!r}")
    return getattr(import_module(f"cfl.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

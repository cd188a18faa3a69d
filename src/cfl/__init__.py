"""Improve a translation model, or any text generator, from logged user feedback.

Names load on first use, so that the command line starts without PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cfl.chats.conversations import conversation as conversation
    from cfl.errors import CflError as CflError
    from cfl.errors import CflWarning as CflWarning
    from cfl.experiments.demo import demo as demo
    from cfl.experiments.experiment import experiment as experiment
    from cfl.experiments.samples import samples as samples
    from cfl.pipelines.bandit import bandit as bandit
    from cfl.pipelines.compare import compare as compare
    from cfl.pipelines.evaluate import evaluate as evaluate
    from cfl.pipelines.export import export as export
    from cfl.pipelines.fit_dm import fit_dm as fit_dm
    from cfl.pipelines.forget import forget as forget
    from cfl.pipelines.import_log import import_log as import_log
    from cfl.pipelines.inspect_log import inspect_log as inspect_log
    from cfl.pipelines.learn import learn as learn
    from cfl.pipelines.log import log as log
    from cfl.pipelines.report import report as report
    from cfl.pipelines.review import review as review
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
    from cfl.settings.experiments import DemoSettings as DemoSettings
    from cfl.settings.experiments import ExperimentSettings as ExperimentSettings
    from cfl.settings.experiments import SamplesSettings as SamplesSettings
    from cfl.settings.judging import CompareSettings as CompareSettings
    from cfl.settings.judging import EvaluateSettings as EvaluateSettings
    from cfl.settings.judging import ReportSettings as ReportSettings
    from cfl.settings.judging import ReviewSettings as ReviewSettings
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

_EXPORTS = {
    "chats.conversations": ["conversation"],
    "errors": ["CflError", "CflWarning"],
    "experiments.demo": ["demo"],
    "experiments.experiment": ["experiment"],
    "experiments.samples": ["samples"],
    "pipelines.bandit": ["bandit"],
    "pipelines.compare": ["compare"],
    "pipelines.evaluate": ["evaluate"],
    "pipelines.export": ["export"],
    "pipelines.fit_dm": ["fit_dm"],
    "pipelines.forget": ["forget"],
    "pipelines.import_log": ["import_log"],
    "pipelines.inspect_log": ["inspect_log"],
    "pipelines.learn": ["learn"],
    "pipelines.log": ["log"],
    "pipelines.report": ["report"],
    "pipelines.review": ["review"],
    "pipelines.serve": ["serve"],
    "pipelines.train": ["train"],
    "pipelines.translate": ["translate"],
    "policies.loading": ["load_policy"],
    "policies.protocols": ["Decoder"],
    "records": ["Candidate", "Input", "Output"],
    "rewards.protocol": ["Reward"],
    "rewards.registry": ["load_reward_model"],
    "serving.server": ["Response", "Server"],
    "settings.judging": ["CompareSettings", "EvaluateSettings", "ReportSettings", "ReviewSettings"],
    "settings.experiments": ["DemoSettings", "ExperimentSettings", "SamplesSettings"],
    "settings.learning": ["BanditSettings", "FitDmSettings", "LearnSettings", "TrainSettings"],
    "settings.logs": ["ForgetSettings", "ImportSettings", "InspectSettings", "LogSettings"],
    "settings.shipping": ["ExportSettings", "ServeSettings", "TranslateSettings"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'cfl' has no attribute {name!r}")
    return getattr(import_module(f"cfl.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

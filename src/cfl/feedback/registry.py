"""The kinds of feedback, besides ratings."""

from cfl.feedback.base import FeedbackKind
from cfl.feedback.corrections import Corrections
from cfl.feedback.marks import Marks
from cfl.feedback.preferences import Preferences

KINDS: list[type[FeedbackKind]] = [Marks, Corrections, Preferences]

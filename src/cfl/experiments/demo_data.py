"""English-French software strings, from the translators of JupyterLab's language pack."""

import json
import random
import re
from importlib import resources
from pathlib import Path

from cfl.errors import CflError
from cfl.logging.corpus import Corpus
from cfl.storage.folder import Folder
from cfl.storage.text_files import as_lines

PACKAGE = "jupyterlab_language_pack_fr_FR"
# Placeholders, markup and line breaks are outside t5-small's vocabulary.
UNTRANSLATABLE = re.compile(r"[%{}<>\\`^~\n\r\t]|https?:")
MAX_WORDS = 30
TEST_SHARE = 0.25

Pairs = list[tuple[str, str]]


def software_strings() -> tuple[Pairs, Pairs]:
    """Return training and test pairs; no source is in both, whatever its letter case."""
    try:
        catalogues = resources.files(PACKAGE) / "locale" / "fr_FR" / "LC_MESSAGES"
    except ModuleNotFoundError:
        raise CflError(
            "The sample data is missing. Install it: pip install jupyterlab-language-pack-fr-FR"
        ) from None
    pairs: dict[str, tuple[str, str]] = {}
    for catalogue in sorted(catalogues.iterdir(), key=lambda file: file.name):
        if not catalogue.name.endswith(".json"):
            continue
        for key, translations in json.loads(catalogue.read_text(encoding="utf-8")).items():
            if not key or not translations:
                continue
            # gettext puts a message's context before U+0004.
            english, french = key.rpartition("\x04")[2].strip(), translations[0].strip()
            if _is_usable(english, french):
                pairs.setdefault(english.casefold(), (english, french))
    shuffled = [pairs[key] for key in sorted(pairs)]
    random.Random(0).shuffle(shuffled)
    test_size = round(TEST_SHARE * len(shuffled))
    return shuffled[test_size:], shuffled[:test_size]


def write_software_strings(folder: Folder, rows: int | None) -> dict[str, Corpus]:
    """Write `train` and `test` as aligned files, with only `rows` and half as many if given."""
    training, test = software_strings()
    if rows:
        training, test = training[:rows], test[: rows // 2]
    corpora = {}
    for name, pairs in (("train", training), ("test", test)):
        folder.write(f"{name}.en", as_lines(english for english, _ in pairs))
        folder.write(f"{name}.fr", as_lines(french for _, french in pairs))
        corpora[name] = Corpus(Path(folder.path, f"{name}.en"), Path(folder.path, f"{name}.fr"))
    return corpora


def _is_usable(english: str, french: str) -> bool:
    return (
        bool(french)
        and english != french
        and 1 <= len(english.split()) <= MAX_WORDS
        and not UNTRANSLATABLE.search(english + french)
    )

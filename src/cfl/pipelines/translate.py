"""`cfl translate`."""

from collections.abc import Sequence
from dataclasses import replace

from cfl.checks import checks_arguments
from cfl.documents.filling import fill_document
from cfl.documents.protocol import Segment
from cfl.documents.registry import document_format, read_document
from cfl.errors import CflError
from cfl.evaluation.side_by_side.outputs import best_lines, best_outputs
from cfl.logging.corpus import Corpus, files_by_engine
from cfl.logging.glossary_files import add_glossary
from cfl.policies.calls import counts_calls
from cfl.policies.flaws import warn_of_flaws
from cfl.policies.loading import check_lists_are_given, open_only_policy
from cfl.policies.policy import Policy
from cfl.records import Input, Location
from cfl.reports.commands.translate import WrittenOutputs
from cfl.runtime.devices import mixed_precision
from cfl.settings.shipping import TranslateSettings
from cfl.storage.in_memory import InMemoryTexts
from cfl.storage.new_file import NewFile
from cfl.storage.text_files import as_lines
from cfl.texts import counted


@checks_arguments
@counts_calls
def translate(settings: TranslateSettings) -> list[str]:
    """Return the policy's best output for each source line, or each missing segment of a document.

    With `out`, the lines or the filled document are also written to that new file.
    """
    out = None if settings.out is None else NewFile(settings.out)
    format = document_format(settings.source)
    if settings.source is not None and format is not None:
        if out is None:
            raise CflError(
                f"{settings.source} is a document. Name its filled copy with --out FILE."
            )
        return _translate_document(settings, settings.source, format, out)
    if document_format(settings.out):
        raise CflError(f"--out {out} is named like a document, and the outputs are plain lines.")
    corpus = Corpus(settings.source, None, settings.nbest, settings.systems)
    inputs = [source for source, _ in corpus]
    policy = _open_policy(settings)
    with mixed_precision(settings.mixed_precision):
        lines = best_lines(policy, inputs)
    if out is None:
        return lines
    out.write(as_lines(lines))
    return WrittenOutputs(lines, f"Wrote {counted(len(lines), 'line')} to {out}.")


def _open_policy(settings: TranslateSettings) -> Policy:
    has_lists = bool(settings.nbest or settings.systems)
    policy = open_only_policy(settings.policy, settings.device, settings.decoding, has_lists)
    add_glossary(policy, settings.glossary, settings.decoding)
    check_lists_are_given(policy, has_lists)
    return policy


def _translate_document(
    settings: TranslateSettings, path: Location, format: str, out: NewFile
) -> list[str]:
    if document_format(settings.out) not in (None, format):
        raise CflError(f"--out {out} is named like another format. Give it the suffix of {path}.")
    document = read_document(path, format)
    document.check_fillable()
    if not document.segments:
        raise CflError(f"{path} has no text to translate.")
    missing = [segment for segment in document.segments if segment.is_missing]
    inputs = _inputs(settings, missing)
    policy = _open_policy(settings)
    if not policy.writes_texts:
        raise CflError(
            "A router names an engine, and writes no text to fill a document with. Give a model "
            "that chooses among the engines' outputs."
        )
    # A segment that every engine left empty has nothing to choose from.
    asked = {
        segment.key: item
        for segment, item in zip(missing, inputs, strict=True)
        if item.candidates or not settings.systems
    }
    with mixed_precision(settings.mixed_precision):
        best = dict(zip(asked, best_outputs(policy, list(asked.values())), strict=True))
    outputs = {segment.key: "" for segment in missing}
    outputs |= {key: output.text for key, output in best.items()}
    content, faults = fill_document(document, outputs)
    written = [key for key in best if key not in faults]
    warn_of_flaws(
        policy, ((asked[key].text, best[key].text, best[key].token_ids) for key in written)
    )
    out.write(content)
    summary = f"Filled {len(written):,} of {counted(len(missing), 'missing segment')} in {out}."
    return WrittenOutputs(outputs.values(), summary)


def _inputs(settings: TranslateSettings, missing: Sequence[Segment]) -> list[Input]:
    """Make each missing segment's input, with any candidates that the user brought."""
    sources = InMemoryTexts([segment.source.strip() for segment in missing], "source")
    sources.name = f"the list of missing segments in {settings.source}"
    systems = [
        (name, _engine_outputs(path, missing))
        for name, path in files_by_engine(settings.systems).items()
    ]
    inputs = []
    corpus = Corpus(sources, None, settings.nbest, systems)
    for (item, _), segment in zip(list(corpus), missing, strict=True):
        candidates = [c for c in item.candidates if c.text.strip() or not systems]
        context = {**item.context, **segment.languages}
        text = segment.source.strip()
        inputs.append(replace(item, text=text, candidates=candidates, context=context))
    return inputs


def _engine_outputs(path: Location, missing: Sequence[Segment]) -> Location:
    """Return an engine's outputs with one for each segment, as a file of lines has them already."""
    format = document_format(path)
    if format is None:
        return path
    translations = read_document(path, format).translations()
    texts = [translations.get(segment.key, "").strip() for segment in missing]
    if missing and not any(texts):
        raise CflError(
            f"{path} translates none of the missing segments. Give --system the same document as "
            "--source, as the engine filled it."
        )
    return InMemoryTexts(texts, "--system")

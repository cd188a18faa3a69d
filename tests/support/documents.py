"""Small documents, and an engine to fill them with."""

from pathlib import Path

import cfl
from cfl.documents.registry import document_format, read_document

PO_HEADER = """msgid ""
msgstr ""
"Project-Id-Version: shop 1\\n"
"PO-Revision-Date: 2026-01-01 00:00+0000\\n"
"Last-Translator: Ana <ana@example.org>\\n"
"Language-Team: none\\n"
"MIME-Version: 1.0\\n"
"Content-Type: text/plain; charset={charset}\\n"
"Content-Transfer-Encoding: 8bit\\n"
"Language: {language}\\n"
"Plural-Forms: {plural_forms}\\n"

"""


def po(body, language="fr", plural_forms="nplurals=2; plural=(n > 1);", charset="UTF-8"):
    return PO_HEADER.format(language=language, plural_forms=plural_forms, charset=charset) + body


def xliff_1(body):
    return (
        '<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2" version="1.2"'
        ' xmlns:sdl="http://sdl.com/FileTypes/SdlXliff/1.0"'
        ' xmlns:m="http://www.memsource.com/mxlf/2.0">'
        f'<file original="a" source-language="en" target-language="fr_fr"><body>{body}</body>'
        "</file></xliff>"
    )


def xliff_2(body):
    return (
        '<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en"'
        ' xmlns:mtc="urn:oasis:names:tc:xliff:matches:2.0" trgLang="fr">'
        f'<file id="f">{body}</file></xliff>'
    )


def unit(source, rest="", attributes=""):
    return f'<trans-unit id="1"{attributes}><source>{source}</source>{rest}</trans-unit>'


def write(name, text, encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name


def segments(name, text):
    return read_document(write(name, text), document_format(name)).segments


class Engine:
    """It gives the outputs that it was told, and puts "fr " before any other source."""

    def __init__(self, outputs=None):
        self.outputs, self.inputs = outputs or {}, []

    def candidates(self, inputs):
        self.inputs += inputs
        return [[cfl.Candidate(self.outputs.get(x.text, f"fr {x.text}"))] for x in inputs]


def fill(name, text, outputs=None, encoding="utf-8", **options):
    """Return the text of a document once `cfl.translate` has filled it."""
    options.setdefault("policy", Engine(outputs))
    out = Path(f"filled-{name}")
    cfl.translate(cfl.TranslateSettings(source=write(name, text, encoding), out=out, **options))
    return out.read_bytes().decode(encoding)

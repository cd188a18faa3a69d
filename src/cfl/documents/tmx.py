"""TMX, in which translation memories are exchanged. All that is in one counts as confirmed."""

from collections.abc import Iterator, Mapping

from cfl.documents.inline_tags import TaggedSource, without_tags
from cfl.documents.protocol import Document, Filled, Key, Keys, Segment, language_tag
from cfl.documents.xml_files import XML_LANG, Element, local_name, parse_xml
from cfl.errors import CflError
from cfl.records import Location

ANY_LANGUAGE = "*all*"
# What Trados and others write as the author of a machine's translation.
MACHINE = "MT!"


class TranslationMemory(Document):
    def __init__(self, path: Location) -> None:
        self._path, self._keys = path, Keys()
        root = parse_xml(path).getroot()
        if local_name(root) != "tmx":
            raise CflError(f"{path} is not TMX: it starts with <{local_name(root)}>.")
        header = root.find("{*}header")
        language = None if header is None else header.get("srclang")
        self.segments = [
            segment for unit in root.iter("{*}tu") for segment in self._segments(unit, language)
        ]

    def _segments(self, unit: Element, usual_language: str | None) -> Iterator[Segment]:
        """Yield a segment for each of a unit's languages but the source's."""
        variants = [tuv for tuv in unit.iterfind("{*}tuv") if tuv.find("{*}seg") is not None]
        if not variants:
            return
        source = self._source_variant(variants, language_tag(unit.get("srclang", usual_language)))
        tagged = TaggedSource(source.find("{*}seg"))
        if not without_tags(tagged.text):
            return
        for variant in variants:
            if _language(variant) == _language(source):
                continue
            authors = [e.get(name) for name in ("changeid", "creationid") for e in (variant, unit)]
            editor = next(filter(None, authors), None)
            yield Segment(
                # Many tools number the units anew in each export, so `tuid` says nothing.
                key=self._keys.new(tagged.text.strip(), _language(variant) or ""),
                source=tagged.text,
                target=tagged.text_of(variant.find("{*}seg")),
                is_confirmed=editor != MACHINE,
                editor=editor,
                source_language=_language(source),
                target_language=_language(variant),
            )

    def _source_variant(self, variants: list[Element], language: str | None) -> Element:
        if language in (None, ANY_LANGUAGE) or len(variants) == 1:
            return variants[0]
        # A header may say en where the units say en-US.
        exact = [variant for variant in variants if _language(variant) == language]
        related = [
            v for v in variants if _without_region(_language(v)) == _without_region(language)
        ]
        if not related:
            raise CflError(
                f"{self._path}, line {variants[0].sourceline}: this unit has no text in the source "
                f"language, {language}. Correct its srclang, or the header's."
            )
        return (exact or related)[0]

    def check_fillable(self) -> None:
        raise CflError(
            f"{self._path} is a translation memory, which has no targets to fill. Learn from it "
            "with `cfl import`."
        )

    def filled(self, targets: Mapping[Key, str]) -> Filled:
        raise NotImplementedError


read = TranslationMemory


def _language(variant: Element) -> str | None:
    return language_tag(variant.get(XML_LANG) or variant.get("lang"))


def _without_region(language: str | None) -> str:
    return (language or "").partition("-")[0]

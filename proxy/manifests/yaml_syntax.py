"""YAML and JSON to values, as kubectl reads them, and values to YAML.

kubectl reads YAML with Go's yaml.v2 and turns it into JSON. That parser is a port of libyaml, so the syntax
here is libyaml's. The values are built from its events by Go's rules, which are not PyYAML's: `y` is true,
`1e3` is a number, `22:22` is text, an unknown tag is ignored, and of two equal keys the later one counts.
Working on events also lets the reader stop at a limit, where PyYAML's C composer recurses without one.

A test gives kubectl and this module the same files.
"""

import base64
import json
import math
import re
import unicodedata
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from types import NoneType
from typing import Any, NamedTuple

import yaml

# A large operator's whole install stream, CRDs included, nests 40 levels.
MAX_DEPTH = 200
# Anchors save typing. Beyond this they only multiply: nine lines can expand to a billion values.
MAX_ALIASED_VALUES = 1_000_000

TAG = "tag:yaml.org,2002:"
_TYPES: dict[str, list[type]] = {
    f"{TAG}null": [NoneType],
    f"{TAG}bool": [bool],
    f"{TAG}int": [int],
    f"{TAG}float": [int, float],
}
_WORDS: dict[str, object] = {
    spelling: value
    for value, words in ((True, "y yes true on"), (False, "n no false off"), (None, " ~ null"))
    for word in words.split(" ")
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"([-+]?)(0x[0-9a-f]+|0b[01]+|0o?[0-7]+|0|[1-9][0-9]{0,19})", re.IGNORECASE)
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")

# kubectl cuts a file at each line that starts with `---`, before it parses the pieces. So a piece may start
# with a byte order mark, as it does when files from Windows are joined.
_SEPARATOR = re.compile(r"^---[^\S\n]*(?:#.*)?(\n)\ufeff?", re.MULTILINE)
_BAD_SEPARATOR = re.compile(r"^---[^\S\n]*[^\s#]", re.MULTILINE)
# Characters that look like a space, or like nothing. They come with text that is pasted from a web page.
_ODD_SPACE = "[\u00a0\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff]"
_ODD_SPACE_AS_SYNTAX = re.compile(rf"(?:^ *-?|: *)({_ODD_SPACE})|({_ODD_SPACE})(?=:|$)", re.MULTILINE)
_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPED_PAIR = re.compile(r"\\\\|(\\u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2}))")

# Is told what was read, but is probably not what the file's author meant.
Warn = Callable[[str], None]


class ReadError(Exception):
    """The message starts with the place, if that is known. It may quote the text."""

    def __init__(self, problem: str, mark: Any = None) -> None:
        super().__init__(placed(problem, mark))
        self.line: int | None = mark and mark.line + 1


class _Anchored(NamedTuple):
    value: Any
    size: int  # How many values it holds.
    height: int  # How many levels it nests.


class Reader:
    """Reads one file."""

    def __init__(self, data: bytes, warn: Warn) -> None:
        self._text, self._warn = data.decode(json.detect_encoding(data), "replace"), warn
        self._values = self._aliased = self._deepest = 0
        self._in_flow = False  # Whether the reader is inside `[]` or `{}`.
        self._anchors: dict[str, _Anchored] = {}

    def documents(self) -> list[Any]:
        """The value of each document. Raises ReadError."""
        if (index := self._text.find("\ufffd")) >= 0:
            self._warn(placed("bytes that are not UTF-8 became U+FFFD", self._mark(index)))
        if self._text.startswith("Pulled: "):
            raise ReadError(
                "Helm prints `Pulled:` and `Digest:` when it fetches a chart, and they are no part of it; "
                "remove those lines, or `helm pull` the chart first",
                self._mark(0),
            )
        return self._read(self._text)

    def _read(self, text: str) -> list[Any]:
        if text.lstrip().startswith("{"):
            with suppress(json.JSONDecodeError):  # YAML can start so too.
                return list(self._json_documents(text))
        if separator := _BAD_SEPARATOR.search(text):
            raise ReadError("only a comment may follow `---` on its line", self._mark(separator.start()))
        # kubectl ends every line with a line break, so a block scalar at the end of the file has one too.
        return self._yaml_documents(text.removesuffix("\n") + "\n")

    def _mark(self, index: int) -> yaml.Mark:
        before = self._text[:index]
        return yaml.Mark("", index, before.count("\n"), len(before.rpartition("\n")[2]), None, 0)

    def _json_documents(self, text: str) -> Iterator[Any]:
        """One object may follow another, as in the output of jq."""
        numbers: dict[str, Any] = {"parse_int": _json_number, "parse_float": _json_number}
        decoder, end = json.JSONDecoder(object_pairs_hook=self._json_object, parse_constant=str, **numbers), 0
        while start := re.compile(r"\S").search(text, end):
            try:
                value, end = decoder.raw_decode(text, start.start())
            except RecursionError:
                raise _too_deep(None) from None
            yield _from_json(value, 1)

    def _json_object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping = {}
        for key, value in pairs:
            if key in mapping:
                self._warn(_set_twice(key))
            mapping[key] = value
        return mapping

    def _yaml_documents(self, text: str) -> list[Any]:
        if text.lstrip().startswith("{"):  # JSON is YAML, but for its escape of a character beyond U+FFFF.
            text = _ESCAPED_PAIR.sub(
                lambda found: json.loads(f'"{found[1]}"') if found[1] else found[0], text
            )
        self._parsed = text = _SEPARATOR.sub(r"---\1", text)
        self._events = yaml.parse(text, yaml.CSafeLoader)
        try:
            next(self._events)  # The start of the stream.
            return [self._document(start) for start in self._until(yaml.StreamEndEvent)]
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error) from None
        except yaml.reader.ReaderError as error:
            index = len(text.encode()[: error.position].decode(errors="ignore"))
            raise ReadError(f"is not YAML or JSON: {error.reason}", self._mark(index)) from None

    def _syntax_error(self, error: Any) -> ReadError:
        """The parser may notice a fault only a line or two after it, so those lines are searched too."""
        lines = self._text.split("\n")[: error.problem_mark.line + 1]
        written = [(n, line) for n, line in enumerate(lines) if line.strip(" \r")[:1] not in ("", "#")]
        for number, line in written[-3:]:
            if odd := _ODD_SPACE_AS_SYNTAX.search(line):
                return ReadError(_odd_space(odd), yaml.Mark("", 0, number, odd.end() - 1, None, 0))
            if line.lstrip().startswith(("//", "/*")):
                return ReadError(
                    "only YAML has comments, and they start with #", yaml.Mark("", 0, number, 0, None, 0)
                )
        hint = ", such as a tab, ` or @" if "cannot start any token" in error.problem else ""
        return ReadError(error.problem + hint, error.problem_mark)

    def _until(self, end: type) -> Iterator[Any]:
        while type(event := next(self._events)) is not end:
            yield event

    def _document(self, start: Any) -> Any:
        if start.version or start.tags:
            self._refuse("kubectl takes no %YAML or %TAG line; remove it", start.start_mark)
        self._anchors.clear()
        (value,) = (self._value(root, 1) for root in self._until(yaml.DocumentEndEvent))
        return value

    def _refuse(self, problem: str, mark: Any) -> None:
        """For what is valid YAML, but not to kubectl."""
        raise ReadError(problem, mark)

    def _value(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.AliasEvent:
            return self._alias(event, depth)
        return self._anchored(event, depth) if event.anchor else self._written(event, depth)

    def _written(self, event: Any, depth: int) -> Any:
        self._values += 1
        if type(event) is yaml.ScalarEvent:
            return self._scalar(event)
        self._reach(event, depth)
        outside, self._in_flow = self._in_flow, event.flow_style
        value = self._mapping(depth) if type(event) is yaml.MappingStartEvent else self._sequence(depth)
        self._in_flow = outside
        return value

    def _anchored(self, event: Any, depth: int) -> Any:
        values, deepest, self._deepest = self._values, self._deepest, depth - 1
        # An alias inside its own anchor would never end, so for now the anchor counts as too large.
        self._anchors[event.anchor] = _Anchored(None, MAX_ALIASED_VALUES + 1, 0)
        value = self._written(event, depth)
        self._anchors[event.anchor] = _Anchored(value, self._values - values, self._deepest - depth + 1)
        self._deepest = max(deepest, self._deepest)
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise ReadError(f"found undefined alias {event.anchor!r}", event.start_mark)
        value, size, height = self._anchors[event.anchor]
        self._reach(event, depth + height - 1)
        self._values += size
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            raise ReadError(f"aliases expand to more than {MAX_ALIASED_VALUES:,} values", event.start_mark)
        return value

    def _reach(self, event: Any, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise _too_deep(event.start_mark)
        self._deepest = max(depth, self._deepest)

    def _scalar(self, event: Any) -> Any:
        self._check_spelling(event)
        text, tag = event.value, event.tag
        if tag == f"{TAG}binary":
            try:
                return base64.b64decode(text.replace("\n", ""), validate=True).decode(errors="replace")
            except ValueError:
                raise ReadError("!!binary needs base64", event.start_mark) from None
        if tag not in _TYPES and (tag or event.style):  # It is quoted, or has a tag that gives no type.
            return text
        if not text.isascii() and (odd := _ODD_SPACE_AS_SYNTAX.search(text)):
            self._warn(placed(_odd_space(odd), event.start_mark))
        value = _unquoted(text)
        if isinstance(value, float) and not math.isfinite(value):
            self._refuse(f"JSON has no number {text}; if it is text, quote it", event.start_mark)
        if tag and type(value) not in _TYPES[tag]:
            raise ReadError(f"{text!r} is no !!{tag.removeprefix(TAG)}", event.start_mark)
        return _through_json(value)

    def _check_spelling(self, event: Any) -> None:
        """libyaml has learned two things since it was ported to Go."""
        if not event.style and self._in_flow and "?" in event.value:
            self._refuse("inside [] or {}, kubectl needs quotes around text with a `?`", event.start_mark)
        if event.style == '"' and "/" in event.value:
            written = self._parsed[event.start_mark.index : event.end_mark.index]
            if "\\/" in written.replace("\\\\", ""):
                self._refuse("kubectl knows the escape `\\/` only in JSON; write `/`", event.start_mark)

    def _sequence(self, depth: int) -> list[Any]:
        return [self._value(item, depth + 1) for item in self._until(yaml.SequenceEndEvent)]

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        own: set[str] = set()  # The keys that no merge brought.
        for event in self._until(yaml.MappingEndEvent):
            key, value = self._value(event, depth + 1), self._value(next(self._events), depth + 1)
            if isinstance(key, dict | list):
                raise ReadError(
                    "a key must be text; if this is a template, render it first", event.start_mark
                )
            if key == "<<" and _is_merge(event):
                mapping |= self._merged(value, own, event.start_mark)
                continue
            if (key := key if isinstance(key, str) else self._key(key, event)) in own:
                self._warn(placed(_set_twice(key), event.start_mark))
            own.add(key)
            mapping[key] = value
        return mapping

    def _merged(self, value: Any, own: set[str], mark: Any) -> dict[str, Any]:
        """What `<<` brings. It replaces even the mapping's own keys, if they stand before it."""
        sources = value if isinstance(value, list) else [value]
        if not all(isinstance(each, dict) for each in sources):
            raise ReadError("only a mapping, or a list of them, can be merged", mark)
        return {key: item for source in reversed(sources) for key, item in source.items()}

    def _key(self, value: Any, event: Any) -> str:
        """The text of a key that reads as a number or a boolean."""
        if (value := _unquoted(event.value) if type(event) is yaml.ScalarEvent else value) is None:
            self._refuse("a key cannot be null; if it is text, quote it", event.start_mark)
        if not (isinstance(value, float) and math.isfinite(value)):
            return json.dumps(value)
        # Go writes the fewest digits that tell the number from its neighbours of 32 bits.
        candidates = (f"{array('f', [value])[0]:.{digits}e}" for digits in range(9))
        text = next(each for each in candidates if array("f", [float(each)]) == array("f", [value]))
        return repr(float(text)).removesuffix(".0") if not value or 1e-4 <= abs(float(text)) < 1e6 else text


def placed(message: str, mark: Any) -> str:
    return f"line {mark.line + 1}, column {mark.column + 1}: {message}" if mark else message


def _too_deep(mark: Any) -> ReadError:
    return ReadError(f"nests deeper than {MAX_DEPTH} levels", mark)


def _set_twice(key: str) -> str:
    return f"{key!r} is set twice; the later value counts"


def _odd_space(found: re.Match[str]) -> str:
    character = found[1] or found[2]
    name = f"{unicodedata.name(character).lower()} (U+{ord(character):04X})"
    return f"a {name} is text to YAML; replace it with a plain space"


def _is_merge(key: Any) -> bool:
    return type(key) is yaml.ScalarEvent and (key.implicit[0] or key.tag == f"{TAG}merge")


def _unquoted(text: str) -> object:
    """What a word without quotes stands for."""
    if text in _WORDS or text[0] not in "+-.0123456789":
        return _WORDS.get(text, text)
    if _NOT_FINITE.fullmatch(text):
        return float(text.replace(".", ""))
    digits = re.sub(r"(?<=[0-9])_(?=[0-9])", "", text) if text[0] == "." else text.replace("_", "")
    if found := _INTEGER.fullmatch(digits):
        integer = int(digits, 8 if found[2][0] == "0" and found[2].isdigit() else 0)
        if -(2**63) <= integer < (2**63 if found[1] else 2**64):
            return integer if integer < 2**63 else float(integer)
    return float(digits) if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)) else text


def _through_json(value: object) -> object:
    """Go writes `2.0` as `2`, and then reads an integer."""
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**63
    return int(Decimal(repr(value))) if is_whole else value


def _json_number(text: str) -> object:
    if isinstance(number := _unquoted(text), str):
        raise ReadError(f"the number {text[:40]} is too large")
    return _through_json(number)


def _from_json(value: Any, depth: int) -> Any:
    """Holds a value to the limit on depth, and replaces half a surrogate pair as Go does."""
    if not isinstance(value, dict | list):
        return _SURROGATE.sub("\ufffd", value) if isinstance(value, str) else value
    if depth > MAX_DEPTH:
        raise _too_deep(None)
    if isinstance(value, list):
        return [_from_json(item, depth + 1) for item in value]
    return {_from_json(key, depth): _from_json(item, depth + 1) for key, item in value.items()}


class _Dumper(yaml.CSafeDumper):
    """Writes YAML as people do: no anchors, a short list of words on one line, and lines of text as such."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        inline = all(isinstance(item, str) for item in data) and len(", ".join(data)) < 80
        return self.represent_sequence(f"{TAG}seq", data, flow_style=inline)

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # A block that ends in blank lines would take in whatever blank lines a later tool puts after it.
        is_block = "\n" in data.strip() and not data.endswith("\n\n")
        # PyYAML quotes what it would misread itself. Go also finds a number in `0b-1`.
        needs_quotes = not isinstance(_unquoted(data), str) or data.replace("_", "").startswith("0b")
        return self.represent_scalar(
            f"{TAG}str", data, style="|" if is_block else "'" if needs_quotes else None
        )


_Dumper.add_representer(list, _Dumper.represent_list)
_Dumper.add_representer(str, _Dumper.represent_str)


def to_yaml(objects: Iterable[dict[str, Any]]) -> str:
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, explicit_start=True, width=2**16)

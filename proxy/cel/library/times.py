"""Durations and timestamps: whole nanoseconds, read and written as Go's `time` does."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from proxy.cel.library import numerals
from proxy.cel.library.operators import quotient
from proxy.cel.library.overloads import Library
from proxy.cel.values import Duration, EvaluationError, Timestamp, checked_int, no_overload

library = Library()

SECOND = 10**9
YEAR_ONE, _YEAR_10000 = -62_135_596_800 * SECOND, 253_402_300_800 * SECOND
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_CYCLE_YEARS, _CYCLE_SECONDS = 400, 146_097 * 86_400  # The calendar repeats every 400 years.

_UNITS = {"ns": 1, "ms": 10**6, "s": SECOND, "m": 60 * SECOND, "h": 3600 * SECOND}
_UNITS |= dict.fromkeys(("us", "\N{MICRO SIGN}s", "\N{GREEK SMALL LETTER MU}s"), 1000)
_TERM = re.compile(r"([0-9]*+)(?:\.([0-9]*+))?([^0-9.]*+)")
_RFC_3339 = re.compile(
    r"(\d{4})-(\d\d)-(\d\d)T(\d\d?):(\d\d):(\d\d)(?:[.,](\d++))?(?:Z|([-+])(\d\d):(\d\d))", re.ASCII
)
_ZONE_NAME = re.compile(r"[\w+-]{1,40}(?:/[\w+-]{1,40}){0,3}", re.ASCII)  # It is looked up as a path.


@library.function("duration", "string -> duration")
def _parse_duration(text: str) -> Duration:
    terms = text[1:] if text.startswith(("-", "+")) else text
    if terms == "0":
        return Duration(0)
    total = 0
    for whole, fraction, unit in _TERM.findall(terms)[:-1] or [("", "", "")]:  # The last match is empty.
        if not (whole or fraction) or unit not in _UNITS:
            raise EvaluationError("the string is not a duration")
        total += numerals.parse_integer(whole or "0") * _UNITS[unit] + _part_of(_UNITS[unit], fraction)
    return _duration(-total if text[0] == "-" else total)


def _part_of(unit: int, fraction: str) -> int:
    """Go keeps the digits that fit in 63 bits, and multiplies as doubles."""
    numerator, denominator = 0, 1.0
    for digit in fraction:
        if numerator * 10 + int(digit) > 2**63:
            break
        numerator, denominator = numerator * 10 + int(digit), denominator * 10
    return int(numerator * (unit / denominator))


@library.function("timestamp", "string -> timestamp")
def _parse_timestamp(text: str) -> Timestamp:
    invalid = EvaluationError("the string is not an RFC 3339 timestamp")
    if not (match := _RFC_3339.fullmatch(text)):
        raise invalid
    year, month, day, hour, minute, second = map(int, match.groups()[:6])
    fraction, sign, east_hours, east_minutes = match.groups("0")[6:]
    cycles, year = divmod(year - 2000, _CYCLE_YEARS)  # Python has no year 0.
    try:
        moment = datetime(2000 + year, month, day, hour, minute, second, tzinfo=UTC)
    except ValueError:
        raise invalid from None
    if int(east_hours) > 24 or int(east_minutes) > 60:
        raise invalid
    offset = (int(east_hours) * 60 + int(east_minutes)) * (-60 if sign == "-" else 60)
    seconds = int(moment.timestamp()) + cycles * _CYCLE_SECONDS - offset
    return timestamp(seconds * SECOND + int(fraction[:9].ljust(9, "0")), offset)


@library.function("string", "duration -> string")
def duration_text(duration: Duration) -> str:
    return numerals.positional(_in_units(duration, SECOND)) + "s"


@library.function("string", "timestamp -> string")
def timestamp_text(moment: Timestamp) -> str:
    year, clock = _calendar(moment, moment.offset)
    fraction = f".{moment.nanoseconds % SECOND:09}".rstrip("0").rstrip(".")
    hours, minutes = divmod(abs(moment.offset) // 60, 60)
    zone = f"{'-' if moment.offset < 0 else '+'}{hours:02}:{minutes:02}" if moment.offset else "Z"
    return f"{year:04}-{clock:%m-%dT%H:%M:%S}{fraction}{zone}"


@library.function("duration", "int -> duration")
def _int_to_duration(number: int) -> Duration:
    raise no_overload("duration", number)  # cel-go declares it, and does not implement it.


library.function("timestamp", "int -> timestamp")(lambda seconds: timestamp(seconds * SECOND))
library.function("int", "timestamp -> int")(lambda moment: moment.nanoseconds // SECOND)
library.function("int", "duration -> int")(lambda duration: duration.nanoseconds)
library.function("-", "duration -> duration")(lambda duration: _duration(-duration.nanoseconds))


@library.function("+", "duration, duration -> duration")
def add_durations(one: Duration, other: Duration) -> Duration:
    return _duration(one.nanoseconds + other.nanoseconds)


@library.function("+", "timestamp, duration -> timestamp")
def _later(moment: Timestamp, duration: Duration) -> Timestamp:
    return timestamp(moment.nanoseconds + duration.nanoseconds, moment.offset)


library.function("+", "duration, timestamp -> timestamp")(lambda duration, moment: _later(moment, duration))


@library.function("-", "timestamp, duration -> timestamp")
def _earlier(moment: Timestamp, duration: Duration) -> Timestamp:
    return _later(moment, _duration(-duration.nanoseconds))


@library.function("-", "duration, duration -> duration", "timestamp, timestamp -> duration")
def _difference(one: Duration | Timestamp, other: Duration | Timestamp) -> Duration:
    return _duration(one.nanoseconds - other.nanoseconds)


def _declare_getter(name: str, part: Callable[[int, datetime], int]) -> None:
    def get(moment: Timestamp, zone: str = "UTC") -> int:
        return part(*_calendar(moment, _offset(moment, zone)))

    library.method(name, "timestamp -> int", "timestamp, string -> int")(get)


_declare_getter("getFullYear", lambda year, clock: year)
_declare_getter("getMonth", lambda year, clock: clock.month - 1)
_declare_getter("getDayOfYear", lambda year, clock: clock.timetuple().tm_yday - 1)
_declare_getter("getDayOfMonth", lambda year, clock: clock.day - 1)
_declare_getter("getDate", lambda year, clock: clock.day)
_declare_getter("getDayOfWeek", lambda year, clock: clock.isoweekday() % 7)
_declare_getter("getHours", lambda year, clock: clock.hour)
_declare_getter("getMinutes", lambda year, clock: clock.minute)
_declare_getter("getSeconds", lambda year, clock: clock.second)
_declare_getter("getMilliseconds", lambda year, clock: clock.microsecond // 1000)

# On a duration, each getter gives the whole length in its unit.
library.method("getHours", "duration -> int")(lambda duration: int(_in_units(duration, _UNITS["h"])))
library.method("getMinutes", "duration -> int")(lambda duration: int(_in_units(duration, _UNITS["m"])))
library.method("getSeconds", "duration -> int")(lambda duration: int(_in_units(duration, SECOND)))
library.method("getMilliseconds", "duration -> int")(lambda duration: quotient(duration.nanoseconds, 10**6))


def timestamp(nanoseconds: int, offset: int = 0) -> Timestamp:
    if not YEAR_ONE <= nanoseconds < _YEAR_10000:
        raise EvaluationError("timestamp overflow")
    return Timestamp(nanoseconds, offset)


def _duration(nanoseconds: int) -> Duration:
    return Duration(checked_int(nanoseconds))


def _in_units(duration: Duration, unit: int) -> float:
    whole = quotient(duration.nanoseconds, unit)
    return whole + (duration.nanoseconds - whole * unit) / unit


def _calendar(moment: Timestamp, offset: int) -> tuple[int, datetime]:
    """Returns the year, which may be outside Python's range, and the same day and time within that range."""
    seconds, nanoseconds = divmod(moment.nanoseconds, SECOND)
    cycles, seconds = divmod(seconds + offset, _CYCLE_SECONDS)
    clock = _EPOCH + timedelta(seconds=seconds, microseconds=nanoseconds // 1000)
    return clock.year + cycles * _CYCLE_YEARS, clock


def _offset(moment: Timestamp, zone: str) -> int:
    """Seconds east of UTC. The API server's "Local" is UTC in its image."""
    if zone in ("", "UTC", "Local"):
        return 0
    if ":" in zone:
        hours, minutes = (checked_int(numerals.parse_integer(each)) for each in zone.split(":", 1))
        return (hours * 60 + (-minutes if zone[0] == "-" else minutes)) * 60
    two_days = 48 * _UNITS["h"]  # Keeps the local time within Python's years.
    seconds = min(max(moment.nanoseconds, YEAR_ONE + two_days), _YEAR_10000 - two_days) // SECOND
    offset = (_EPOCH + timedelta(seconds=seconds)).astimezone(_named_zone(zone)).utcoffset()
    return int(offset.total_seconds()) if offset else 0


def _named_zone(name: str) -> ZoneInfo:
    try:
        if _ZONE_NAME.fullmatch(name):
            return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError, TypeError):
        pass
    raise EvaluationError("unknown time zone")

"""The truth's values as Oracle stores them."""

import array
import datetime
import json
import re
import struct
from decimal import Decimal

from seerdb.common import oson as encoder
from seerdb.common.vector import SparseVector
from truth import address

CODECS = {1: "ascii", 31: "latin-1", 178: "cp1252", 852: "gbk", 873: "utf-8", 2000: "utf-16-be"}
ZONED, YEAR_TO_MONTH, ROWID = 181, 182, 69
# The simulator gives this offset only to times in Asia/Tokyo.
REGIONS = {540: 267}
OSON_WIDE_OFFSETS = 0x20
OSON_DOUBLE = b"\x36"


def stored(value, column):
    ((kind, text),) = value.items()
    if kind == "number":
        return number(Decimal(text))
    if kind == "text":
        return text.encode(CODECS[column["CHARSETID"]])
    if kind == "raw":
        return bytes.fromhex(text)
    if kind in ("timestamp", "zoned"):
        return time(text, column["TYPE#"])
    if kind == "interval":
        sign, parts = interval_parts(text)
        first, *middle, last = [sign * part for part in parts]
        if column["TYPE#"] == YEAR_TO_MONTH:
            return struct.pack(">IB", first + 2**31, last + 60)
        return struct.pack(">I3BI", first + 2**31, *[part + 60 for part in middle], last + 2**31)
    if kind in ("float", "double"):
        ieee = struct.pack(">f" if kind == "float" else ">d", float(text))
        return bytes(255 - byte for byte in ieee) if ieee[0] & 0x80 else bytes([ieee[0] | 0x80]) + ieee[1:]
    if kind == "boolean":
        return bytes([text])
    data_object, file, block, slot = address(text)
    if column["TYPE#"] == ROWID:
        return struct.pack(">IIH", data_object, file << 22 | block, slot)
    return struct.pack(">BIHHI", 1, data_object, slot, file, block)


def oson(text):
    """By seerdb's encoder. The truth has lost the types that JSON text lacks, so those come as strings and numbers."""
    document = json.loads(text, parse_float=lambda digits: float(digits) if "e" in digits else Decimal(digits))
    return encoder.encode_oson(document, allow_wide=True)


def scalar_node(value, *flags, as_seerdb_does=encoder._oson_scalar_node, **named):
    """seerdb would store a float as a NUMBER, which cannot hold them all."""
    if isinstance(value, float):
        return OSON_DOUBLE + stored({"double": value}, None)
    return as_seerdb_does(value, *flags, **named)


def emit(value, tree, field_id, offset_bytes, *rest, as_seerdb_does=encoder._oson_emit):
    """seerdb leaves out the bit by which a container says that its offsets have four bytes."""
    start = as_seerdb_does(value, tree, field_id, offset_bytes, *rest)
    if offset_bytes == 4 and isinstance(value, (dict, list)):
        tree[start] |= OSON_WIDE_OFFSETS
    return start


encoder._oson_scalar_node = scalar_node
encoder._oson_emit = emit


def vector(text):
    """The truth does not have the type of the elements, so it is the smallest that gives their text."""
    elements = json.loads(text)
    dimensions, indexes, elements = elements if isinstance(elements[-1], list) else (None, None, elements)
    if isinstance(elements[0], int):
        code = "B" if max(elements) > 127 else "b"
    else:
        code = "f" if all(float(f"{element:.9g}") == element for element in elements) else "d"
    elements = array.array(code, elements)
    return SparseVector(dimensions, indexes, elements) if dimensions else elements


def number(value):
    if value == 0:
        return b"\x80"
    is_negative, digits, exponent = value.as_tuple()
    mantissa = int("".join(map(str, digits))) * 10 ** (exponent % 2)
    pairs = []
    while mantissa:
        mantissa, pair = divmod(mantissa, 100)
        pairs.insert(0, pair)
    exponent = exponent // 2 + len(pairs) - 1
    while pairs[-1] == 0:
        pairs.pop()
    if is_negative:
        return bytes([62 - exponent, *[101 - pair for pair in pairs], *[102] * (len(pairs) < 20)])
    return bytes([193 + exponent, *[pair + 1 for pair in pairs]])


def time_parts(text):
    """The wall clock, its nine digits of fraction, and the offset as text."""
    clock, fraction, offset = re.fullmatch(r"(.{19})\.?(\d*)(.*)", text).groups()
    return datetime.datetime.fromisoformat(clock), fraction.ljust(9, "0"), offset


def time(text, type_code):
    at, fraction, offset = time_parts(text)
    zone = b""
    if type_code == ZONED:
        sign = -1 if offset[0] == "-" else 1
        hours, minutes = sign * int(offset[1:3]), sign * int(offset[4:])
        at -= datetime.timedelta(hours=hours, minutes=minutes)
        region = REGIONS.get(hours * 60 + minutes)
        zone = struct.pack(">H", 0x8000 | region << 2) if region else bytes([hours + 20, minutes + 60])
    fields = [at.year // 100 + 100, at.year % 100 + 100, at.month, at.day, at.hour + 1, at.minute + 1, at.second + 1]
    return bytes(fields) + (struct.pack(">I", int(fraction)) if zone or int(fraction) else b"") + zone


def interval_parts(text):
    """The sign; and years and months, or days, hours, minutes, seconds and nanoseconds."""
    return -1 if text[0] == "-" else 1, [int(part) for part in re.findall(r"\d+", text)]

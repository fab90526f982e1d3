"""Oracle leaves out a value that equals the one in the row before, and says so in a bit vector. seerdb never does."""

from itertools import pairwise

from seerdb.common import tns
from seerdb.common.tns_consts import (
    TNS_TYPE_NUMBER,
    TNS_TYPE_RAW,
    TNS_TYPE_VARCHAR,
    TTI_BVC,
    TTI_RXD,
)

SCALARS = (TNS_TYPE_NUMBER, TNS_TYPE_RAW, TNS_TYPE_VARCHAR)

encode_whole_rows = tns.encode_rows


def encode_rows(rows, columns, **options):
    reply = bytearray(encode_whole_rows(rows[:1], columns, **options))
    for before, row in pairwise(rows):
        sent = [at for at, column in enumerate(columns) if column.data_type not in SCALARS or row[at] != before[at]]
        vector = sum(1 << at for at in sent).to_bytes((len(columns) + 7) // 8, "little")
        reply += bytes([TTI_BVC]) + tns.encode_sb4(len(sent)) + vector + bytes([TTI_RXD])
        reply += b"".join(tns._thin_column_value(row[at], columns[at]) for at in sent)
    return bytes(reply)


tns.encode_rows = encode_rows

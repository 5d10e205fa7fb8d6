"""Writes a `.sas7bdat` file of numbers, which no Python library does.

The layout is the 32-bit, little-endian, uncompressed one: a header, a page that describes the
columns, then pages of rows.
"""

import struct

MAGIC = bytes(12) + bytes.fromhex("c2ea8160b31411cfbd92080009c7318c181f1011")
HEADER, PAGE, PAGE_START = 1024, 65536, 24
LATIN_1 = 29


def write_sas7bdat(path, table):
    rows = table.to_numpy("<f8")
    per_page = (PAGE - PAGE_START) // rows[0].nbytes
    pages = [_columns_page(list(table), len(rows))]
    for start in range(0, len(rows), per_page):
        own = rows[start : start + per_page]
        pages.append(struct.pack("<16x4H", 0x100, len(own), 0, 0) + own.tobytes())
    header = _block(
        HEADER,
        {
            0: MAGIC,
            32: b"\x22\x22\x00\x22\x22\x01\x022",
            70: bytes([LATIN_1]),
            84: b"SAS FILE" + b"SYNTHETIC".ljust(64) + b"DATA    ",
            196: struct.pack("<3I", HEADER, PAGE, len(pages)),
            216: b"9.0401M0",
        },
    )
    path.write_bytes(header + b"".join(page.ljust(PAGE, b"\0") for page in pages))


def _columns_page(names, rows):
    text, references = bytes(28), b""
    for name in names:
        references += struct.pack("<4H", 0, 8 + len(text), len(name), 0)
        text += name.encode("latin-1").ljust(32)
    attributes = b"".join(struct.pack("<2IH2B", 8 * k, 8, 4, 1, 0) for k in range(len(names)))
    sizes = struct.pack("<2I8xI", 8 * len(names), rows, len(names))
    parts = [
        _block(480, {0: b"\xf7" * 4, 20: sizes}),
        b"\xf6" * 4 + struct.pack("<I4x", len(names)),
        _listing(-3, text),
        _listing(-1, references),
        _listing(-4, attributes),
        *[struct.pack("<i48x", -1026)] * len(names),
    ]
    pointers, body = b"", b""
    for part in parts:
        body = part + body
        pointers += struct.pack("<2I4x", PAGE - len(body), len(part))
    start = struct.pack("<16x4H", 0, len(parts), len(parts), 0) + pointers
    return _block(PAGE, {0: start, PAGE - len(body): body})


def _listing(signature, entries):
    return struct.pack("<iH6x", signature, len(entries) + 8) + entries + bytes(8)


def _block(length, contents):
    block = bytearray(length)
    for offset, content in contents.items():
        block[offset : offset + len(content)] = content
    return bytes(block)

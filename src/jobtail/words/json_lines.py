"""JSON that stays on one line, and cannot drive a terminal."""

import re

import msgspec

_RAW_CONTROLS = "[\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]"
_encode = msgspec.json.Encoder(enc_hook=str).encode


def json_line(value: object) -> str:
    """JSON escapes most control characters; these others could also drive a terminal or split a line."""
    line = _encode(value).decode()
    return line if line.isascii() else re.sub(_RAW_CONTROLS, lambda match: f"\\u{ord(match[0]):04x}", line)

"""Handles: the strings by which the operators of `Function` and the layers name their graphs.

A handle is a short digest, followed by the graph in packed form. A call reads only the digest. The rest serves a
process that meets the handle for the first time, in Inductor's cache, in cache artifacts from another machine or in an
exported program, where no file of ours could follow it. A handle needs no escaping in Python or in C++.
"""

import base64
import hashlib
import zlib

DIGEST_LENGTH = 24


def handle_of(text: str) -> str:
    digest = hashlib.sha256(text.encode()).hexdigest()[:DIGEST_LENGTH]
    return digest + base64.urlsafe_b64encode(zlib.compress(text.encode(), 9)).decode()


def text_of(handle: str) -> str:
    return zlib.decompress(base64.urlsafe_b64decode(handle[DIGEST_LENGTH:])).decode()

"""Keyed hashes of names and paths. Without the user's key, a list of guesses cannot be tested against them."""

import hmac
import os
import secrets
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

_KEY_BYTES = 32


def get_key_file() -> Path:
    """Return the path of the user's key, which is outside the cache so that eviction cannot remove it."""
    return _join_key_file(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))  # noqa: PTH111


@cache  # building a Path takes several times as long as a hash
def _join_key_file(config_directory: str) -> Path:
    return Path(config_directory, "reidsearch", "secret.key")


def hash_with_secret(text: str) -> str:
    """Return 24 hex digits of the HMAC-SHA256 of `text` under the user's key."""
    return hmac.digest(_load_key(get_key_file()), text.encode(errors="surrogatepass"), "sha256").hex()[:24]


@cache
def _load_key(key_file: Path) -> bytes:
    """Create the key on first use, readable by its owner only. In a read-only home it lasts for this process."""
    new_key = secrets.token_bytes(_KEY_BYTES)
    with suppress(OSError):
        if not key_file.exists():
            key_file.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=key_file.parent, buffering=0) as partial, suppress(FileExistsError):
                partial.write(new_key)
                os.link(partial.name, key_file)  # unlike a rename, this cannot replace a concurrent process's key
        return key_file.read_bytes() or new_key
    return new_key

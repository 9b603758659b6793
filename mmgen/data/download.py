"""Downloads one file over HTTP, with progress, retries and a checksum."""

import hashlib
import sys
import time
from http import HTTPStatus
from pathlib import Path

import filelock
import requests
from tqdm import tqdm

_CONNECT_SECONDS = 5
_STALL_SECONDS = 20
_PAUSES_SECONDS = (1, 2, 4, 8, 16)  # Between attempts that get no further than earlier ones.


class WrongChecksum(OSError):
    """The server sent something other than the file."""


class TransferBroken(requests.RequestException):
    """The server began to send the file, and stopped."""


def download(url: str, path: Path, sha256: str) -> None:
    """Puts the file at `path`, which never holds a part of it or anything else.

    A transfer that stalls or breaks is retried. If the server allows, it goes on from where it
    stopped, even in a later command. Processes that want the same file download it once.

    Args:
        url: Where the file is.
        path: Where it goes, in place of any file with another checksum.
        sha256: Its checksum, in hexadecimal.

    Raises:
        OSError: If it cannot be fetched or written. A server that never sent any of it is not
            asked again, so that an offline machine fails quickly.
    """
    partial = path.with_name(f".{path.name}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(path.with_name(f".{path.name}.lock")):
        if has_checksum(path, sha256):
            return
        # What an earlier command left may be at fault, so that gets a second try from the start.
        for _ in range(2 if partial.exists() else 1):
            _transfer_with_retries(url, partial)
            if has_checksum(partial, sha256):
                partial.replace(path)
                return
            partial.unlink()
    raise WrongChecksum(url)


def has_checksum(path: Path, sha256: str) -> bool:
    """Checks a file's content.

    Args:
        path: The file.
        sha256: The checksum that it should have, in hexadecimal.

    Returns:
        Whether it exists and has that checksum.
    """
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == sha256


def _transfer_with_retries(url: str, partial: Path) -> None:
    print(f"Downloading {url}", file=sys.stderr)
    furthest, has_begun = _size(partial), False
    pauses = iter(_PAUSES_SECONDS)
    while True:
        try:
            return _transfer(url, partial)
        except requests.RequestException as error:
            if _size(partial) > furthest:
                furthest, pauses = _size(partial), iter(_PAUSES_SECONDS)
            pause = next(pauses, None)
            has_begun |= isinstance(error, TransferBroken)
            if not has_begun or pause is None:
                raise
            print(f"The download broke off. Trying again in {pause} s.", file=sys.stderr)
            time.sleep(pause)


def _transfer(url: str, partial: Path) -> None:
    """Appends the rest of the file, or starts again if the server sends all of it."""
    # Ranges count the bytes as they are sent, so those must not be compressed on the way.
    headers = {"Accept-Encoding": "identity"}
    if size := _size(partial):
        headers["Range"] = f"bytes={size}-"
    timeout = _CONNECT_SECONDS, _STALL_SECONDS
    with requests.get(url, headers=headers, stream=True, timeout=timeout) as response:
        if size and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # Nothing is left to send.
        response.raise_for_status()
        kept = size if response.status_code == HTTPStatus.PARTIAL_CONTENT else 0
        length = response.headers.get("Content-Length")
        total = kept + int(length) if length else None
        with (
            tqdm(total=total, initial=kept, unit="B", unit_scale=True, mininterval=1) as bar,
            partial.open("ab" if kept else "wb") as file,
        ):
            try:
                for chunk in response.iter_content(2**16):
                    bar.update(file.write(chunk))
            except requests.RequestException as error:
                raise TransferBroken(url) from error


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0

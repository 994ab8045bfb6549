"""The few requests that planetrun makes of a bucket. The clients retry those that fail."""

import contextlib
import errno
import functools
import os
import random
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from planetrun.errors import PlanetrunError, missing_extra

# S3 asks for a conditional write to be sent again if it met another request for the same name.
_ATTEMPTS, _FIRST_PAUSE_SECONDS = 8, 0.1
# A limit on a request's whole time would also cut off a long download.
_SECONDS_TO_CONNECT, _SECONDS_OF_SILENCE = 30.0, 60.0


class _Conflict(PlanetrunError):
    """The bucket answered with status 409."""


def listing(url: str, deep: bool = False) -> dict[str, str]:
    """The version of each file in a folder, by its name within it."""
    start, found = url.partition("://")[2] + "/", []
    with contextlib.suppress(FileNotFoundError), _client("list", url) as client:
        found = client.find(url, detail=True).values() if deep else client.ls(url, detail=True)
    inside = (entry for entry in found if entry["name"].startswith(start))
    files = {x["name"].removeprefix(start): _version(x) for x in inside if x["type"] == "file"}
    return {name: value for name, value in files.items() if is_plain(name)}


def is_plain(name: str) -> bool:
    """Whether a disk can hold this name. A bucket also allows ones such as `a/` and `../a`."""
    return not {"", ".", ".."}.intersection(name.replace("\\", "/").split("/"))


def version(url: str) -> str | None:
    """Changes whenever a file does. None if there is no such file."""
    with contextlib.suppress(FileNotFoundError), _client("read", url) as client:
        entry = client.info(url)
        return _version(entry) if entry["type"] == "file" else None
    return None


def read(url: str) -> bytes | None:
    with contextlib.suppress(FileNotFoundError), _client("read", url) as client:
        return client.cat_file(url)
    return None


def download(url: str, path: Path) -> bool:
    """False if the file has gone."""
    with contextlib.suppress(FileNotFoundError), _client("read", url) as client:
        client.get_file(url, str(path))
        return True
    return False


def write(url: str, contents: Path | bytes, mode: str = "overwrite") -> None:
    """A file appears whole, or not at all."""
    try:
        with _client("write", url) as client:
            if isinstance(contents, Path):
                client.put_file(str(contents), url, mode=mode)
            else:
                client.pipe_file(url, contents, mode=mode)
    except FileNotFoundError:
        raise PlanetrunError(f"Cannot write {url}: there is no such bucket. Create it.") from None


def create(url: str, contents: Path | bytes) -> bool:
    """Writes a file unless another is there. Of writers that race, the bucket lets one win."""
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            write(url, contents, "create")
            break
        except PlanetrunError as error:
            if (found := read(url)) is not None:
                # It is our own if the answer to the request was lost, and the client sent it again.
                return found == (contents.read_bytes() if isinstance(contents, Path) else contents)
            if not isinstance(error, _Conflict) or attempt == _ATTEMPTS:
                raise
        time.sleep(random.uniform(0, _FIRST_PAUSE_SECONDS * 2**attempt))
    return True


def remove(url: str) -> None:
    with contextlib.suppress(FileNotFoundError), _client("delete", url) as client:
        client.rm_file(url)


def _version(entry: Mapping[str, Any]) -> str:
    return entry.get("ETag") or f"{entry['generation']}-{entry.get('crc32c')}"


@contextlib.contextmanager
def _client(verb: str, url: str) -> Iterator[Any]:
    connect = _connector(url.partition(":")[0])
    try:
        yield connect(os.getpid())
    except Exception as error:  # The clients and their libraries share no narrower type.
        if isinstance(error, FileNotFoundError) or getattr(error, "errno", 0) == errno.ENOSPC:
            raise
        reason = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        reason = "the connection stalled" if isinstance(error, TimeoutError) else reason
        raise (_Conflict if _status(error) == 409 else PlanetrunError)(
            f"Cannot {verb} {url}: {reason}. Check the network and your credentials, and repeat "
            "the command. What the bucket holds is intact."
        ) from None


def _status(error: Exception) -> int | None:
    """The HTTP status behind an error of s3fs, which keeps botocore's as its cause."""
    response = getattr(error.__cause__, "response", None)
    if not isinstance(response, dict):
        return None
    return response.get("ResponseMetadata", {}).get("HTTPStatusCode")


@functools.cache
def _connector(scheme: str) -> Callable[[int], Any]:
    """Gives a client for a process id, since one does not survive a fork."""
    options: dict[str, Any] = {"use_listings_cache": False, "skip_instance_cache": True}
    try:
        if scheme == "s3":
            from s3fs import S3FileSystem as Client
        else:
            from aiohttp import ClientTimeout

            # Not gcsfs's default class, which asks another of Google's services about each bucket.
            from gcsfs.core import GCSFileSystem as Client

            # Before 2026.12 it has none. Every version hands this to aiohttp as it is.
            options["requests_timeout"] = ClientTimeout(
                sock_connect=_SECONDS_TO_CONNECT, sock_read=_SECONDS_OF_SILENCE
            )
            if os.environ.get("STORAGE_EMULATOR_HOST"):
                options["token"] = "anon"  # As Google's own client has it.
    except ImportError:
        raise missing_extra(f"A {scheme}:// URL", "cloud") from None
    return functools.cache(lambda _: Client(**options))

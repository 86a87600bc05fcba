"""Reads and writes tar archives."""

from __future__ import annotations

import lzma
import os
import tarfile
import zlib
from pathlib import Path

from . import Refusal


def unpack(archive: Path, folder: Path) -> None:
    def is_inside(name: str) -> bool:
        return not name.startswith("/") and ".." not in name.split("/")

    try:
        with tarfile.open(archive) as tar:
            tar.extraction_filter = getattr(tarfile, "data_filter", None)
            for member in tar:
                is_plain = member.isfile() or member.isdir() or member.islnk()
                if not (is_plain and is_inside(member.name + "/" + member.linkname)):
                    raise tarfile.TarError(f"it holds {member.name}")
                tar.extract(member, folder)
    except (OSError, EOFError, tarfile.TarError, zlib.error, lzma.LZMAError) as error:
        raise Refusal(
            f"cannot unpack {archive} ({error}); name a whole archive of gpu-visit's"
        ) from error


def write(folder: Path, archive: Path) -> None:
    """Replaces the archive in one step, so that a kill leaves the old or the new."""
    draft = archive.with_name(f".{archive.name}.new")
    try:
        with tarfile.open(draft, "w:gz", compresslevel=3) as tar:
            for path in sorted(folder.iterdir()):
                tar.add(path, path.name)
        os.replace(draft, archive)
    except OSError as error:
        raise Refusal(
            f"cannot write {archive} ({error.strerror}); give another --results"
        ) from error
    finally:
        if os.path.exists(draft):
            draft.unlink()

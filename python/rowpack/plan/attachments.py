"""The files and images that a message template names."""

import base64
import binascii
import hashlib
import mimetypes
import os
from pathlib import Path
from urllib.parse import urlsplit

from rowpack.errors import InputError
from rowpack.exchange import Attachment
from rowpack.files import OutsideFolder, find_file
from rowpack.packing.rows import RowError, RowFault
from rowpack.packing.template import Pattern

MOST_BYTES = 50 << 20
OUTSIDE = RowError(
    "attachment",
    "the file is hidden, or outside the current folder or the one that the template names, "
    "as in photos/{file}",
)
_SIGNATURES = {
    b"\x89PNG": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF8": "image/gif",
    b"%PDF": "application/pdf",
}


def load_attachment(location: str, template: Pattern) -> Attachment:
    """A path's or data URL's bytes. A web address is left for the provider to fetch."""
    if location.lower().startswith(("http://", "https://")):
        kind = mimetypes.guess_type(urlsplit(location).path)[0]
        return Attachment(kind or "image/jpeg", url=location)
    if location.startswith("data:"):
        return _from_data_url(location)
    path = find_file(location, within=_folder_of(template) if template.fields else None)
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read the attachment {location[:200]!r}: {cause}.") from None
    if len(data) > MOST_BYTES:
        raise InputError(f"The attachment {location!r} is over {MOST_BYTES >> 20} MB. Shrink it.")
    return Attachment(_media_type(data, path), data, name=path.name)


class Attachments:
    """The files of one run. A row is keyed by its file's content, and so sends just that."""

    def __init__(self) -> None:
        self._digests: dict[str, bytes] = {}

    def digest(self, location: str, template: Pattern) -> bytes | None:
        """None if the file is outside its folder."""
        if not location:
            return b""
        try:
            digest = digest_of(load_attachment(location, template))
        except OutsideFolder:
            return None
        if not location.startswith("data:"):
            # A file that changes while the table is read has two keys, and neither is sent.
            self._digests[location] = digest * (self._digests.get(location, digest) == digest)
        return digest

    def load(self, location: str, template: Pattern) -> Attachment:
        try:
            attachment = load_attachment(location, template)
        except InputError as error:
            raise RowFault(str(error)) from None
        if self._digests.get(location, digest := digest_of(attachment)) != digest:
            raise RowFault(f"{location[:200]!r} was edited during the run. Run the job again.")
        return attachment


def digest_of(attachment: Attachment) -> bytes:
    return hashlib.sha256(attachment.data or b"").digest()


def require_within(template: Pattern, folder: Path) -> None:
    """Refuse a template that names a file outside `folder`. A cell may name one in the current."""
    blank = template.fill(dict.fromkeys(template.fields, "")).strip()
    if os.path.isfile(find_file(blank)):
        find_file(blank, within=folder)
    if template.fields:
        try:
            find_file(str(_folder_of(template)), within=Path())
        except OutsideFolder:
            find_file(str(_folder_of(template)), within=folder)


def _folder_of(template: Pattern) -> Path:
    """The one before the first field."""
    return find_file(os.path.dirname(template.literals[0].lstrip()))


def _from_data_url(url: str) -> Attachment:
    head, _, body = url.partition(";base64,")
    try:
        data = base64.b64decode(body)
    except (binascii.Error, ValueError):
        data = b""
    if not data:
        raise InputError("A data URL must look like data:image/png;base64,... and hold some data.")
    return Attachment(head.removeprefix("data:"), data)


def _media_type(data: bytes, path: Path) -> str:
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "image/webp"
    by_content = next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), None)
    return by_content or mimetypes.guess_type(path.name)[0] or "text/plain"

"""How much a zip file may unpack to."""

from zipfile import ZipFile

MOST_MEMBERS = 10_000
MOST_UNZIPPED = 64 << 30  # bytes
# Past this size, it may not grow by more than this factor. Real weights hardly shrink.
HARMLESS, MOST_GROWTH = 1 << 30, 100


def excess_in(archive: ZipFile) -> str:
    """Empty if it is within the limits. No member is ever read past its stated size."""
    members = archive.infolist()
    size, packed = sum(m.file_size for m in members), sum(m.compress_size for m in members)
    if len(members) > MOST_MEMBERS or size > MOST_UNZIPPED:
        return f"it unpacks to over {MOST_MEMBERS:,} files or {MOST_UNZIPPED >> 30} GB"
    if size > max(HARMLESS, MOST_GROWTH * packed):
        return f"it unpacks to {size / 2**30:.1f} GB, over {MOST_GROWTH} times its size"
    return ""

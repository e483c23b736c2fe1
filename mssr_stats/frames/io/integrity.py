"""What a video's container and packets show of a cut, of damage, or of a join."""

import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import av
from av.container import InputContainer

from mssr_stats.frames.io.regions import parse_time

_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_LAST_BYTES = {"gif": b";", "mjpeg": b"\xff\xd9", "jpeg_pipe": b"\xff\xd9"}
_TRANSPORT_PACKETS = (188, 192, 204)  # bytes
_MOST_OVERHEAD = 256  # bytes that Matroska puts between two frames


def passes_checksum(packet: av.Packet) -> bool:
    """Tell whether an FFV1 packet's slices end in their CRC-32, which leaves the whole one at 0.

    FFmpeg hides a failure by repeating pixels. Its CRC is zlib's with each byte's bits reversed.
    """
    content = bytes(packet)
    return zlib.crc32(content.translate(_REVERSED_BITS), 2**32 - 1) == 2**32 - 1 and any(content)


def has_checksums(container: InputContainer, stream: av.VideoStream) -> bool:
    """Tell whether a stream is FFV1 with checksums, which are optional."""
    if stream.codec_context.name != "ffv1":
        return False
    return any(
        packet.size and passes_checksum(packet) for packet in islice(container.demux(stream), 12)
    )


def checked_packets(
    container: InputContainer, stream: av.VideoStream
) -> Iterator[tuple[av.Packet, bool]]:
    """Yield each packet, and whether it is broken.

    Where transport streams were joined, FFmpeg marks a packet before the join as broken although
    it is whole. So there a mark counts only if no key frame follows at once.
    """
    held: list[av.Packet] = []
    for packet in container.demux(stream):
        if container.format.name != "mpegts":
            yield packet, packet.is_corrupt
            continue
        held.append(packet)
        if not held[0].is_corrupt or any(later.is_keyframe for later in held[1:]) or len(held) > 2:
            joined = any(later.is_keyframe for later in held[1:])
            yield from ((own, own.is_corrupt and not joined) for own in held)
            held = []
    yield from ((own, own.is_corrupt) for own in held)


def scan_packets(
    container: InputContainer, stream: av.VideoStream, path: Path, checksums: bool
) -> tuple[list[tuple], bool, bool]:
    """List each whole packet's time stamp and key-frame flag.

    Also say whether the file ends early, and whether its clock ever steps back.
    """
    entries: list[tuple] = []
    name, count, end, steps_back = container.format.name, 0, 0, False
    # Matroska's reader skips to the next cluster of frames where it finds damage.
    may_skip = (
        "matroska" in name and stream.codec_context.name == "ffv1" and len(container.streams) == 1
    )
    listed = [entry.pos for entry in stream.index_entries if entry.size] if name == "avi" else []
    clock = last_byte = previous = None
    try:
        for packet, broken in checked_packets(container, stream):
            skipped = bool(
                may_skip and last_byte and (packet.pos or 0) > last_byte + _MOST_OVERHEAD
            )
            skipped = skipped or (count < len(listed) and (packet.pos or 0) > listed[count] + 8)
            if broken or skipped:  # the damage may begin in the packet before
                spoilt = checksums and previous is not None and not passes_checksum(previous)
                return entries[: len(entries) - spoilt], True, steps_back
            if packet.size:
                count, previous = count + 1, packet
                end = max(end, (packet.pts or packet.dts or 0) + (packet.duration or 1))
                steps_back |= clock is not None and packet.dts is not None and packet.dts < clock
                clock, last_byte = packet.dts, packet.pos and packet.pos + packet.size
                if not packet.is_discard:
                    entries.append((packet.pts, packet.is_keyframe))
    except av.FFmpegError:
        return entries, True, steps_back
    size = path.stat().st_size
    if _ends_inside_a_packet(name, path, size):
        return entries[:-1], True, steps_back
    if name == "yuv4mpegpipe":  # its reader drops a part of a frame
        cut = size > (last_byte or size) + len("FRAME\n")
    elif name == "avi":  # the header's count of frames is often wrong, and its count of bytes not
        cut = _riff_is_cut(path, size) or count < len(listed)
    elif "matroska" in name and _segment_is_cut(path, size):
        cut = True
    elif "DURATION" in stream.metadata and "matroska" in name:
        missing = parse_time(stream.metadata["DURATION"]) - end * float(stream.time_base or 1)
        cut = missing > 1.5 / float(stream.guessed_rate or 25)
    else:
        cut = "mp4" in name and count < len(stream.index_entries)
    return entries, cut, steps_back


def _ends_inside_a_packet(name: str, path: Path, size: int) -> bool:
    with path.open("rb") as file:
        file.seek(max(size - 1024, 0))
        tail = file.read()
    if name == "mpegts":  # whose packets begin with "G", in camcorders' files after 4 bytes
        starts = (tail[len(tail) - 3 * n + 4 * (n == 192) :: n] for n in _TRANSPORT_PACKETS)
        return b"GGG" not in starts and any(tail[-188:])
    return not tail.rstrip(b"\0\r\n").endswith(_LAST_BYTES.get(name, b""))


def _segment_is_cut(path: Path, size: int) -> bool:
    """Tell whether a Matroska file has fewer bytes than its segment declares."""
    with path.open("rb") as file:
        header, found, rest = file.read(128).partition(b"\x18\x53\x80\x67")
    width = 9 - rest[0].bit_length() if rest else 9  # the size's first bit that is set tells it
    unknown = 2 ** (7 * width) - 1  # as a live recording writes
    length = int.from_bytes(rest[:width]) & unknown
    return width < 9 and length != unknown and len(header + found) + width + length > size


def _riff_is_cut(path: Path, size: int) -> bool:
    """Tell whether an AVI file has fewer bytes than its chunks declare."""
    end = 0
    with path.open("rb") as file:
        while (header := file.read(8))[:4] == b"RIFF":
            length = int.from_bytes(header[4:], "little")
            if length in (0, 2**32 - 1):  # written to a pipe, or never closed
                return False
            end += 8 + length + length % 2
            file.seek(end)
    return end > size + 1

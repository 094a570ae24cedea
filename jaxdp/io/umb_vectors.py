"""The vectors of a UMB file as NumPy arrays. umbi would decode them an element at a time."""

import numpy as np
from jaxtyping import Bool, Float, Int
lazy from umbi.binary import SizedType, bytes_to_scalar

from jaxdp.io.umb_index import type_name


def mask_sizes(count: int) -> range:
    """The bytes that so many truth values may take: padded to a multiple of 8, or less."""
    return range(-(-count // 8), -(-count // 64) * 8 + 1)


def decode_mask(contents: memoryview, count: int) -> Bool[np.ndarray, " count"]:
    bits = np.unpackbits(np.frombuffer(contents, np.uint8), count=count, bitorder="little")
    return bits.view(bool)


def encode_mask(mask: Bool[np.ndarray, " count"]) -> bytes:
    return np.packbits(mask, bitorder="little").tobytes().ljust(mask_sizes(len(mask))[-1], b"\0")


def decode_offsets(contents: memoryview, total: int, name: str) -> Int[np.ndarray, " count+1"]:
    """Where each of some consecutive runs begins among `total` things, and the last one ends."""
    offsets = np.frombuffer(contents, "<u8")
    if offsets[0] != 0 or offsets[-1] != total:
        raise ValueError(f"{name} runs from {offsets[0]} to {offsets[-1]}, not from 0 to {total}")
    if (falls := offsets[1:] < offsets[:-1]).any():
        raise ValueError(f"the offsets in {name} decrease after entry {falls.argmax()}")
    return offsets.astype(np.int32)


def decode_numbers(
    contents: memoryview, sized: SizedType, name: str
) -> Float[np.ndarray, " count"]:
    """Doubles, rationals or integers, as doubles."""
    kind, size = type_name(sized), sized.size_bytes
    if kind == "double":
        return np.frombuffer(contents, "<f8")
    if (kind, size) == ("rational", 16):
        above, below = np.frombuffer(contents, "<i8")[::2], np.frombuffer(contents, "<u8")[1::2]
        if below.all():
            return above / below

    # Models repeat a few numbers, so each is decoded once.
    distinct, places = np.unique(np.frombuffer(contents, f"V{size}"), return_inverse=True)
    try:
        return np.array([float(bytes_to_scalar(x.tobytes(), sized.type)) for x in distinct])[places]
    except ZeroDivisionError:
        raise ValueError(f"{name} has a fraction whose denominator is 0") from None
    except OverflowError:
        raise ValueError(f"{name} has a number that is too large for a double") from None

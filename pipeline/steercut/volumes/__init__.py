"""Read users' volumes lazily as (z, y, x), whatever their format, and write results."""

from steercut.volumes.opening import VolumeLike, as_volume, locate, open_volume, read_volume, signature
from steercut.volumes.volume import Volume

__all__ = ["Volume", "VolumeLike", "as_volume", "locate", "open_volume", "read_volume", "signature"]

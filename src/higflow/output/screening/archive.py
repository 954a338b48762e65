"""Read and write the partial results of a screening: its checkpoints and shard files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from higflow._support.files import PathLike
from higflow._support.provenance import collect_provenance
from higflow._support.storage import get_archive_type, read_archive, write_archive
from higflow.errors import InputError
from higflow.output.screening.accumulator import (
    EMPTY_ACCUMULATOR,
    ViolationAccumulator,
    merge_accumulators,
)

ARCHIVE_KIND = "screening"
ARCHIVE_TYPE = get_archive_type(ARCHIVE_KIND)


@dataclass(frozen=True)
class ScreeningArchive:
    """The files of one screening. Each file holds the results of one range of batches.

    Attributes:
        identity: Equal for two screenings only if their batches give the same results.
    """

    identity: str
    settings: dict[str, object]

    def write_batches(
        self, path: PathLike, accumulator: ViolationAccumulator, batches: range
    ) -> None:
        header = {
            "identity": self.identity,
            "tiles": [batches.start, batches.stop],
            "provenance": collect_provenance(self.settings),
        }
        write_archive(path, ARCHIVE_KIND, header, accumulator._asdict())

    def load_checkpoint(self, path: Path, batches: range) -> tuple[int, ViolationAccumulator]:
        """Return the next batch index and the results so far. Ignore another run's checkpoint."""
        if path.exists() and path.stat().st_size:
            header, arrays = read_archive(path, ARCHIVE_KIND)
            start, stop = header["tiles"]
            if (
                header["identity"] == self.identity
                and batches.start == start <= stop <= batches.stop
            ):
                return stop, ViolationAccumulator(**arrays)
        return batches.start, EMPTY_ACCUMULATOR

    def merge_shards(self, paths: Sequence[PathLike], batch_count: int) -> ViolationAccumulator:
        shards = [self._read_shard(path) for path in paths]
        bounds = sorted((batches.start, batches.stop) for batches, _ in shards)
        starts, stops = [start for start, _ in bounds], [stop for _, stop in bounds]
        if [0, *stops] != [*starts, batch_count]:
            raise InputError(
                f"the {len(paths)} files are not all the shards of one screening: their batch "
                f"ranges {bounds} must cover 0 to {batch_count} exactly once"
            )
        return merge_accumulators([accumulator for _, accumulator in shards])

    def _read_shard(self, path: PathLike) -> tuple[range, ViolationAccumulator]:
        header, arrays = read_archive(path, ARCHIVE_KIND)
        if header["identity"] != self.identity:
            raise InputError(f"{path} belongs to a screening with other inputs, settings or code")
        return range(*header["tiles"]), ViolationAccumulator(**arrays)

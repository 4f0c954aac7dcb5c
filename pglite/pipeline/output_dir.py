"""The output folder of a run under way."""

from contextlib import ExitStack
from pathlib import Path

from pglite import _files, _staging
from pglite.config import TrainOptions
from pglite.errors import ConfigError, printable
from pglite.loaders.inputs import Inputs
from pglite.model import output as out
from pglite.model import store
from pglite.model.model import Model, load
from pglite.pipeline import checkpoints
from pglite.pipeline.fingerprint import WARM_START, differences


class Target:
    """The output folder, locked for this run."""

    def __init__(self, path: Path, inputs: Inputs, options: TrainOptions, stack: ExitStack) -> None:
        self.path, self._options = _files.real(path), options
        wanted = {
            out.PGLBOX_TEXT: inputs.pglbox is not None and inputs.pglbox.writes_text,
            out.WALKS: options.dump_walks,
            out.HELD_OUT: options.holdout,
        }
        self.extras = [name for name, is_wanted in wanted.items() if is_wanted]
        self._goes_on = options.warm_start is not None and _files.real(Path(options.warm_start)) == self.path
        may_replace = options.overwrite or self._goes_on or options.resume  # `finished` judges the last
        out.check_place(path)
        self.staging = stack.enter_context(_staging.staging(path))
        checkpoints.recover(path)
        self.replaced = out.check_output(path, may_replace, self.extras)
        self.has_checkpoint = (self.path / out.CHECKPOINT).exists()

    def finished(self, origin: store.Fingerprint) -> Model | None:
        """With --resume, the published model if this run made it."""
        if not self._options.resume or not out.holds_model(self.path):
            return None
        if not self.has_checkpoint:
            old = store.open_model(self.path).manifest.origin
            if not (changes := differences(old, origin, but=WARM_START if self._goes_on else None)):
                return load(self.path)
            if not self._options.overwrite and not self._goes_on:
                raise ConfigError(
                    f"--resume: {printable(self.path)} holds the model of another run: {'; '.join(changes)}. "
                    "Pass --overwrite to replace it"
                )
        out.check_output(self.path, self._options.overwrite or self._goes_on, self.extras)
        return None

"""Converts other tools' episodes, and users' own logs, to episode files.

Only `planetrun import` uses this package. It has a folder for each step, and a step imports only
those before it:

1. `read` finds the sources, and reads each as `Log`s: arrays under the file's own names.
2. `roles` says what each array of a log is, which gives a `Table`.
3. `cut` finds the table's episodes, and reads each one aligned and resampled.
4. `check` compares the episodes with each other and with the store, which gives the `Changes`.
5. `write` makes those changes. Until the checks pass, it keeps the episodes in a hidden folder.

`command` runs an import, `pipeline` takes each log through the steps, and `summary` reports on
them. `reader`, `options`, `names`, `arrays` and `frames` serve every step.
"""

from planetrun.data.importers.reader import Log, Reader

__all__ = ["Log", "Reader"]

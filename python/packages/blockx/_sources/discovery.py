"""Expands the paths that a user passes into a list of files."""

import os
from collections.abc import Iterator, Sequence

from blockx._sources.errors import SourceError

# Hidden files, and Hadoop-style writer metadata: _SUCCESS, _metadata, _temporary/.
_IGNORED_PREFIXES = (".", "_")


def find_files(paths: Sequence[str | os.PathLike[str]]) -> dict[str, bool]:
    """Maps each distinct file under `paths`, in a stable order, to whether `paths` names it explicitly."""
    path_strings = [os.fspath(path) for path in paths]
    visited: set[str] = set()
    is_explicit: dict[str, bool] = {}
    for given_path in path_strings:
        if not os.path.exists(given_path):
            raise SourceError(f"{given_path}: no such file or directory")
        if not os.path.isdir(given_path) and _mark_visited(given_path, visited):
            is_explicit[given_path] = True
    for given_path in filter(os.path.isdir, path_strings):
        is_explicit.update((path, False) for path in _walk_directory(given_path, visited))
    return is_explicit


def _walk_directory(directory: str, visited: set[str]) -> Iterator[str]:
    if not _mark_visited(directory, visited):
        return
    try:
        names = sorted(os.listdir(directory))
    except OSError as error:
        raise SourceError(f"{directory}: {error.strerror}") from error
    for name in names:
        path = os.path.join(directory, name)
        if name.startswith(_IGNORED_PREFIXES):
            continue
        if os.path.isdir(path):
            yield from _walk_directory(path, visited)
        elif _mark_visited(path, visited):
            yield path


def _mark_visited(path: str, visited: set[str]) -> bool:
    """Adds the real path of `path` to `visited`, and returns whether it was absent."""
    real_path = os.path.realpath(path)
    is_new = real_path not in visited
    visited.add(real_path)
    return is_new

"""Formats a function's exception with only the user's frames, in bounded text and without reading files."""

from __future__ import annotations

from blockx_runtime.program import PROGRAM_KEY, Program

_MAX_SUMMARY_LENGTH = 1000
_MAX_MESSAGE_LENGTH = 2000
_MAX_LINE_LENGTH = 200
_MAX_TRACEBACK_LENGTH = 16_000
_FRAMES_AT_EACH_END = 10
# The limit on chained exceptions, on notes, and on the members of an exception group.
_MAX_RELATED_ITEMS = 5

_CAUSE_SEPARATOR = "\nThe above exception was the direct cause of the following exception:\n"
_CONTEXT_SEPARATOR = "\nDuring handling of the above exception, another exception occurred:\n"


def format_error(error: BaseException) -> tuple[str, str]:
    """Returns a one-line summary of `error` and its traceback. Both can always be encoded as UTF-8."""
    lines = _format_exception(error)
    seen_ids = {id(error)}
    current = error
    while len(seen_ids) < _MAX_RELATED_ITEMS:
        previous = current.__cause__
        separator = _CONTEXT_SEPARATOR if previous is None else _CAUSE_SEPARATOR
        if previous is None and not current.__suppress_context__:
            previous = current.__context__
        if previous is None or id(previous) in seen_ids:
            break
        seen_ids.add(id(previous))
        lines = [*_format_exception(previous), separator, *lines]
        current = previous
    traceback = "\n".join(lines)
    if len(traceback) > _MAX_TRACEBACK_LENGTH:
        traceback = "...\n" + traceback[-_MAX_TRACEBACK_LENGTH:].partition("\n")[2]
    summary = " ".join(_format_message(error, _MAX_SUMMARY_LENGTH).splitlines())
    return summary, traceback


def _format_exception(error: BaseException) -> list[str]:
    """Returns the traceback lines of `error`, without its cause or context."""
    frames = _format_user_frames(error)
    lines = ["Traceback (most recent call last):", *frames] if frames else []
    if isinstance(error, SyntaxError) and isinstance(error.filename, str) and isinstance(error.lineno, int):
        source_line = error.text if isinstance(error.text, str) else ""
        lines.append(_format_frame(error.filename, error.lineno, "", source_line))
    lines.append(_format_message(error, _MAX_MESSAGE_LENGTH))
    notes = error.__dict__.get("__notes__")
    if isinstance(notes, list):
        lines += [_to_bounded_text(note, _MAX_LINE_LENGTH) for note in notes[:_MAX_RELATED_ITEMS]]
    if isinstance(error, BaseExceptionGroup):
        members = error.exceptions[:_MAX_RELATED_ITEMS]
        lines += [f"  | {_format_message(member, _MAX_LINE_LENGTH)}" for member in members]
    return lines


def _format_user_frames(error: BaseException) -> list[str]:
    frames = []
    traceback = error.__traceback__
    while traceback is not None:
        code = traceback.tb_frame.f_code
        program = traceback.tb_frame.f_globals.get(PROGRAM_KEY)
        part = program.find_part(code) if isinstance(program, Program) else None
        if part is not None:
            frames.append((part, code.co_name, traceback.tb_lineno or 0))
        traceback = traceback.tb_next
    omitted_count = len(frames) - 2 * _FRAMES_AT_EACH_END
    if omitted_count > 0:
        del frames[_FRAMES_AT_EACH_END:-_FRAMES_AT_EACH_END]
    lines = [_format_frame(part.file, line, name, part.get_source_line(line)) for part, name, line in frames]
    if omitted_count > 0:
        lines.insert(_FRAMES_AT_EACH_END, f"  [{omitted_count} more frames]")
    return lines


def _format_frame(file: str, line: int, function_name: str, source_line: str) -> str:
    text = f'  File "{_to_bounded_text(file, 2 * _MAX_LINE_LENGTH)}", line {line}'
    if function_name:
        text += f", in {_to_bounded_text(function_name, _MAX_LINE_LENGTH)}"
    if source_line.strip():
        text += f"\n    {_to_bounded_text(source_line.strip(), _MAX_LINE_LENGTH)}"
    return text


def _format_message(error: BaseException, max_length: int) -> str:
    type_name = _to_bounded_text(type(error).__name__, _MAX_LINE_LENGTH)
    message = _to_bounded_text(error, max_length)
    return f"{type_name}: {message}" if message else type_name


def _to_bounded_text(value: object, max_length: int) -> str:
    """Returns `str(value)` truncated to `max_length`, with lone surrogates and NUL characters escaped."""
    try:
        text = str.__str__(str(value))
    except (Exception, SystemExit):
        return "<str() of this exception failed>"
    escaped = text[:max_length].encode("utf-8", "backslashreplace").decode().replace("\0", "\\x00")
    if len(text) <= max_length and len(escaped) <= max_length:
        return escaped
    return f"{escaped[:max_length]}... ({len(text)} characters)"


def populate_linecache(error: BaseException) -> None:
    """Puts the source that raised `error` in `linecache`, so that pdb lists it even if its files have changed."""
    import linecache
    import traceback

    lines_by_file: dict[str, dict[int, str]] = {}
    for frame, _ in traceback.walk_tb(error.__traceback__):
        for part in getattr(frame.f_globals.get(PROGRAM_KEY), "parts", ()):
            lines_by_file.setdefault(part.file, {}).update(enumerate(part.source.splitlines(), part.line))
    for file, lines_by_number in lines_by_file.items():
        lines = [lines_by_number.get(number, "") + "\n" for number in range(1, max(lines_by_number) + 1)]
        linecache.cache[file] = (0, None, lines, file)

"""A site's `sent.jsonl` in words, for its operator and its ethics board."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from fedgrove_client.guard.sent_log import SENT_FILE, Sent, SentSum, cost_in
from fedgrove_shared.errors import UserError
from fedgrove_shared.privacy.accountant import DELTA_TEXT, epsilon_of
from fedgrove_shared.service.text import Line, paragraphs


def sent_files(path: Path) -> list[Path]:
    """Return the file itself, or every log under a folder."""
    if not path.is_dir():
        return [path]
    if not (files := sorted(path.rglob(SENT_FILE))):
        raise UserError(f"There is no {SENT_FILE} under {path}, so it records nothing as sent.")
    return files


def account(title: str, lines: list[Sent]) -> str:
    return paragraphs(account_sections(title, lines))


def account_sections(title: str, lines: list[Sent]) -> list[list[Line]]:
    answers = [line for line in lines if not (line.refusal or line.repeat)]
    sections: list[Iterable[Line]] = [
        [(0, title), *_overview(lines, answers)],
        *(_answers(same) for same in _grouped(answers, "kind")),
        _refusals([line for line in lines if line.refusal]),
    ]
    return [filled for section in sections if (filled := [*section])]


def _overview(lines: list[Sent], answers: list[Sent]) -> Iterator[Line]:
    if not lines:
        yield 1, "Nothing left this site."
        return
    first, last = (f"{lines[end].time:%Y-%m-%d %H:%M}" for end in (0, -1))
    when = f"at {first}" if first == last else f"from {first} to {last}"
    size = sum(line.bytes for line in lines)
    yield 1, f"{_count(len(lines), 'message')} left this site {when} UTC, {size:,} bytes in all."
    if repeats := sum(line.repeat for line in lines):
        yield 1, f"{repeats:,} of them only repeated an earlier message, byte for byte."
    if not (sums := [sent for line in answers for sent in line.sums if not sent.kept]):
        return
    fewest = min(sent.sites for sent in sums)
    masking = (
        f"Each was masked, so that the coordinator can read only a total of {fewest} or more sites."
    )
    if fewest == 1:
        masking = "Each was masked, but the coordinator can read some totals of this site alone."
    yield 1, f"They held the sums listed below, and no record, id or prediction. {masking}"
    if not all(sent.noise for sent in sums):
        yield 1, "WARNING: some totals were exact. Exact totals can reveal single records."
    elif not all(sent.sensitivity for sent in sums):
        yield 1, "The noise, in units of one record, is that of fedgrove 0.1.0. It has no ε."
    else:
        cost = cost_in(answers)
        yield (
            1,
            f"Together they are differentially private for each person, with ε = "
            f"{epsilon_of(cost**0.5):.2f} at δ = {DELTA_TEXT}. That follows from μ² = {cost:.4f}, "
            "the sum over them of (one person's greatest effect ÷ the noise)².",
        )


def _answers(same: list[Sent]) -> Iterator[Line]:
    yield 0, f"{_rounds(same)}: {same[0].purpose}"
    kinds: dict[tuple[str, int, bool], list[SentSum]] = {}
    for sent in (sent for line in same for sent in line.sums):
        kinds.setdefault((sent.what, sent.sites, sent.kept), []).append(sent)
    for (what, sites, kept), sums in kinds.items():
        numbers = _count(sum(sent.numbers for sent in sums), "number")
        place = "kept at this site" if kept else f"totalled over {_count(sites, 'site')}"
        yield 1, f"- {what} ({numbers}, {place}, {_protection(sums)})"


def _protection(sums: list[SentSum]) -> str:
    least = min(sent.noise / (sent.sensitivity or 1) for sent in sums)
    if not least:
        return "NO NOISE"
    if sums[0].sensitivity:
        return f"noise of at least {least:.1f} times one person's greatest effect"
    return f"noise of {least:g}"


def _refusals(refusals: list[Sent]) -> Iterator[Line]:
    for same in _grouped(refusals, "refusal"):
        yield 0, f"{_rounds(same)}: {same[0].purpose}"
        times = _count(len(same), "time")
        yield 1, f"- only the code {same[0].refusal}, {times}. The detail is in the site's own log."


def _grouped(lines: list[Sent], field: str) -> list[list[Sent]]:
    groups: dict[str, list[Sent]] = {}
    for line in lines:
        groups.setdefault(getattr(line, field), []).append(line)
    return list(groups.values())


def _rounds(lines: list[Sent]) -> str:
    numbers = sorted({line.round for line in lines})
    if len(numbers) == 1:
        return f"Round {numbers[0]}"
    unbroken = numbers[-1] - numbers[0] == len(numbers) - 1
    return "Rounds " + (
        f"{numbers[0]} to {numbers[-1]}" if unbroken else ", ".join(map(str, numbers))
    )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"

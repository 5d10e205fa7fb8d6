"""fedgrove's messages on a page, where a form does what an option or a command does elsewhere."""

import re

from markupsafe import Markup

from fedgrove_shared.service.text import printable

_REWORDINGS = {
    r"record it with `fedgrove site confirm`": "record it under Other sites",
    r"compare it with `fedgrove site show`, and only then approve with --new-key NAME": (
        "and record it under Other sites"
    ),
    r"It needs --allow-exact": "It needs a consent of its own",
    r"Read its terms with `fedgrove site show`, and if your ethics approval covers that, approve "
    r"with --allow-exact": "If your ethics approval covers that, tick the box that says so",
    r"must accept that, with --allow-exact": "must accept that",
    r"add --accept-repeats": "tick the box that says so",
    r"add --model-only": "choose that under More options, when you check the table",
    r"To choose it, use --max-rows": "You can choose it under More options",
    r"(?<=the month first\. Say which )in the mapping, .*": "under Codes and units.",
    r"--max-rows must": "The limit on rows must",
    r"raise the cap: `fedgrove site budget .*?`": "raise the cap under Budget",
    r"name another with --cohort": "name another under More options",
    r"run `fedgrove site refit .*?`": "press Write the results again",
    r"Ask it to run `fedgrove coordinator admit`": "Ask the coordinator to admit it",
    r"Admit them with `fedgrove coordinator admit`": "Admit them under Sites",
    r"revoke it first with `fedgrove coordinator revoke`": "revoke it first",
    r"Go on without it with `fedgrove coordinator drop`": "Drop it",
    r"`fedgrove site withdraw` frees": "A site that withdraws frees",
    r"`fedgrove site serve` asks again": "The console keeps asking",
    r" `fedgrove site check` there says why\.": " Its own console says why.",
    r" See `fedgrove site approve`\.": "",
    r"own address with --listen": "own address under Connection",
    r"--listen takes": "This machine's own address is",
    r"the same command answers the request": "give the request again",
    r"Leave out --synopsis": "Start from no earlier synopsis",
    r"or run `describe` again": "or describe the cohort again",
    r"--effect needs": "An effect needs",
}


def reworded(text: str) -> str:
    for pattern, words in _REWORDINGS.items():
        text = re.sub(pattern, words, text)
    return text


def words(text: str) -> Markup:
    """Give one line of a message as HTML. All of it is escaped, and `this` is set as code."""
    parts = re.split(r"`([^`]+)`", printable(reworded(text)))
    return Markup().join(
        Markup("<code>{}</code>").format(part) if position % 2 else part
        for position, part in enumerate(parts)
    )


def unwrapped(text: str) -> list[str]:
    """Give a message's lines. A terminal's continuation lines, indented twice, are joined again."""
    lines = re.sub(r"\n {4,}", " ", text).split("\n")
    return [line.strip().removeprefix("- ") for line in lines if line.strip()]


def sentence(text: str) -> str:
    """Start with a capital a message that elsewhere follows a colon."""
    return text[:1].upper() + text[1:]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"

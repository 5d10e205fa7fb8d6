"""A computation that stops to ask questions, so that several can share each round of answers.

A dialogue is a generator. It yields a question, is sent the answer, and at last returns its result.
"""

from collections.abc import Callable, Generator, Hashable, Mapping
from typing import TypeVar

Question = TypeVar("Question")
Answer = TypeVar("Answer")
Result = TypeVar("Result")
Key = TypeVar("Key", bound=Hashable)
Outer = TypeVar("Outer")
OuterAnswer = TypeVar("OuterAnswer")


def conducted(
    dialogue: Generator[Question, Answer, Result], answer: Callable[[Question], Answer]
) -> Result:
    """Answer each question in turn, and return the dialogue's result."""
    try:
        question = next(dialogue)
        while True:
            question = dialogue.send(answer(question))
    except StopIteration as end:
        result: Result = end.value
        return result


def relayed(
    dialogue: Generator[Question, Answer, Result],
    answer: Callable[[Question], Generator[Outer, OuterAnswer, Answer]],
) -> Generator[Outer, OuterAnswer, Result]:
    """Return the same dialogue, where finding each answer is a dialogue too."""
    try:
        question = next(dialogue)
        while True:
            question = dialogue.send((yield from answer(question)))
    except StopIteration as end:
        result: Result = end.value
        return result


def together(
    dialogues: Mapping[Key, Generator[Question, Answer, Result]],
) -> Generator[dict[Key, Question], Mapping[Key, Answer], dict[Key, Result]]:
    """Ask all the dialogues' next questions at once, so the longest sets the number of rounds."""
    results: dict[Key, Result] = {}
    answers: Mapping[Key, Answer] = {}
    while True:
        questions = {}
        for key, dialogue in dialogues.items():
            if key in results:
                continue
            try:
                questions[key] = dialogue.send(answers[key]) if answers else next(dialogue)
            except StopIteration as end:
                results[key] = end.value
        if not questions:
            return {key: results[key] for key in dialogues}
        answers = yield questions

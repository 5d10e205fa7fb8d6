"""The items of TRIPOD+AI (Collins and others, BMJ 2024;385:e078378), in short."""

from typing import NamedTuple


class Item(NamedTuple):
    number: str
    topic: str
    development_only: bool = False


ITEMS = {
    "Title and abstract": (
        Item("1", "A title with the kind of study, the population and the outcome"),
        Item("2", "A structured abstract"),
    ),
    "Introduction": (
        Item("3a", "The care setting, the need, and models that exist"),
        Item("3b", "Who the model is for, who uses it, and when"),
        Item("3c", "Known health inequalities"),
        Item("4", "Aims: development, evaluation or both"),
    ),
    "Methods": (
        Item("5a", "Sources of data, and how typical they are"),
        Item("5b", "Dates of recruitment and follow-up"),
        Item("6a", "Setting, and the centres"),
        Item("6b", "Eligibility"),
        Item("6c", "Treatments, and how they were allowed for"),
        Item("7", "Preparing and checking the data"),
        Item("8a", "The outcome and its time horizon"),
        Item("8b", "Who judged the outcome"),
        Item("8c", "Blinding of the outcome"),
        Item("9a", "How predictors were chosen", development_only=True),
        Item("9b", "Definition and timing of predictors"),
        Item("9c", "Who judged the predictors"),
        Item("10", "Why the sample is large enough"),
        Item("11", "Handling of missing data"),
        Item("12a", "Use of the data for fitting and testing", development_only=True),
        Item("12b", "The form in which predictors entered", development_only=True),
        Item("12c", "Kind of model, tuning and internal validation", development_only=True),
        Item("12d", "Handling of differences between centres"),
        Item("12e", "Measures and plots of performance"),
        Item("12f", "Any updating after evaluation"),
        Item("12g", "How the evaluated predictions were computed"),
        Item("13", "Any correction for class imbalance"),
        Item("14", "Steps taken for fairness"),
        Item("15", "What the model puts out, and any thresholds", development_only=True),
        Item("16", "How the training and evaluation data differ"),
        Item("17", "Ethical approval and consent"),
    ),
    "Open science and involvement": (
        Item("18a", "Funding"),
        Item("18b", "Competing interests"),
        Item("18c", "The protocol"),
        Item("18d", "Registration"),
        Item("18e", "Access to the data"),
        Item("18f", "Access to the code"),
        Item("19", "The part taken by patients and the public"),
    ),
    "Results": (
        Item("20a", "Flow of participants, outcomes and follow-up"),
        Item("20b", "Characteristics of participants, and missing values"),
        Item("20c", "Comparison with the development sample"),
        Item("21", "Participants and events in each analysis"),
        Item("22", "The whole model, and the terms of its use", development_only=True),
        Item("23a", "Performance with intervals, overall and in subgroups"),
        Item("23b", "Differences in performance between centres"),
        Item("24", "Results of any updating"),
    ),
    "Discussion": (
        Item("25", "Interpretation, fairness included"),
        Item("26", "Limitations"),
        Item("27a", "Poor or absent inputs in practice", development_only=True),
        Item("27b", "What users must do and know", development_only=True),
        Item("27c", "Further research"),
    ),
}

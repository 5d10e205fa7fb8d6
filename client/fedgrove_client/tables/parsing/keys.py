"""The columns that say who a row is and where it belongs: id, group and site."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedgrove_client.tables import spill
from fedgrove_client.tables.cells import Column, as_text, distinct, is_blank
from fedgrove_client.tables.findings import UnreadableError, quoted, some
from fedgrove_client.tables.hashes import copy_numbers, hash_numbers, hash_text, mix
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.parallel import in_order
from fedgrove_client.tables.parsing.columns import Columns
from fedgrove_client.tables.parsing.labels import MISSING_CODE, means_no_answer
from fedgrove_client.tables.rows import value_keys
from fedgrove_shared.arrays import Flags, Floats, Ints, Words
from fedgrove_shared.limits import MAX_SITES
from fedgrove_shared.spelling import BLANK_WORDS, fold
from fedgrove_shared.study.definition import Study

_GROUP_BIT = np.uint64(1 << 63)


def key_text(columns: Columns, name: str, order: Ints | slice) -> Column:
    """Give a column as text, in this order of all its rows, by its value labels if it has them."""
    column = columns[name]
    batches = spill.batches(len(columns.sheet))
    if labels := columns.value_labels(name):
        texts, positions = distinct(column)
        column = pa.array([labels.get(text, text) for text in texts.to_pylist()]).take(positions)
    texts = spill.gather_text(as_text(column[batch]) for batch in batches)
    if isinstance(order, slice):
        return texts
    texts = texts.combine_chunks()  # or each `take` would do that
    return spill.gather_text(texts.take(order[batch]) for batch in batches)


def without_missing(texts: Column, study: Study) -> Column:
    """Blank the codes of `[columns] missing`, but for those such as 99, which may name a site."""
    codes = [code for code in study.columns.missing if not code.isdigit()]
    return pc.if_else(pc.is_in(texts, pa.array(codes)), "", texts) if codes else texts


def group_text(
    columns: Columns, name: str, order: Ints | slice, study: Study, mapping: SiteMapping
) -> Column:
    """Give each row's group, which is blank under a code that means no group.

    Rows with a blank group are protected one by one. So the mapping may list any code, but of the
    study's only those count that plainly mean no answer, such as `?`. Even those may be someone's
    identifier, so approval stops if one repeats: see `Units.group_problems`.
    """
    groups = key_text(columns, name, order)
    labels = columns.value_labels(name)
    blanked = {labels.get(code, code) for code in mapping.missing.get(name, ())}
    for code in study.columns.missing:
        if code.isdigit() or code in blanked:
            continue
        if _means_no_group(code):
            blanked.add(code)
        elif pc.any(pc.equal(groups, code)).as_py():
            columns.warn(
                f"the rows whose {name} is {quoted(code)} are one group, though the study lists "
                "that as missing. If they are different people, list it under [missing] in the "
                "mapping."
            )
    return pc.if_else(pc.is_in(groups, pa.array(blanked)), "", groups) if blanked else groups


def stands_alone(groups: Column) -> Flags:
    """Give the rows whose group is blank, each of which is a unit by itself."""
    blank = pa.array(BLANK_WORDS)
    return _by_batch(lambda texts: np.asarray(pc.is_in(pc.utf8_lower(texts), blank)), groups)


def _means_no_group(code: str) -> bool:
    if code.startswith("-") and MISSING_CODE.fullmatch(code):
        return True
    return means_no_answer(code) and not any(map(str.isdigit, code))


def check_ids(columns: Columns, name: str, ids: Column, sites: Ints, order: Ints | slice) -> None:
    """Refuse a row that has no id, or the same as another row of its site.

    `ids` and `sites` are those of the rows in this `order`.
    """
    blank = _by_batch(is_blank, ids)
    repeated = np.zeros(len(ids), bool)
    hashes = _by_batch(hash_text, ids) + sites.astype(np.uint64)
    ordered = np.sort(hashes)  # hashes are quicker to compare, and leave few texts to look at
    if len(shared := ordered[1:][ordered[1:] == ordered[:-1]]):
        suspects = np.flatnonzero(np.isin(hashes, shared))
        texts, positions = distinct(ids.take(suspects))
        pairs = positions + sites[suspects] * len(texts)
        _, kinds, counts = np.unique(pairs, return_inverse=True, return_counts=True)
        repeated[suspects] = counts[kinds] > 1
    advice = "If a person has several rows, name this column as the group, and not as the id."
    for at_fault, complaint in (
        (blank, "is not an id. Every record needs one."),
        (repeated & ~blank, f"is a duplicate id. {advice}"),
    ):
        in_table = np.empty_like(at_fault)
        in_table[order] = at_fault
        columns.complain(name, in_table, complaint)


def split_keys(
    values: Floats,
    outcomes: Floats,
    exclusions: Ints,
    ids: Column | None,
    groups: Column | None,
    sites: Ints,
) -> Words:
    """Give a hash of the group, else of the id, else of the values, however each was saved.

    Under a group, a site's rows with one key are one person. So a row whose group is blank is keyed
    by its exact id or content, and the top bit sets it apart from every group.
    """
    if groups is None:
        return value_keys(values) if ids is None else _by_batch(_hash_keys, ids)
    keys: Words = _by_batch(_hash_keys, groups) | _GROUP_BIT
    alone = np.flatnonzero(stands_alone(groups))
    if not len(alone):
        return keys
    if ids is None:
        blocks = spill.take(values, alone), spill.take(outcomes, alone)
        content = mix(hash_numbers(*blocks) + exclusions[alone].astype(np.uint64))
        copies = copy_numbers(blocks, exclusions[alone], sites[alone])
        keys[alone] = mix(content + copies) & ~_GROUP_BIT
    else:
        keys[alone] = _by_batch(hash_text, ids)[alone] & ~_GROUP_BIT
    return keys


def _by_batch(work: Callable[[Column], NDArray[Any]], texts: Column) -> NDArray[Any]:
    return np.concatenate([*in_order(lambda rows: work(texts[rows]), spill.batches(len(texts)))])


def _hash_keys(texts: Column) -> Words:
    """Hash keys alike however they were saved: Excel turns 007 into 7, and pandas 7 into 7.0."""
    if not pc.all(pc.string_is_ascii(texts)).as_py():
        texts = pc.utf8_normalize(texts, "NFD")
    texts = pc.utf8_ltrim(pc.utf8_lower(texts), "0")
    if any(pc.any(pc.match_substring(texts, f"{mark}0")).as_py() for mark in ".,"):
        texts = pc.replace_substring_regex(texts, r"^(\d*)[.,]0+$", r"\1")
    if pc.any(pc.match_substring(texts, ".")).as_py():
        # `text_of` adds this zero to a number from a workbook or a database.
        texts = pc.replace_substring_regex(texts, r"^(-?\d{1,3}\.\d{3})0$", r"\1")
    return hash_text(texts)


def site_column(columns: Columns, name: str | None, study: Study) -> tuple[list[str], Ints]:
    """Give the sites' names in order, and each row's position among them."""
    if name is None or name not in columns:
        return [], np.zeros(len(columns.sheet), np.int64)
    texts, positions = distinct(columns[name])
    refuse_too_many_sites(len(texts.unique()))
    labels = columns.value_labels(name)
    shown = pa.array([labels.get(text, text) for text in texts.to_pylist()])
    written = site_names(without_missing(shown, study).to_pylist(), study)
    blank = np.array([not text for text in written])[positions]
    columns.complain(name, blank, "is not a site. Every record needs one.")
    by_use = sorted(zip(-np.bincount(positions), written, strict=True))
    commonest = {site_key(text): text for _, text in reversed(by_use)}
    listed = _listed(study)
    sites = [text if text in listed else commonest[site_key(text)] for text in written]
    for text, site in sorted(set(zip(written, sites, strict=True))):
        if text != site:
            columns.warn(f"the site {quoted(text)} is taken to be {quoted(site)}.")
    names = sorted(set(sites))
    return names, np.array([names.index(site) for site in sites], np.int64)[positions]


def site_names(texts: list[str], study: Study) -> list[str]:
    """Spell the sites' names as the study does, where it lists them."""
    listed = _listed(study)
    by_key = {site_key(site): site for site in sorted(listed)}
    return [
        text if text in listed else by_key.get(site_key(text), unicodedata.normalize("NFC", text))
        for text in texts
    ]


def site_key(name: str) -> str:
    """Give a key that all spellings of a site share. The centres 1.1 and 1.10 stay apart."""
    return name if re.fullmatch(r"\d+\.\d*[1-9]0*", name) else fold(name.rstrip(".") or name)


def refuse_too_many_sites(count: int) -> None:
    if count > MAX_SITES:
        raise UnreadableError(f"it has {count:,} sites, and the limit is {MAX_SITES:,}.")


def about_environments(names: list[str], study: Study) -> list[str]:
    """Warn of sites that the study's environments and the data do not share."""
    listed = _listed(study)
    warnings = []
    if listed and (unlisted := sorted(set(names) - listed)):
        warnings.append(f"[environments] does not list {some([*map(quoted, unlisted)])}.")
    if absent := sorted(listed - set(names)):
        warnings.append(f"there are no rows for {some([*map(quoted, absent)])} of [environments].")
    return warnings


def _listed(study: Study) -> set[str]:
    return {site for sites in study.environments.values() for site in sites}

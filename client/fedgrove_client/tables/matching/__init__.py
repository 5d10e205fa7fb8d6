"""Helping an operator to write a mapping: what a table holds, and how it may match a study.

Every match here is only a suggestion. It counts once the operator has put it in the mapping.
"""

"""From a table in any format to checked rows. `reader` is the way in.

`readers` get the cells out of a file or a database, `parsing` gives them the study's meaning, and
`drafting` guesses a study from them.
"""

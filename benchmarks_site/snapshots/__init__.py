"""This package freezes a chart under a permanent address, so that it can be cited.

`actions` makes a snapshot, using `capture` to copy the chart into the format that `content`
defines. `bundle` builds its zip, and `changes` compares it with today's chart.
"""

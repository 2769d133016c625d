"""This package tracks each configuration over time, and reports what got slower or faster.

`verdicts` reads each new result and has `detection` test it against earlier ones. A change becomes
a notice, which `delivery` sends by e-mail or to a webhook.
"""

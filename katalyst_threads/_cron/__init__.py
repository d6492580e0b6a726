"""Cron expressions: parsing four dialects, and finding the next matching time.

`expression` holds the public classes. `dialects` parses text, one field at a time with `fields`,
into a `pattern.Pattern`, which does the search. `advice` adds suggested fixes to error messages.
`apscheduler` has the fields of that dialect, and `sentence` describes a pattern in English.
"""

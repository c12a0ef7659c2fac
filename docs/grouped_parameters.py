"""Keeps parameters that share a docstring entry together in the API reference.

Griffe would list each apart, and give them all the type and the default of the first.
"""

from itertools import groupby

import griffe


class GroupedParameters(griffe.Extension):
    def on_object(self, *, obj, **_):
        for section in obj.docstring.parsed if obj.docstring else ():
            if section.kind is griffe.DocstringSectionKind.parameters:
                groups = groupby(section.value, lambda entry: entry.description)
                section.value = [_joined(list(entries)) for _, entries in groups]


def _joined(entries):
    if len(entries) == 1:
        return entries[0]
    names = ", ".join(entry.name for entry in entries)
    return griffe.DocstringParameter(names, description=entries[0].description)

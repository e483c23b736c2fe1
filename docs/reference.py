"""Adjust what the API reference reads from the source."""

import re
from importlib import import_module

import griffe

EXAMPLE = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)


class Reference(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        """Show a docstring's examples as code, and not as quotations."""
        if obj.docstring:
            obj.docstring.value = EXAMPLE.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)

    def on_package(self, *, pkg: griffe.Module, **_: object) -> None:
        """List the names that each subpackage loads lazily."""
        for module in pkg.modules.values():
            if "lazy_loader" in module.imports:
                module.exports = import_module(module.path).__all__

"""A new plugin's folder, for `deploy plugins new`."""

from modelpress.scaffold.new_plugin import create_plugin

__all__ = ["create_plugin"]

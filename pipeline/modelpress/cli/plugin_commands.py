"""The commands that plugins add to `deploy`."""

from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from modelpress.errors import InputError, describe
from modelpress.host.commands import Command
from modelpress.host.registry import implementation, registry
from modelpress.terminal import err, say


class GroupWithPlugins(TyperGroup):
    """Loads the plugins only to list the commands, or to look for one that is not built in."""

    def list_commands(self, ctx: Any) -> list[str]:
        self._add_plugin_commands()
        return super().list_commands(ctx)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in self.commands:
            self._add_plugin_commands()
        return super().get_command(ctx, cmd_name)

    def _add_plugin_commands(self) -> None:
        for command in registry().declared(Command):
            name, markup = command.name, self.rich_markup_mode
            lazy = _LazyCommand(name, help=command.summary, rich_markup_mode=markup)
            if not isinstance(self.commands.setdefault(name, lazy), _LazyCommand):
                owner = registry().owner(command)
                say(err, f"warning: the plugin {owner} cannot replace `deploy {name}`.", "yellow")


class _LazyCommand(TyperCommand):
    """Stands in the list of commands, and imports the real one when it is used."""

    def make_context(self, info_name: Any, args: Any, parent: Any = None, **extra: Any) -> Any:
        declared = registry().find(Command, str(self.name))
        app = typer.Typer(add_completion=False, rich_markup_mode=self.rich_markup_mode)
        try:
            app.command(declared.name)(implementation(declared.run))
            command = typer.main.get_command(app)
        except (Exception, SystemExit) as error:  # A plugin may raise anything.
            raise InputError(
                f"the plugin {registry().owner(declared)} cannot load its command "
                f"'{declared.name}' ({describe(error)}). Correct it, or upgrade it."
            ) from error
        return command.make_context(info_name, args, parent, **extra)

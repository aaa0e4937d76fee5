"""`servepin pack`, whose subcommands come from the plugins."""

from __future__ import annotations

import click

from .._launch.plugins import plugin_manager


class _FromPlugins(click.Group):
    def _commands(self) -> dict[str, click.Command]:
        return {str(each.name): each for each in plugin_manager().hook.servepin_pack_command()}

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(self._commands())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return self._commands().get(cmd_name)


@click.group(cls=_FromPlugins)
def pack() -> None:
    """Build a model archive or folder with servepin inside."""

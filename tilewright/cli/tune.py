"""Lists `tilewright tune` among the commands. `tilewright.tune_cli` parses its arguments."""

import click

from tilewright import tune_cli


class _ForwardingCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.args = args
        return args

    def invoke(self, ctx: click.Context) -> None:
        ctx.exit(tune_cli.main(ctx.args))

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["[OPTIONS]", "-- COMMAND..."]


# The options are here only for the generated reference.
tune = _ForwardingCommand(
    "tune",
    help=tune_cli.DESCRIPTION,
    params=[
        click.Option(
            action.option_strings,
            help=action.help,
            is_flag=action.nargs == 0,
            type=click.Choice(action.choices) if action.choices else None,
            metavar=action.metavar and str(action.metavar),
        )
        for action in tune_cli.build_parser()._actions
        if action.option_strings and action.dest != "help"
    ],
)

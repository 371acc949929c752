"""The commands of `deploy`, and how their errors end the process."""

import gc
import sys

import typer

from modelpress.cli import cache, compare, init, inspect, package, plugins, predict, run
from modelpress.cli.plugin_commands import GroupWithPlugins
from modelpress.errors import InputError, StageError
from modelpress.terminal import err, out, say

app = typer.Typer(
    cls=GroupWithPlugins,
    help="Compress a PyTorch model, build it for several runtimes, and prove each build right.",
    epilog="Exit codes: 0 passed; 1 a gate or validation missed; 2 a bad recipe or input; "
    "3 a stage failed.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="rich" if out.is_terminal else None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(init.init)
app.command()(run.run)
app.command()(run.check)
app.command()(predict.predict)
app.command()(package.package)
app.command()(inspect.inspect)
app.command()(compare.compare)
app.command()(cache.cache)
app.command()(init.schema)
app.add_typer(plugins.app, name="plugins")


def dispatch() -> None:
    # With torch imported, a full collection is slow, and the runner makes its own between stages.
    gc.set_threshold(20_000)
    try:
        app(prog_name="deploy")
    except (InputError, StageError) as error:
        say(err, f"error: {error}", "red")
        sys.exit(2 if isinstance(error, InputError) else 3)
    finally:
        gc.freeze()  # Nor need Python look for garbage as it exits.

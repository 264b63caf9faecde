"""The `gcbm-toolkit` command. Commands import their work when they run, so that `--help` is instant."""

import click

from gcbm_toolkit import __version__
from gcbm_toolkit.cli import about, evaluate, models, studies


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
@click.option("--debug", is_flag=True, help="Show a traceback on errors.")
def main(debug: bool) -> None:
    """Graph classifiers that show their reasoning."""


for _command in (
    about.list_components,
    about.doctor,
    about.inspect,
    evaluate.run,
    models.train,
    models.predict,
    models.explain,
    models.intervene,
    models.probe,
    studies.ablate,
    studies.tune,
):
    main.add_command(_command)

import click

import onnxfit
from onnxfit.cli.options import output_options
from onnxfit.cli.terminal import print_json, say, table


@click.command()
@click.option("--compare", metavar="OTHER.json", help="What `onnxfit doctor --json` printed on another machine.")
@output_options
def doctor(compare: str | None, as_json: bool) -> int:
    """Show what this machine has, and what to repair.

    Example: onnxfit doctor --json > laptop.json
    """
    result = onnxfit.doctor(compare)
    if as_json:
        print_json(result.to_dict())
        return int(not result.ok)
    if result.differences is None:
        table([[name, value] for name, value in result.facts.items()], indent="")
    elif result.differences:
        table(
            [
                ["", "here", str(compare)],
                *([name, *(side or "-" for side in sides)] for name, sides in result.differences.items()),
            ],
            "",
        )
    else:
        say("The two machines do not differ.")
    for problem in result.problems:
        say(problem.message, lead="problem ", colour="red")
        for command in problem.commands:
            say(f"{'':<8}{command}")
    return int(not result.ok)

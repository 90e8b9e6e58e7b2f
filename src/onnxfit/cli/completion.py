"""Shell completion: the script for a shell, and what each option completes to."""

from collections.abc import Callable, Iterable
from typing import Any

import click
from click.shell_completion import CompletionItem, get_completion_class

from onnxfit.cli.options import output_options
from onnxfit.cli.output import print_json
from onnxfit.cli.registries import consumer_names, emulator_names, head_names
from onnxfit.version import SCHEMA_VERSION

_FILES = """model models other out output source weights repository inputs samples labels anchors expected rules report
plan save_plan save_inputs save_outputs plot reduce picture compare timing_cache plugin_libraries"""


def _targets() -> list[str]:
    from onnxfit.targets.names import target_names

    return target_names()


def _rules() -> list[str]:
    import onnxfit.rules  # noqa: F401
    from onnxfit.rewrite.rule import RULES

    return sorted(RULES)


def _backends() -> Iterable[str]:
    from onnxfit.backends.subject import BACKENDS

    return BACKENDS


_WORDS: dict[str, Callable[[], Iterable[str]]] = {
    "target": _targets,
    "skip": _rules,
    "apply": _rules,
    "consumer": consumer_names,
    "as_consumer": emulator_names,
    "layout": head_names,
    "backend": _backends,
    "backends": _backends,
    "topic": lambda: ["rules", "targets", *_rules(), *_targets()],
}


class _Completed(click.ParamType):  # type: ignore[type-arg]  # Older releases of click have no parameter.
    """Text that is checked elsewhere, in more spellings than are offered here."""

    name = "text"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        if param.name not in _WORDS:
            return [CompletionItem(incomplete, type="file")]
        return [CompletionItem(word) for word in _WORDS[param.name]() if word.startswith(incomplete)]


def offer_completions(commands: Iterable[click.Command]) -> None:
    for param in (param for command in commands for param in command.params):
        if param.type is click.STRING and param.name in (*_WORDS, *_FILES.split()):
            param.type = _Completed()


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@output_options
@click.pass_context
def completion(ctx: click.Context, shell: str, as_json: bool) -> None:
    """Print a shell's completion script.

    Example: eval "$(onnxfit completion bash)"
    """
    kind = get_completion_class(shell)
    assert kind
    script = kind(ctx.find_root().command, {}, "onnxfit", "_ONNXFIT_COMPLETE").source()
    print_json({"schema_version": SCHEMA_VERSION, "ok": True, "script": script}) if as_json else click.echo(script)

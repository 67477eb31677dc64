"""The parts of the manual that come from the code, as MkDocs hooks.

A page marks each part with `<!-- generated: NAME -->` and `<!-- end -->`. The site replaces what
stands between them, which is there for readers on a git host. Run as a script, this file refreshes
the table of methods in that text.
"""

import inspect
import posixpath
import re
import textwrap
from pathlib import Path

import countwise as cw

ROOT = Path(__file__).parents[1]
INCLUDED = {"benchmarks/README.md": "benchmarks.md", "CHANGELOG.md": "changelog.md"}

_PART = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.S)
_LOCAL_LINK = re.compile(r"\[([^\]]*)\]\((?![a-z]+:|#)([^)#]+)(#[^)]*)?\)")
_FROM_ANOTHER_HOST = re.compile(
    r"""(?:\bsrc=|<link\b[^>]*\bhref=|url\(|@import )["']?((?:https?:)?//[^"')\s]+)"""
)


def public_objects():
    """Every public function and class by its full name, those of `cw.pl` and the like included."""
    found = {}
    modules = [cw]
    for module in modules:
        for name in module.__all__:
            member = getattr(module, name)
            if inspect.ismodule(member):
                modules.append(member)
            elif inspect.isfunction(member) or inspect.isclass(member):
                found[f"{module.__name__}.{name}"] = member
    return found


def public_methods(cls):
    members = vars(cls).items()
    return {name: each for name, each in members if inspect.isfunction(each) and name[0] != "_"}


def methods():
    rows = [
        (f"`{method.name}`", method.family, method.cost, method.description, method.citation)
        for method in cw.METHODS.values()
    ]
    return _table(("Name", "Family", "Cost", "What it is", "Source"), rows)


def api():
    sections = {}
    for name, member in public_objects().items():
        sections.setdefault(name.rpartition(".")[0], []).append(_entry(name, member))
    return "\n".join(f"## `{module}`\n\n" + "\n".join(parts) for module, parts in sections.items())


def _entry(name, member):
    # Not mkdocstrings: it gives parameters that share a description the type of the first.
    short = name.replace("countwise", "cw", 1)
    if inspect.isclass(member):
        parts = [_entry(f"{name}.{key}", method) for key, method in public_methods(member).items()]
        return "\n".join([f"### `{short}`\n\n{_as_markdown(inspect.getdoc(member))}", *parts])
    parameters = inspect.signature(member).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    call = textwrap.fill(f"{short}{inspect.Signature(bare)}", 96, subsequent_indent="    ")
    return f"### `{short}`\n\n```python\n{call}\n```\n\n{_as_markdown(inspect.getdoc(member))}"


def _as_markdown(docstring):
    """A NumPy-style docstring, with its entries as a definition list."""
    text = re.sub(r"^(\w[\w ]*)\n-{3,}\n", r"**\1**\n\n", docstring, flags=re.M)
    prose, prompt, examples = text.partition(">>>")
    prose = re.sub(r"^(\S.*)\n {4}", r"\n`\1`\n:   ", prose, flags=re.M)
    return prose + (f"\n```pycon\n{prompt}{examples}\n```\n" if prompt else "\n")


def commands():
    from typer.main import get_command

    from countwise.cli import app

    return "\n".join(_command(*item) for item in get_command(app).commands.items())


def _command(name, command):
    rows = [(_spelling(each), _default(each), each.help or "") for each in command.params]
    table = _table(("Argument or option", "Default", "Meaning"), rows)
    return f"## `countwise {name}`\n\n{command.help}\n\n{table}"


def _spelling(parameter):
    if parameter.param_type_name == "argument":
        return f"`{parameter.metavar or parameter.name.upper()}`"
    flags = ", ".join(f"`{flag}`" for flag in (*parameter.opts, *parameter.secondary_opts))
    if parameter.is_flag:
        return flags
    return f"{flags} `{(parameter.metavar or 'VALUE').replace('|', ' or ')}`"


def _default(parameter):
    if parameter.required:
        return "required"
    if isinstance(parameter.show_default, str):
        return parameter.show_default
    if isinstance(parameter.default, bool):
        return "on" if parameter.default else "off"
    return "" if parameter.default is None else str(parameter.default)


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def filled(markdown):
    """A page with its generated parts up to date."""
    parts = {"methods": methods, "api": api, "commands": commands}
    return _PART.sub(lambda part: f"{part[1]}\n{parts[part[2]]()}\n{part[3]}", markdown)


def _relinked(markdown, source):
    """Links are written for the repository, where `source` is the page's path."""

    def relink(link):
        text, target, anchor = link.groups("")
        path = posixpath.normpath(posixpath.join(posixpath.dirname(source), target))
        if path in INCLUDED or path.startswith("docs/"):
            return f"[{text}]({INCLUDED.get(path, path.removeprefix('docs/'))}{anchor})"
        # The site has no scripts to link to. A broken link stays, for MkDocs to refuse.
        return text if (ROOT / path).exists() else link[0]

    return _LOCAL_LINK.sub(relink, markdown)


def on_files(files, config):
    from mkdocs.structure.files import File

    for source, page in INCLUDED.items():
        files.append(File.generated(config, page, abs_src_path=str(ROOT / source)))
    return files


def on_page_markdown(markdown, page, **_):
    source = Path(page.file.abs_src_path).resolve().relative_to(ROOT.resolve())
    return _relinked(filled(markdown), source.as_posix())


def on_post_build(config):
    from mkdocs.exceptions import PluginError

    for file in Path(config.site_dir).rglob("*"):
        if file.suffix in (".html", ".css") and (
            found := _FROM_ANOTHER_HOST.search(file.read_text(encoding="utf-8"))
        ):
            raise PluginError(f"{file.name} loads {found[1]} from another host.")


if __name__ == "__main__":
    page = ROOT / "docs" / "methods.md"
    page.write_text(filled(page.read_text(encoding="utf-8")), encoding="utf-8")

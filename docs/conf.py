"""Sphinx settings. The build uses no network."""

from importlib.metadata import version as installed_version

project = "diffs_mixed"
release = version = installed_version(project)

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings give the types
napoleon_google_docstring = False
napoleon_use_ivar = True  # else a dataclass's attributes are described twice

html_show_copyright = False


def link_to_the_tables(app, page, source):
    """`benchmarks/README.md` is no page of the manual, so the build offers it as a file."""
    source[0] = source[0].replace("](../benchmarks/README.md)", "](path:../benchmarks/README.md)")


def setup(app):
    app.connect("source-read", link_to_the_tables)

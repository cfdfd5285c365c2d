"""Sphinx's settings. Nothing here or in the pages is fetched from the network."""

import daskelm

project, release = "daskelm", daskelm.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_click"]
myst_heading_anchors = 3
# Flags such as --label must keep both their hyphens.
smartquotes = False

default_role = "py:obj"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme, html_title = "furo", f"daskelm {release}"
html_show_copyright = html_show_sourcelink = html_copy_source = False

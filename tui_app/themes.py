"""Textual's two themes, in colours that a terminal with only 256 has.

There its blue-grey bars would turn navy and its selection teal. That is tmux's default.
"""

from textual.theme import Theme

_DARK = Theme(
    "textual-dark",
    primary="#005faf",
    secondary="#005f87",
    accent="#ffaf00",
    warning="#ffaf00",
    error="#d75f5f",
    success="#5faf5f",
    foreground="#e4e4e4",
    background="#121212",
    surface="#262626",
    panel="#303030",
    variables={
        "border": "#0087d7",
        "block-cursor-foreground": "#ffffff",
        "block-cursor-blurred-background": "#3a3a3a",
        "input-selection-background": "#005faf",
        "scrollbar": "#585858",
        "scrollbar-background": "#1c1c1c",
    },
)
_LIGHT = Theme(
    "textual-light",
    primary="#005faf",
    secondary="#005f87",
    accent="#af5f00",
    warning="#af5f00",
    error="#af0000",
    success="#008700",
    foreground="#1c1c1c",
    background="#eeeeee",
    surface="#dadada",
    panel="#d0d0d0",
    dark=False,
    variables={
        "border": "#005faf",
        "block-cursor-foreground": "#ffffff",
        "block-cursor-blurred-background": "#d0d0d0",
        "input-selection-background": "#87afd7",
        "scrollbar": "#9e9e9e",
        "scrollbar-background": "#e4e4e4",
    },
)
THEMES = (_DARK, _LIGHT)

"""The commands that read a profile or a script, and launch nothing."""

from tui_app.cli.arguments import shared


def declare(add: shared.AddCommand) -> None:
    check = add("check", "check.check", "give the verdict on every launch", json=True)
    check.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help=f"{shared.IMPORTED}; or {shared.PROFILE}; - reads standard input",
    )
    check.add_argument(
        "--ask", action="store_true", help="also run your own Megatron's validator; it needs no GPU"
    )
    shared.add_overrides(check)
    shared.add_variables(check)

    read = add("import", "importing.import_file", "write a profile for each launch", json=True)
    read.add_argument("file", metavar="FILE", help=shared.IMPORTED)
    read.add_argument("-o", "--output", required=True, metavar="DIR", help="folder to write to")
    shared.add_variables(read)

    export = add(
        "export", "exporting.export", "print a profile as a standalone bash or sbatch script"
    )
    export.add_argument("profile", metavar="PROFILE", help=shared.RUNNABLE)
    export.add_argument("--models", action="store_true", help="print its vLLM model list instead")
    shared.add_overrides(export)
    shared.add_variables(export)

    diff = add("diff", "exporting.diff", "print the edits to a script, or write them into it")
    diff.add_argument("profile", metavar="PROFILE", help="a script, or a profile that edits one")
    diff.add_argument("--write", action="store_true", help="change the script's own files")
    shared.add_overrides(diff)
    shared.add_variables(diff)

"""`cudrv sass`: the machine instructions, or how assembler options change them."""

from __future__ import annotations

import argparse

from cudrv.cli import arguments as shared
from cudrv.device_code import DeviceCode
from cudrv.toolchain.options import Options


def add_parser(subparsers: shared.Subparsers) -> None:
    """Add the subcommand."""
    summary = "show the machine instructions, or how assembler options change them"
    parser = subparsers.add_parser("sass", help=summary, description=f"{summary.capitalize()}.")
    parser.set_defaults(run=run)
    parser.add_argument("file", metavar="FILE", help="PTX, a cubin, a fat binary or a host file")
    shared.add_arch(parser, "what the file was built for")
    parser.add_argument("--kernel", metavar="NAME", help="one kernel, by symbol or by C++ name")
    parser.add_argument(
        "--diff", action="store_true", help="show only what differs from assembling with no options"
    )
    shared.add_assembler_options(parser)


def run(arguments: argparse.Namespace) -> int:
    """Print the listing or the diff."""
    from cudrv.toolchain.sass import sass_diff  # It loads NVIDIA's declarations.

    options = shared.assembler_options(arguments)
    has_options = bool(Options.parse(**options))
    code = DeviceCode(arguments.file)
    if not has_options and not arguments.diff:
        print(code.sass(arguments.kernel, arguments.arch).rstrip() or "There are no kernels.")
        return 0
    images = [image for image in code.images if image.kind == "ptx"] or code.images
    arch = arguments.arch or max(image._arch for image in images)
    after = code.assemble(arch.name, **options).sass(arguments.kernel)
    if arguments.diff:
        # The file's own machine code may be from another release, so both sides are assembled.
        after = sass_diff(code.assemble(arch.name).sass(arguments.kernel), after)
    print(after.rstrip())
    return 0

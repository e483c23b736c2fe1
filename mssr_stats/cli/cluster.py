"""`mssr cluster`: find the groups in a table."""

import argparse

from mssr_stats.cli.options import add_run_options, add_table_options, open_data


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("data", metavar="DATA", help="a CSV, TSV or xlsx file, or a bundled set such as penguins")
    add("formula", metavar="FORMULA", nargs="?", default="~ .", help='default: "~ ."')
    add("--report", metavar="PAGE.html", help="write the report")
    add("--labels", metavar="ROWS.csv", help="write the rows with their groups")
    add("--profiles", metavar="GROUPS.csv", help="write each group's medians and shares")
    add("--table", metavar="SCORES.csv", help="write every candidate's scores")
    add("--save", metavar="MODEL.mssr", help="write the result, for mssr predict and ms.load")
    add("--groups", type=int, metavar="N", help="take this number (default: find it)")
    add("--weights", metavar="COLUMN", help="how often each row occurs")
    add_table_options(parser)
    add_run_options(parser)


def run(args: argparse.Namespace) -> None:
    """Find the groups, print the summary, and write the files asked for."""
    from mssr_stats.mixture import cluster
    from mssr_stats.runtime import check_outputs
    from mssr_stats.tables import write_table

    tables = [args.labels, args.profiles, args.table]
    check_outputs([args.data], table=tables, report=args.report, model=args.save)
    source = open_data(args.data, args)
    running = {"weights": args.weights, "random_state": args.random_state, "n_jobs": args.n_jobs}
    groups = cluster(args.formula, source.data, args.groups, **running)
    if args.labels:
        used = groups.data_.design.used
        source.write_beside(groups.augment(source.data[used]).drop(columns=used), args.labels, used)
    if args.profiles:
        write_table(groups.profiles, args.profiles)
    if args.table:
        write_table(groups.selection.table, args.table)
    if args.save:
        groups.save(args.save)
    if args.report:
        call = f"{args.call}\n\n# or, in Python, with the same table as `data`:\n{groups.call}"
        groups.report(args.report, call=call)
    print(groups.summary())

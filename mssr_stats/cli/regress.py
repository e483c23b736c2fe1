"""`mssr regress`: choose the terms of a regression."""

import argparse

from mssr_stats.cli.options import add_run_options, add_table_options, open_data

_DISTRIBUTIONS = ("auto", "gaussian", "binomial", "poisson", "negative_binomial")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("data", metavar="DATA", help="a table, such as a CSV or xlsx file, or a bundled set")
    add("formula", metavar="FORMULA", help='the largest model, such as "y ~ a + b + a:b"')
    add("--report", metavar="PAGE.html", help="write the criterion report")
    add("--table", metavar="SCORES.csv", help="write the subsets' scores")
    add("--estimates", metavar="COEFFICIENTS.csv", help="write the winner's coefficients")
    add("--out", metavar="ROWS.csv", help="write the rows with the winner's fitted values")
    add("--save", metavar="MODEL.mssr", help="write the winner, for mssr predict")
    add("--average", action="store_true", help="make those three the average's, and print it")
    add = parser.add_argument_group("candidates").add_argument
    add("--distribution", choices=_DISTRIBUTIONS, default="auto", help="default: by the response")
    add("--criterion", default="SBC", help="the one whose winner is shown (default: SBC)")
    add("--force", nargs="+", default=(), metavar="TERM", help="terms that every subset has")
    add("--max-terms", type=int, metavar="N", help="the most terms in a subset")
    add("--weights", metavar="COLUMN", help="how often each row occurs")
    add("--no-codes", dest="codes", action="store_false", help="take values such as -999 as data")
    add("--cv", type=int, metavar="FOLDS", help="add the cross-validated score")
    add("--icomp-scale", choices=("standardized", "raw"), default="standardized")
    add("--budget", type=float, default=10.0, metavar="SECONDS", help="of the search (default: 10)")
    add("--bootstrap", type=int, metavar="N", help="count each term's wins in N bootstrap samples")
    add_table_options(parser)
    add_run_options(parser)


def run(args: argparse.Namespace) -> None:
    """Search, print the comparison and the winner, and write the files asked for."""
    from mssr_stats.arguments import check_count
    from mssr_stats.regression import select_regression
    from mssr_stats.runtime import check_outputs
    from mssr_stats.tables import write_table

    inputs, tables = [args.data], [args.table, args.estimates, args.out]
    check_outputs(inputs, report=args.report, table=tables, model=args.save)
    if args.bootstrap is not None:
        check_count("--bootstrap", args.bootstrap, 2)
    source = open_data(args.data, args)
    running = {"random_state": args.random_state, "n_jobs": args.n_jobs}
    passed = ("distribution", "criterion", "force", "max_terms", "weights", "cv", "icomp_scale")
    options = {name: getattr(args, name) for name in (*passed, "codes", "budget")}
    selection = select_regression(args.formula, source.data, **options, **running)
    further = [selection.bootstrap(args.bootstrap, **running)] if args.bootstrap else []
    model = selection.average() if args.average else selection.winner_model()
    if args.table:
        write_table(selection.table, args.table)
    if args.estimates:
        estimates = model.table if args.average else selection.coefficients()
        write_table(estimates, args.estimates, index=True)
    if args.out:
        fitted = model.predict(source.data).to_frame(".fitted")
        source.write_beside(fitted, args.out, model.design.used, inputs)
    if args.save:
        model.save(args.save)
    if args.report:
        call = f"{args.call}\n\n# or, in Python, with the same table as `data`:\n{selection.call}"
        selection.report(args.report, further, call=call)
    shown = [model] * args.average + further
    print(selection, selection.winner_summary(), *shown, sep="\n\n")

"""`mssr distill`: a folder with each recurring target's image, tables and a report."""

import argparse

from .options import add_run_options
from .video_options import add_video_options, open_video, video_inputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_video_options(parser)
    parser.add_argument(
        "--out", required=True, metavar="FOLDER", help="for the images, tables and report.html"
    )
    parser.add_argument(
        "--scale", type=int, default=4, metavar="Q", help="enlargement (default: 4)"
    )
    parser.add_argument(
        "--clusters",
        type=int,
        nargs="+",
        metavar="N",
        help="the number of clusters, or several to choose from (default: chosen from the data)",
    )
    parser.add_argument(
        "--psf", type=float, metavar="SD", help="the blur in pixels (default: estimated)"
    )
    parser.add_argument(
        "--variances",
        choices=("residual", "contextual", "single"),
        default="residual",
        help="how far each pixel is trusted (default: residual; the paper's is contextual)",
    )
    parser.add_argument(
        "--prior",
        choices=("edge", "matern", "squared_exponential"),
        default="edge",
        help="default: edge",
    )
    parser.add_argument("--criterion", default="held_out", help="held_out (default), AIC or SBC")
    parser.add_argument("--report", metavar="PAGE", help="write the report here instead")
    add_run_options(parser)


def run(args: argparse.Namespace) -> None:
    from pathlib import Path

    import numpy as np

    from ..frames.images import white_level
    from ..frames.write import write_image
    from ..runtime import atomic_output, check_output
    from ..superres import distill

    inputs = video_inputs(args)
    folder = check_output(args.out, inputs, folder=True)
    page = Path(args.report or folder / "report.html").resolve()
    if page.parent != folder:
        check_output(page, inputs)
    if earlier := next(folder.glob("target_*"), None):
        raise ValueError(
            f"{args.out} holds earlier results, such as {earlier.name}, which could be "
            "mistaken for this run's. Choose a new or empty folder."
        )
    clip = open_video(args)
    found = distill(
        clip,
        args.scale,
        args.clusters,
        psf=args.psf,
        variances=args.variances,
        prior=args.prior,
        criterion=args.criterion,
        random_state=args.random_state,
        n_jobs=args.n_jobs,
    )
    found.call = args.call
    white = white_level(np.array([clip[cluster.reference] for cluster in found.clusters]))
    with atomic_output(folder, inputs, folder=True) as draft:
        for label, target in enumerate(found.targets):
            write_image(draft / f"target_{label}.png", target.image, white)
            write_image(draft / f"target_{label}_before.png", target.bicubic(), white)
            write_image(draft / f"target_{label}_sd.png", target.sd, float(target.sd.max()) or 1.0)
            np.savez(
                draft / f"target_{label}.npz",
                image=target.image,
                sd=target.sd,
                mean=target.cluster.mean,
                variance=target.cluster.variance,
            )
        found.table.to_csv(draft / "targets.csv")
        found.frame_table().to_csv(draft / "frames.csv")
        found.selection.table.to_csv(draft / "selection.csv", index=False)
        found.report(draft / page.name if page.parent == folder else page)
    print(found.summary())
    print(f"\nThe results are in {args.out}, and the report is {page}.")

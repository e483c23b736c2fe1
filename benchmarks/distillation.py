"""Distillation: the letter experiment, the count of targets, and speed."""

import sys
import time

import cv2
import numpy as np
from sklearn.metrics import adjusted_rand_score

import mssr_stats as ms
from benchmarks.common import CLIPS, show
from mssr_stats.datasets import simulate_letters
from mssr_stats.frames import open_clip
from mssr_stats.superres.distillation.choice import SCORES, select_clusters

SEEDS = range(100, 108)
LARGER = {"shape": (16, 16), "letter_size": 9, "max_shift": 3}


def letter_experiment(ground: str, target: float) -> None:
    """Everything is estimated but, for the two options, the number of clusters."""
    errors: dict[str, list[float]] = {
        name: [] for name in ("bicubic", "residual", "contextual", "single")
    }
    covered = []
    for seed in SEEDS:
        letters = simulate_letters(ground=ground, random_state=seed)
        for variances in ("contextual", "single", "residual"):
            n_clusters = None if variances == "residual" else 1
            found = ms.superres.distill(letters.frames, 4, n_clusters, variances=variances).targets[
                0
            ]
            errors[variances].append(letters.rms_error(found.image, found.reference, found.box))
        errors["bicubic"].append(letters.rms_error(found.bicubic(), found.reference, found.box))
        x0, y0, x1, y1 = 4 * np.array(found.box)
        covered.append(
            np.mean(
                np.abs(found.image - letters.truth(found.reference)[y0:y1, x0:x1]) < 1.96 * found.sd
            )
        )
    mean = {name: np.mean(values) for name, values in errors.items()}
    ratio, worst = (
        mean["residual"] / mean["bicubic"],
        np.divide(errors["residual"], errors["bicubic"]).max(),
    )
    name = f"Letter on {ground} ground"
    show(f"{name}: RMS error", ", ".join(f"{key} {value:.3f}" for key, value in mean.items()))
    show(
        f"{name}: error over bicubic's",
        f"{ratio:.2f} (worst run {worst:.2f})",
        f"at most {target}",
        ratio <= target,
    )
    if ground == "texture":
        against = mean["residual"] / mean["single"]
        show(f"{name}: error over one noise level's", f"{against:.2f}", "under 1", against < 1)
    show(f"{name}: coverage of 95% intervals", f"{np.mean(covered):.1%}")


def counting(name: str, groups: list[str], target: float | None = None, **options: object) -> None:
    """Count the runs in which each criterion finds the number of letters."""
    right, agreement = dict.fromkeys((*SCORES, "held_out without its charge"), 0), []
    runs = [(letters, seed) for letters in groups for seed in SEEDS[: 8 // len(groups) + 1]]
    for letters, seed in runs:
        made = simulate_letters(letters, n_frames=24 * len(letters), random_state=seed, **options)
        selection = select_clusters(open_clip(made.frames), None, "held_out", 0, -1, False)
        fits = selection._models
        unruled = len(max(fits, key=lambda fit: fit.held_out).templates)
        for key, count in zip(right, [*selection.winners["n_clusters"], unruled], strict=True):
            right[key] += count == len(letters)
        agreement.append(adjusted_rand_score(made.labels, selection.best().labels))
    show(
        f"{name}: right counts in {len(runs)}", ", ".join(f"{key} {n}" for key, n in right.items())
    )
    mean = np.mean(agreement)
    goal = (f"at least {target}", mean >= target) if target else ()
    show(f"{name}: adjusted Rand index", f"{mean:.2f} (worst run {min(agreement):.2f})", *goal)


def speed() -> None:
    moving = {"shape": (60, 80), "letter_size": 16, "max_shift": 18, "ground": "texture"}
    jobs = {
        "two letters on texture": simulate_letters("ra", n_frames=100, **moving).frames,
        "one scene that fills the frame": ms.datasets.simulate_burst(
            cv2.resize(ms.datasets.picture("camera")[:384], (640, 480)), 4, 100, shift=4
        ).frames,
    }
    if (CLIPS / "traffic").is_dir():
        clip = open_clip(CLIPS / "traffic" / "input", stop=100)
        jobs["the traffic clip, in colour"] = np.array(
            [cv2.resize(frame, (80, 60), interpolation=cv2.INTER_AREA) for frame in clip]
        )
    for name, frames in jobs.items():
        began = time.process_time()
        found = ms.superres.distill(frames, 4, n_jobs=1, progress=False)
        assert all(target.sd is not None for target in found.targets)
        seconds = f"{time.process_time() - began:.1f} s of the processor"
        show(f"100 frames of 80 x 60 at x4, {name}", f"{seconds}, targets: {len(found.targets)}")


def one_letter() -> None:
    letter_experiment("clean", 0.45)
    letter_experiment("texture", 0.5)


def counts() -> None:
    counting("Two letters on texture, 8 x 8", ["rk", "ra", "eT", "sw"], 0.9, ground="texture")
    counting("One to three letters on clean ground, 8 x 8", ["r", "ra", "raT"])
    counting("One to three letters on texture, 8 x 8", ["r", "ra", "raT"], ground="texture")
    counting(
        "One to three letters on texture, 16 x 16", ["r", "ra", "raT"], ground="texture", **LARGER
    )


def main() -> None:
    """Run the sections that are named on the command line, or all."""
    for section in (one_letter, counts, speed):
        if not sys.argv[1:] or section.__name__ in sys.argv:
            section()


if __name__ == "__main__":
    main()

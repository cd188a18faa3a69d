"""What the gates believe at first. benchmarks/memory_priors.py prints this."""

from cfl.memory.gate import Prior

EDITS = Prior(
    -0.60,
    {
        "made_anywhere": (1.41, 0.20),
        "kept_anywhere": (2.04, 0.14),
        "made_after_same_word": (-0.26, 0.21),
        "kept_after_same_word": (-0.28, -0.07),
        "made_before_same_word": (0.20, 0.47),
        "kept_before_same_word": (0.14, -0.23),
        "made_for_like_source": (0.06, 0.03),
        "kept_for_like_source": (0.11, -0.15),
        "made_in_like_place": (0.18, 0.21),
        "kept_in_like_place": (0.01, -0.21),
        "changed_otherwise": (1.41, 0.08),
        "changed_otherwise_in_like_place": (-0.05, -0.19),
        "likest_source_made": (1.16, 0.62),
        "likest_source_kept": (0.84, -0.27),
        "since_made": (4.27, -0.22),
        "since_kept": (4.54, 0.10),
        "size": (0.22, -0.63),
        "growth": (-0.16, 0.10),
        "deletes": (0.28, -0.60),
        "inserts": (0.12, -0.28),
        "repeats": (0.02, -0.79),
        "copies": (0.05, 0.74),
        "drops_copy": (0.03, -0.57),
        "drops_disliked": (-0.58, -0.38),
    },
)
CORRECTIONS = Prior(
    0.92,
    {
        "similarity": (3.21, -0.78),
        "below_nearest": (0.20, -1.12),
        "agreement": (0.48, 1.38),
        "support": (0.34, 0.60),
        "left_alone": (0.16, -1.32),
        "share_changed": (0.30, 0.77),
        "age": (5.11, -0.11),
        "length": (2.40, 0.76),
        "size": (0.75, -0.55),
    },
)

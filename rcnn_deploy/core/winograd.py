"""The matrices of Winograd's method for 3×3 convolutions."""

import numpy as np

# For each tile size, where the polynomials are evaluated, besides infinity. These round least,
# and a matrix product gains nothing from simple numbers. A 6×6 tile would err by over 1e-5 of
# the range.
POINTS = {4: (0, 0.625, -0.625, 1.5, -1.5), 5: (0.316, -0.316, 0.871, -0.871, 1.634, -1.634)}


def transforms(tile: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Toom-Cook's matrices: for a patch's axis, for a flat kernel, and back to a tile's axis."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS[tile], terms, increasing=True), np.eye(terms)[-1]])

    patches, tiles = np.linalg.inv(evaluation(tile + 2)).T, evaluation(tile).T
    kernels = np.kron(evaluation(3), evaluation(3))
    return patches.astype(np.float32), kernels.astype(np.float32), tiles.astype(np.float32)

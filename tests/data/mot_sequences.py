"""Small MOT sequences for the tests of `data crop`."""

import av
import numpy as np
import pyarrow.csv
from PIL import Image

BOXES = {1: (8, 8, 24, 48), 2: (48, 8, 24, 48), 3: (100, 2, 6, 12), 4: (88, 30, 24, 44), 5: (86, 32, 26, 48)}
"""Left, top, width and height by track. Track 1 changes, 2 is static, 3 is tiny, and 4 is occluded by 5."""


def generate_frames(seed):
    def make_smooth_image(*key):
        coarse = np.random.default_rng([seed, *key]).integers(256, size=(10, 16, 3), dtype=np.uint8)
        return Image.fromarray(coarse).resize((128, 80), Image.Resampling.BICUBIC)

    for frame_number in range(6):
        (frame := make_smooth_image(frame_number + 1)).paste(make_smooth_image(0).crop((40, 0, 80, 80)), (40, 0))
        yield frame


def write_sequence(directory, seed=0, video=False, format_trailing_columns=lambda track: "0.9,-1,-1,-1"):
    """Write six frames with `BOXES` as images or as a video. `format_trailing_columns` maps a track to columns 7 on."""
    (directory / "gt").mkdir(parents=True)
    lines = [
        f"{n},{track},{','.join(map(str, box))},{format_trailing_columns(track)}"
        for track, box in BOXES.items()
        for n in range(1, 7)
    ]
    (directory / "gt/gt.txt").write_text("\n".join(lines))
    if not video:
        (directory / "img1").mkdir()
        for frame_number, frame in enumerate(generate_frames(seed), 1):
            frame.save(directory / f"img1/{frame_number:06}.png")
        return directory
    with av.open(directory / "clip.mp4", "w") as file:
        stream = file.add_stream("mpeg4", 5, width=128, height=80, bit_rate=10**7)
        for frame in (*map(av.VideoFrame.from_image, generate_frames(seed)), None):
            file.mux(stream.encode(frame))
    return directory


def count_crops(output_directory):
    """Return the number of manifest rows of each identity."""
    return {
        entry["values"]: entry["counts"]
        for entry in pyarrow.csv.read_csv(output_directory / "manifest.csv")["identity"].value_counts().to_pylist()
    }

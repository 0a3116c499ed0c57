"""`data crop`: convert tracks in MOT format, with their frames or video, to a data set."""

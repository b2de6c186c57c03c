"""sparkfit's own job, whose code is in `sparkfit.preprocess`."""

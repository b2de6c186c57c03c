"""What sparkfit's own job needs. Its code is in `sparkfit.preprocess`."""

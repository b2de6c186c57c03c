"""The jobs that sparkfit can size, one package for each."""

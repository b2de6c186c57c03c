"""Programs that run in a process of their own, by path. They import nothing from sparkfit."""

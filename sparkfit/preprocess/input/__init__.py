"""The input data: finding, reading and inspecting click logs, and profiles that describe them."""

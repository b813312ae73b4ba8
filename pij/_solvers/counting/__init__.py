"""The solver for given categories and single numbers. It trains no network and compiles nothing."""

"""The training loop and its parts.

Keep this file empty of imports. `import planetrun` runs it, and then binds `planetrun.train` to the
function, so take submodules with `from planetrun.train import ...`.
"""

"""Put on a worker's PYTHONPATH through the config's `env`; the variables below switch each stand-in on."""

import os

if os.environ.get("STAND_IN_FUSION"):
    import half_on_cpu

    half_on_cpu.install()
    import half_compiler

    half_compiler.install()
elif os.environ.get("STAND_IN_CINN"):
    import cinn_entry_points

    cinn_entry_points.install()

if os.environ.get("PLANTED_FAULT"):
    import planted

    planted.install()

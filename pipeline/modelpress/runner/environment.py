"""The machine and the libraries that a run's figures belong to."""

import platform

from modelpress.cpu import cpu_name, usable_cores
from modelpress.host.registry import installed_version, registry
from modelpress.host.trackers import Tracker
from modelpress.results.manifest import Environment
from modelpress.runner.caching.keys import HOST_PACKAGES
from modelpress.runner.planning.plan import Plan


def environment_of(plan: Plan) -> Environment:
    sources = [plan.model, plan.data, *(draw.separate for draw in plan.draws.values())]
    used = [*(s.declaration for s in sources if s), *(step.stage for step in plan.steps)]
    names = {"modelpress", *HOST_PACKAGES}
    for declaration in [*used, *registry().declared(Tracker)]:
        names |= {registry().owner(declaration).distribution, *declaration.packages}
    return Environment(
        python=platform.python_version(),
        platform=platform.platform(),
        cpu=cpu_name(),
        cores=usable_cores(),
        packages={name: version for name in sorted(names) if (version := installed_version(name))},
    )

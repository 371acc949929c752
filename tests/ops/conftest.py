import pytest

from modelpress.api import hookimpl
from modelpress.host.registry import registry
from modelpress.ops.registry import traits


@pytest.fixture
def install():
    """Register a plugin that offers the given traits."""
    manager = registry().manager

    class Plugin:
        offered = ()

        @hookimpl
        def modelpress_op_traits(self):
            return self.offered

    def offer(*offered):
        plugin.offered = offered
        traits.cache_clear()

    manager.register(plugin := Plugin())
    yield offer
    manager.unregister(plugin)
    traits.cache_clear()

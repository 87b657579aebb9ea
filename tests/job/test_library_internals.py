"""What `daskshard.job` relies on that its libraries don't document."""

import pydantic
import yaml

from daskshard import Batches
from daskshard.core.declarations import Names, OneOrMore


def test_pyyamls_composer_passes_each_node_with_its_key_through_compose_node():
    seen = []

    class Loader(yaml.SafeLoader):
        def compose_node(self, parent, index):
            if isinstance(index, yaml.ScalarNode):
                seen.append((index.value, self.peek_event().anchor, list(self.anchors)))
            return super().compose_node(parent, index)

    assert issubclass(Loader, yaml.composer.Composer)
    yaml.compose("a: &x 1\nb: *x", Loader)
    assert seen == [("a", "x", []), ("b", "x", ["x"])]


def test_pydantics_core_schemas_name_their_class_and_their_function():
    assert pydantic.TypeAdapter(Batches).core_schema["cls"] is Batches
    assert pydantic.TypeAdapter(Names).core_schema["function"]["function"] is OneOrMore.func

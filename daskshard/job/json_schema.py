"""A JSON Schema of job files, for editors."""

from __future__ import annotations

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from daskshard.core.declarations import OneOrMore, OneOrMorePaths, checker
from daskshard.job.job import Job
from daskshard.job.options import descriptions_of, summary_of


class _AsJobFilesAreRead(GenerateJsonSchema):
    """pydantic's schema, with the short forms that job files allow, and our descriptions."""

    def str_schema(self, schema: Any) -> dict[str, Any]:
        return {**super().str_schema(schema), "type": ["string", "number"]}  # a column named 0

    def function_before_schema(self, schema: Any) -> dict[str, Any]:
        result = super().function_before_schema(schema)
        takes_one = schema["function"]["function"] in (OneOrMore.func, OneOrMorePaths.func)
        if takes_one and "items" in result:
            return {"anyOf": [result, result["items"]]}
        return result

    def dataclass_schema(self, schema: Any) -> dict[str, Any]:
        result, cls = super().dataclass_schema(schema), schema["cls"]
        result["description"] = summary_of(cls)
        for name, description in descriptions_of(cls).items():
            result["properties"].get(name, {})["description"] = description
        if "type" in result["properties"]:
            result["properties"]["type"] = {"const": cls.type, "description": summary_of(cls)}
            result["required"] = ["type", *result.get("required", ())]
        return result

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def job_schema() -> dict[str, Any]:
    """Return the JSON Schema of job files."""
    schema = checker(Job).json_schema(schema_generator=_AsJobFilesAreRead)
    definitions = schema["$defs"]  # a split's conditions are of one type, which needn't be given
    untagged = [name for name in definitions["Where"]["required"] if name != "type"]
    conditions = definitions["Split"]["properties"]["where"]
    conditions["additionalProperties"] = definitions["Where"] | {"required": untagged}
    for name, option in schema["properties"].items():
        if name not in schema["required"]:  # all that is under such a key may be commented out
            shown = {"description": option.pop("description")} if "description" in option else {}
            schema["properties"][name] = {**shown, "anyOf": [option, {"type": "null"}]}
    return {"$schema": GenerateJsonSchema.schema_dialect, **schema}
